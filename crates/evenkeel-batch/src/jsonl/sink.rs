//! A job's results in input order: Batch JSONL, or a sheet of ids and answers, and a second file for the failed rows.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evenkeel_display::counted;
use evenkeel_queue::store::{Location, Settled};
use evenkeel_tables::{Cell, CsvWriter, WholeFile, ensure_distinct};

use super::{Format, result_line};
use crate::pipeline::{Drafts, Results, Sink, Tally};
use crate::report::{Report, by_fallback};

/// Of a sheet. The last is there only if a fallback answered.
const COLUMNS: [&str; 5] = ["custom_id", "answer", "flaw", "error", "answered_by"];
const USUAL_WIDTH: usize = 4;

/// Where results go.
pub struct Output {
    pub(super) answers: PathBuf,
    errors: PathBuf,
    /// A file that was asked for by name is written even if it is empty.
    errors_were_named: bool,
}

impl Output {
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
        Format::for_results(&answers)?;
        Format::for_results(&errors)?;
        Ok(Self { answers, errors, errors_were_named })
    }
}

pub(super) struct ResultFiles {
    pub output: Output,
    /// Of the input.
    pub digest: String,
    /// The command that runs the job, if that is what writes them.
    pub command: Option<String>,
}

impl Sink for ResultFiles {
    fn paths(&self) -> Vec<&Path> {
        vec![&self.output.answers, &self.output.errors]
    }

    /// A sheet that a spreadsheet has saved again has lost its quotes.
    fn recognises(&self, opening: &[u8]) -> bool {
        let header = |separator| format!("\u{feff}\"{}\"", COLUMNS[..USUAL_WIDTH].join(separator));
        result_line::is_opening(opening)
            || ["\",\"", "\"\t\""].iter().any(|separator| opening.starts_with(header(separator).as_bytes()))
    }

    fn write(&mut self, results: &mut Results) -> Result<Drafts> {
        let Output { answers: answers_path, errors: errors_path, errors_were_named } = &self.output;
        let mut answers_file = WholeFile::create(answers_path)?;
        let mut errors_file = WholeFile::create(errors_path)?;
        let mut answers = Writer::new(&mut answers_file, answers_path, results.has_fallbacks)?;
        let mut errors = Writer::new(&mut errors_file, errors_path, false)?;
        for place in 0..results.rows {
            let Some(settled) = results.next_row()? else { continue };
            // A sheet keeps a row for each line, so that it can be pasted beside the table that it came from.
            if settled.outcome.is_answer() || matches!(answers, Writer::Sheet { .. }) {
                answers.write(&self.digest, place, &settled)?;
            }
            if !settled.outcome.is_answer() {
                errors.write(&self.digest, place, &settled)?;
            }
        }
        let warnings = answers.finish()?.into_iter().chain(errors.finish()?).collect();
        let mut files = vec![answers_file];
        // An earlier run's dead letters must not outlive their redrive.
        if results.tally.failures() > 0 || *errors_were_named || errors_path.exists() {
            files.push(errors_file);
        }
        Ok(Drafts { files, warnings })
    }

    fn describe(&self, tally: &Tally, report: &Report) -> Vec<String> {
        let mut lines = Vec::from_iter(self.command.as_ref().map(|_| report.to_string()));
        lines.extend(tally.fallbacks.iter().map(|(name, rows)| by_fallback(name, *rows)));
        let wrote =
            format!("Wrote {} to {}", counted(tally.answered, "answer"), self.output.answers.display());
        lines.push(match tally.failures() {
            0 => format!("{wrote}."),
            dead => {
                format!("{wrote}, and {} to {}.", counted(dead, "failed row"), self.output.errors.display())
            }
        });
        if tally.cut > 0 {
            lines.push(
                "The answers that were cut short are in the output as they came. To ask for whole ones, raise the token \
                 limit in those requests, and add --update.".into(),
            );
        }
        if let Some(command) = self.command.as_ref().filter(|_| tally.failures() > 0) {
            lines.push(format!("To send the failed rows again:\n  {command} --redrive"));
        }
        lines
    }
}

enum Writer<'a> {
    Jsonl(&'a mut WholeFile),
    Sheet { writer: Box<CsvWriter<'a>>, width: usize },
}

impl<'a> Writer<'a> {
    fn new(file: &'a mut WholeFile, path: &Path, has_fallbacks: bool) -> Result<Self> {
        let Format::Sheet { separator } = Format::for_results(path)? else { return Ok(Self::Jsonl(file)) };
        let width = USUAL_WIDTH + usize::from(has_fallbacks);
        let mut writer = Box::new(CsvWriter::new(file, separator, true)?);
        writer.write(&COLUMNS.map(|name| Cell::Text(name.into()))[..width], width, |_| String::new())?;
        Ok(Self::Sheet { writer, width })
    }

    fn write(&mut self, digest: &str, place: usize, settled: &Settled) -> Result<()> {
        let (writer, width) = match self {
            Self::Jsonl(file) => return result_line::write(file, digest, place, settled),
            Self::Sheet { writer, width } => (writer, *width),
        };
        let Settled { custom_id, outcome } = settled;
        let (mut answer, mut error, mut answered_by) = Default::default();
        if outcome.is_answer() {
            answer = crate::answer::text(&outcome.body);
            answered_by = outcome.origin.answered_by.clone();
        } else {
            error = format!("{}: {}", outcome.kind, outcome.message);
        }
        let cells = [custom_id.clone(), answer, outcome.flaw.clone(), error, answered_by].map(Cell::Text);
        writer.write(&cells[..width], 0, |column| format!("the {} of {custom_id:?}", COLUMNS[column]))
    }

    fn finish(self) -> Result<Option<String>> {
        match self {
            Self::Jsonl(_) => Ok(None),
            Self::Sheet { writer, .. } => writer.finish(".jsonl"),
        }
    }
}
