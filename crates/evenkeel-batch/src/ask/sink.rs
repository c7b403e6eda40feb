//! Writes the table with its answers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_display::{count, counted, harmless};
use evenkeel_queue::store::Settled;
use evenkeel_tables::{Cell, Layout, Table, WholeFile};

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
    pub error_column: String,
}

impl Sink for TableSink {
    fn paths(&self) -> Vec<&Path> {
        vec![&self.path]
    }

    fn write(&mut self, results: &mut Results) -> Result<Drafts> {
        if results.has_fallbacks {
            self.layout.insert_before_last("answered_by");
        }
        let mut file = WholeFile::create(&self.path)?;
        let mut filler = Filler { sink: self, results, width: self.query.columns().len(), dimensions: None };
        let warnings = self.layout.write(&self.table, &self.path, &mut file, &mut || filler.cells())?;
        Ok(Drafts { files: vec![file], warnings })
    }

    fn describe(&self, tally: &Tally, report: &Report) -> Vec<String> {
        let unasked = self.layout.rows - tally.answered - tally.failures();
        let unasked = if unasked > 0 { format!(", {} not asked", count(unasked)) } else { String::new() };
        let mut lines = vec![format!(
            "Wrote {} to {}: {} answered, {} failed{unasked}",
            counted(self.layout.rows, "row"),
            self.path.display(),
            count(tally.answered),
            count(tally.failures())
        )];
        for (kind, (rows, message)) in &tally.failed {
            // Other messages are the provider's, and can quote a prompt.
            let cause = if kind == "cut" || kind == TOO_LONG {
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
                self.error_column
            ));
        }
        lines
    }
}

/// Makes each row's new cells.
struct Filler<'a> {
    sink: &'a TableSink,
    results: &'a mut Results,
    /// The columns that an answer fills.
    width: usize,
    /// The length of the vectors so far.
    dimensions: Option<usize>,
}

impl Filler<'_> {
    fn cells(&mut self) -> Result<Vec<Cell>> {
        let Some(Settled { outcome, .. }) = self.results.next_row()? else {
            return Ok(self.unanswered(Cell::Empty));
        };
        if !outcome.is_answer() {
            return Ok(self.failed(&outcome.kind, &outcome.message));
        }
        let mut cells = self.sink.query.cells(Stored::read(&outcome.body)?.answer)?;
        if !self.sink.layout.holds(&cells) {
            let message = "the answer is too long for a worksheet's cell. It is saved: to get it, run the command with \
                           another ending on --output";
            self.results.reject(TOO_LONG, message);
            return Ok(self.failed(TOO_LONG, message));
        }
        if self.sink.query.has_long_answers() {
            let length = cells[0].text().split(',').count();
            ensure!(
                *self.dimensions.get_or_insert(length) == length,
                "the vectors differ in length, so the server has changed the model behind this name. To embed every \
                 row again, give --job a new name"
            );
        }
        cells.extend(self.results.has_fallbacks.then_some(Cell::Text(outcome.origin.answered_by)));
        cells.push(Cell::Empty);
        Ok(cells)
    }

    fn failed(&self, kind: &str, message: &str) -> Vec<Cell> {
        self.unanswered(Cell::Text(format!("{kind}: {message}")))
    }

    fn unanswered(&self, error: Cell) -> Vec<Cell> {
        let mut cells = vec![Cell::Empty; self.width + usize::from(self.results.has_fallbacks)];
        cells.push(error);
        cells
    }
}
