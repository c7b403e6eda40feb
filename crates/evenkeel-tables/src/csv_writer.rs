//! Writes CSV and TSV that a spreadsheet opens safely.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

use crate::warning::Occurrences;
use crate::{Cell, WholeFile, inert};

pub struct CsvWriter<'a> {
    writer: csv::Writer<&'a mut WholeFile>,
    /// The cells that were given an apostrophe.
    escaped: Occurrences,
}

impl<'a> CsvWriter<'a> {
    /// With `quotes_all`, no cell splits in a spreadsheet that expects another separator.
    pub fn new(file: &'a mut WholeFile, separator: u8, quotes_all: bool) -> Result<Self> {
        // Without the byte order mark, Excel reads UTF-8 as the system's legacy encoding.
        file.write_all("\u{feff}".as_bytes())?;
        let quotes = if quotes_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
        let writer = csv::WriterBuilder::new().delimiter(separator).quote_style(quotes).from_writer(file);
        Ok(Self { writer, escaped: Occurrences::default() })
    }

    /// The first `unchanged` cells are written as they are. `place` names the cell in a column.
    pub fn write(&mut self, cells: &[Cell], unchanged: usize, place: impl Fn(usize) -> String) -> Result<()> {
        for (index, cell) in cells.iter().enumerate() {
            let text = cell.text();
            let is_number = matches!(cell, Cell::Integer(_) | Cell::Number(_));
            let safe = if index < unchanged || is_number { Cow::Borrowed(&*text) } else { inert(&text) };
            self.escaped.add(matches!(safe, Cow::Owned(_)).into(), || place(index));
            self.writer.write_field(safe.as_bytes())?;
        }
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    /// Warns of any changed cells. `exact_formats` are those that would have kept them.
    pub fn finish(mut self, exact_formats: &str) -> Result<Option<String>> {
        self.writer.flush()?;
        Ok(self.escaped.warning("cell", |cells| {
            format!(
                "an apostrophe was put before {cells} that a spreadsheet would run as a formula. Output in \
                 {exact_formats} has the exact text."
            )
        }))
    }
}
