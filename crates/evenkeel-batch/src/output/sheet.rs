//! Results as a CSV or TSV file for a spreadsheet.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;
use evenkeel_queue::store::Settled;
use evenkeel_tables::warning::Occurrences;
use evenkeel_tables::{WholeFile, inert};

use crate::answer::AnswerSummary;

/// The last is there only if a fallback answered.
const COLUMNS: [&str; 5] = ["custom_id", "answer", "flaw", "error", "answered_by"];
pub const USUAL_WIDTH: usize = 4;

pub struct Sheet {
    writer: csv::Writer<WholeFile>,
    width: usize,
    /// The ids and answers that were given an apostrophe.
    pub escaped: Occurrences,
}

/// Without the byte order mark, Excel reads UTF-8 as the system's legacy encoding.
fn opening(separator: u8, width: usize) -> String {
    format!("\u{feff}\"{}\"\n", COLUMNS[..width].join(&format!("\"{}\"", char::from(separator))))
}

pub fn is_opening(bytes: &[u8], separator: u8) -> bool {
    (USUAL_WIDTH..=COLUMNS.len()).any(|width| bytes.starts_with(opening(separator, width).as_bytes()))
}

pub fn is_dead_letter(row: &csv::ByteRecord) -> bool {
    let is_header = row.position().is_some_and(|position| position.record() == 0);
    !is_header && row.len() >= USUAL_WIDTH && row[1].is_empty() && !row[3].is_empty()
}

impl Sheet {
    pub fn begin(mut file: WholeFile, separator: u8, has_fallbacks: bool) -> Result<Self> {
        let width = USUAL_WIDTH + usize::from(has_fallbacks);
        file.write_all(opening(separator, width).as_bytes())?;
        // Everything is quoted, so that no cell splits where the separator is a semicolon.
        let writer = csv::WriterBuilder::new()
            .delimiter(separator)
            .quote_style(csv::QuoteStyle::Always)
            .from_writer(file);
        Ok(Self { writer, width, escaped: Occurrences::default() })
    }

    pub fn write(&mut self, settled: &Settled) -> Result<()> {
        let outcome = &settled.outcome;
        let (answer, error) = match outcome.is_answer() {
            true => (AnswerSummary::read(&outcome.body).text(), String::new()),
            false => ("".into(), format!("{}: {}", outcome.kind, outcome.message)),
        };
        let answered_by = if outcome.is_answer() { &*outcome.origin.answered_by } else { "" };
        let cells = [&*settled.custom_id, &answer, &outcome.flaw, &error, answered_by].map(inert);
        for (column, _) in COLUMNS.iter().zip(&cells).filter(|(_, cell)| matches!(cell, Cow::Owned(_))) {
            self.escaped.add(1, || format!("the {column} of {:?}", settled.custom_id));
        }
        Ok(self.writer.write_record(cells[..self.width].iter().map(|cell| cell.as_bytes()))?)
    }

    pub fn into_file(self) -> Result<WholeFile> {
        Ok(self.writer.into_inner().map_err(|failure| failure.into_error())?)
    }
}
