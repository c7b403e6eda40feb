//! Writes the table with its answers.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_display::{count, counted, harmless};
use evenkeel_queue::store::{Outcome, Settled};
use evenkeel_tables::{Cell, Layout, Table, WholeFile};

use super::columns::NewColumns;
use super::draft::Problem;
use super::{Query, Stored};
use crate::pipeline::{Drafts, Results, Sink, Tally};
use crate::report::{Report, by_fallback};

/// The kind of failure of a row whose answer the output's format cannot hold.
const TOO_LONG: &str = "too_long";

pub struct TableSink {
    pub path: PathBuf,
    pub table: Arc<Table>,
    pub layout: Layout,
    pub query: Arc<dyn Query>,
    pub new: NewColumns,
}

impl Sink for TableSink {
    fn paths(&self) -> Vec<&Path> {
        vec![&self.path]
    }

    /// Vectors take longer to write than to look up.
    fn digest(&self) -> Result<Option<blake3::Hasher>> {
        if !self.query.gives_vectors() {
            return Ok(None);
        }
        let mut digest = blake3::Hasher::new();
        write!(digest, "{:?} {:?}", self.path.extension(), self.new.all())?;
        digest.update_reader(self.table.content()?)?;
        Ok(Some(digest))
    }

    fn write(&mut self, results: &mut Results) -> Result<Drafts> {
        if results.has_fallbacks
            && let Some(name) = self.new.add_answered_by()
        {
            self.layout.insert_before_last(&name);
        }
        let mut file = WholeFile::create(&self.path)?;
        let mut filler = Filler { sink: self, results, row: 0, dimensions: None };
        let warnings = self.layout.write(&self.table, &self.path, &mut file, &mut || filler.cells())?;
        Ok(Drafts { files: vec![file], warnings })
    }

    fn describe(&self, tally: &Tally, report: &Report) -> Vec<String> {
        let unasked = self.layout.output_rows() - tally.answered - tally.failures();
        let unasked = if unasked > 0 { format!(", {} not asked", count(unasked)) } else { String::new() };
        let (rows, path) = (counted(self.layout.output_rows(), "row"), self.path.display());
        let deed = match tally.is_unchanged {
            true => format!("{path} is up to date, with {rows}"),
            false => format!("Wrote {rows} to {path}"),
        };
        let mut lines = vec![format!(
            "{deed}: {} answered, {} failed{unasked}",
            count(tally.answered),
            count(tally.failures())
        )];
        for (kind, (rows, message)) in &tally.failed {
            // Other messages are the provider's, and can quote a prompt.
            let cause = if ["cut", TOO_LONG, Problem::ATTACHMENT, Problem::CONVERSATION].contains(&&**kind) {
                format!(": {}", harmless(message))
            } else {
                String::new()
            };
            lines.push(format!("  {} failed with {kind}{cause}", count(*rows)));
        }
        lines.extend(tally.fallbacks.iter().map(|(name, rows)| by_fallback(name, *rows)));
        lines.push(format!("  {} over all runs", report.spent()));
        if !tally.failed.is_empty() {
            lines.push(format!(
                "The `{}` column says why each row failed. To ask those rows again, add --redrive.",
                self.new.error
            ));
        }
        lines
    }
}

/// Makes each row's new cells.
struct Filler<'a> {
    sink: &'a TableSink,
    results: &'a mut Results,
    /// Of the output, counted from 0.
    row: usize,
    /// The length of the vectors so far.
    dimensions: Option<usize>,
}

impl Filler<'_> {
    fn cells(&mut self) -> Result<Vec<Cell>> {
        let (new, row) = (&self.sink.new, self.row);
        self.row += 1;
        let Some(Settled { outcome, .. }) = self.results.next_row()? else {
            return Ok(new.cells(row, Vec::new(), None, Cell::Empty));
        };
        let failed = |outcome: &Outcome, kind: &str, message: &str| {
            new.cells(row, Vec::new(), Some(outcome), Cell::Text(format!("{kind}: {message}")))
        };
        if !outcome.is_answer() {
            return Ok(failed(&outcome, &outcome.kind, &outcome.message));
        }
        let answer = self.sink.query.cells(&Stored::read(&outcome.body)?)?;
        if !self.sink.layout.holds(&answer) {
            let message = "the answer is too long for a worksheet's cell. It is saved: to get it, run the command with \
                           another ending on --output";
            self.results.reject(TOO_LONG, message);
            return Ok(failed(&outcome, TOO_LONG, message));
        }
        if let [Cell::Vector(numbers)] = &answer[..] {
            ensure!(
                *self.dimensions.get_or_insert(numbers.len()) == numbers.len(),
                "the vectors differ in length, so the server has changed the model behind this name. To embed every \
                 row again, give --job a new name"
            );
        }
        Ok(new.cells(row, answer, Some(&outcome), Cell::Empty))
    }
}
