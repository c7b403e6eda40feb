//! Writing a job's results, in input order.

mod existing;
mod format;
mod jsonl;
mod sheet;

use std::path::{Path, PathBuf};

use anyhow::Result;
use evenkeel_display::counted;
use evenkeel_queue::store::{Job, Location, Settled, Store};
use evenkeel_tables::{WholeFile, ensure_distinct};

pub use existing::ensure_replaceable;
pub(crate) use existing::{is_vacant, set_aside};
pub use format::Format;
use sheet::Sheet;

/// Where results go.
pub struct Output {
    pub answers: PathBuf,
    errors: PathBuf,
    /// A file that was asked for by name is written even if it is empty.
    errors_were_named: bool,
}

#[derive(Default)]
pub struct Written {
    pub answers: i64,
    pub dead: i64,
    warnings: Vec<String>,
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
        for path in [&answers, &errors] {
            let format = Format::for_results(path)?;
            WholeFile::create(path)?;
            ensure_replaceable(path, |file| existing::holds_results(file, format))?;
        }
        Ok(Self { answers, errors, errors_were_named })
    }

    /// Writes every line of the job that is settled.
    pub async fn write(&self, store: &Store, job: &Job) -> Result<Written> {
        anyhow::ensure!(
            !job.is_of_table(),
            "the job {:?} is a table's. To write its answers so far, run its `batch ask` or `batch embed` command with --limit 0",
            job.name
        );
        let has_fallbacks = !store.fallbacks(job.id).await.map_err(|error| store.blame(error))?.is_empty();
        let mut answers = Writer::create(&self.answers, has_fallbacks)?;
        let mut errors = Writer::create(&self.errors, false)?;
        let mut written = Written::default();
        let write = |settled: Settled| {
            if settled.outcome.is_answer() {
                written.answers += 1;
                return answers.write(job, &settled);
            }
            written.dead += 1;
            // A sheet keeps a row for each line, so that it can be pasted beside the table that it came from.
            if matches!(answers, Writer::Sheet(..)) {
                answers.write(job, &settled)?;
            }
            errors.write(job, &settled)
        };
        store.results(job.id, i64::MAX, write).await?;
        // An earlier run's dead letters must not outlive their redrive.
        if written.dead > 0 || self.errors_were_named || self.errors.exists() {
            errors.finish(&self.errors, &mut written.warnings)?;
        }
        answers.finish(&self.answers, &mut written.warnings)?;
        Ok(written)
    }

    pub fn describe(&self, written: &Written) -> String {
        let warnings: String = written.warnings.iter().map(|warning| format!("{warning}\n")).collect();
        let answers =
            format!("{warnings}Wrote {} to {}", counted(written.answers, "answer"), self.answers.display());
        match written.dead {
            0 => format!("{answers}."),
            dead => format!("{answers}, and {} to {}.", counted(dead, "failed row"), self.errors.display()),
        }
    }
}

enum Writer {
    Jsonl(WholeFile),
    Sheet(Box<Sheet>),
}

impl Writer {
    fn create(path: &Path, has_fallbacks: bool) -> Result<Self> {
        let file = WholeFile::create(path)?;
        Ok(match Format::for_results(path)? {
            Format::Jsonl => Self::Jsonl(file),
            Format::Sheet { separator } => Self::Sheet(Sheet::begin(file, separator, has_fallbacks)?.into()),
        })
    }

    fn write(&mut self, job: &Job, settled: &Settled) -> Result<()> {
        match self {
            Self::Jsonl(file) => jsonl::write(file, job, settled),
            Self::Sheet(sheet) => sheet.write(settled),
        }
    }

    fn finish(self, path: &Path, warnings: &mut Vec<String>) -> Result<()> {
        let name = path.display();
        let mut file = match self {
            Self::Jsonl(file) => file,
            Self::Sheet(sheet) => {
                warnings.extend(sheet.escaped.warning("cell", |cells| {
                    format!(
                        "in {name}, an apostrophe was put before {cells} that a spreadsheet would run as a \
                         formula. Output that ends in .jsonl has the exact text."
                    )
                }));
                sheet.into_file()?
            }
        };
        // It may hold another job's answers, or have been saved over while this job ran.
        let (draft, place) = file.draft_and_place()?;
        if !existing::is_superseded(place, draft, Format::for_results(path)?)? {
            let aside = existing::set_aside(place)?;
            warnings.push(format!(
                "warning: {name} held rows that this job does not have, so that file is kept as {}.",
                aside.display()
            ));
        }
        file.finish()
    }
}
