//! Writing a job's results, in input order.

mod jsonl;
mod sheet;
mod whole_file;

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::store::{Job, Location, Settled, Store};
use super::words::counted;
use sheet::Sheet;
pub use whole_file::{WholeFile, ensure_distinct};

/// Where results go.
pub struct Output {
    pub answers: PathBuf,
    errors: PathBuf,
    /// A file that was asked for by name is written even if it is empty.
    errors_were_named: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Written {
    pub answers: i64,
    pub dead: i64,
}

impl Output {
    /// Fails now, before any money is spent, if the files could not be written later.
    pub fn new(
        answers: PathBuf,
        errors: Option<PathBuf>,
        input: Option<&Path>,
        store: &Location,
    ) -> Result<Self> {
        let errors_were_named = errors.is_some();
        let errors = errors.unwrap_or_else(|| answers.with_extension("errors.jsonl"));
        ensure_distinct(&[
            ("the input", input),
            ("the store", store.file()),
            ("--output", Some(&answers)),
            ("--errors", Some(&errors)),
        ])?;
        WholeFile::create(&answers)?;
        WholeFile::create(&errors)?;
        Ok(Self { answers, errors, errors_were_named })
    }

    /// Writes what is settled of the job's first `end` lines.
    pub async fn write(&self, store: &Store, job: &Job, end: i64) -> Result<Written> {
        let (mut answers, mut errors) = (Writer::create(&self.answers)?, Writer::create(&self.errors)?);
        let mut written = Written::default();
        let write = |settled: Settled| {
            if settled.outcome.is_answer() {
                written.answers += 1;
                return answers.write(job, &settled);
            }
            written.dead += 1;
            // A sheet keeps a row for each line, so that it can be pasted beside the table that it came from.
            if matches!(answers, Writer::Sheet(_)) {
                answers.write(job, &settled)?;
            }
            errors.write(job, &settled)
        };
        store.results(job.id, end, write).await?;
        // An earlier run's dead letters must not outlive their redrive.
        if written.dead > 0 || self.errors_were_named || self.errors.exists() {
            errors.finish()?;
        }
        answers.finish()?;
        Ok(written)
    }

    pub fn describe(&self, written: Written) -> String {
        let answers = format!("Wrote {} to {}", counted(written.answers, "answer"), self.answers.display());
        match written.dead {
            0 => format!("{answers}."),
            dead => format!("{answers}, and {} to {}.", counted(dead, "dead letter"), self.errors.display()),
        }
    }
}

enum Writer {
    Jsonl(WholeFile),
    Sheet(Box<Sheet>),
}

impl Writer {
    fn create(path: &Path) -> Result<Self> {
        let file = WholeFile::create(path)?;
        let is_csv = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
        Ok(if is_csv { Self::Sheet(Sheet::begin(file)?.into()) } else { Self::Jsonl(file) })
    }

    fn write(&mut self, job: &Job, settled: &Settled) -> Result<()> {
        match self {
            Self::Jsonl(file) => jsonl::write(file, job, settled),
            Self::Sheet(sheet) => sheet.write(settled),
        }
    }

    fn finish(self) -> Result<()> {
        match self {
            Self::Jsonl(file) => file.finish(),
            Self::Sheet(sheet) => sheet.finish(),
        }
    }
}
