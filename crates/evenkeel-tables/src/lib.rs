//! Tables in five formats, read and written a row at a time.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod cell;
mod csv_writer;
mod formula;
mod guard;
mod header;
pub mod json;
mod kind;
mod read;
#[cfg(test)]
mod tests;
pub mod text;
mod time;
pub mod warning;
mod whole_file;
mod write;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
pub use encoding_rs::Encoding;

use crate::text::Source;
pub use cell::Cell;
pub use csv_writer::CsvWriter;
use formula::inert;
use guard::guarded;
pub use kind::{Column, Kind};
use read::Reader;
pub use whole_file::{WholeFile, ensure_distinct};
pub use write::Layout;

const MAX_ROWS: i64 = 50_000_000;
/// As many as a worksheet has.
const MAX_COLUMNS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Delimited { separator: u8 },
    Jsonl,
    Xlsx,
    Parquet,
}

/// How to read a table that is text.
#[derive(Clone, Default)]
pub struct TextOptions {
    pub encoding: Option<&'static Encoding>,
    /// Quotes are ordinary text.
    pub no_quotes: bool,
    /// Quotes are followed even where they join lines that each look like a row.
    pub quotes: bool,
}

#[derive(Clone)]
pub struct TableOptions {
    pub table: PathBuf,
    pub sheet: Option<String>,
    pub text: TextOptions,
}

#[derive(Default)]
pub struct Row {
    /// The line or the row that people would look for.
    pub number: u64,
    /// There can be fewer than the table has columns.
    pub cells: Vec<Cell>,
    /// A worksheet's number formats, by column.
    pub formats: BTreeMap<usize, Arc<str>>,
    /// The blank lines just above it that were not taken for rows.
    pub blank_lines_above: i64,
}

/// A copy of the user's file, so that they can edit theirs while a job runs.
pub struct Table {
    source: Source,
    format: Format,
    reader: Reader,
    names: Vec<String>,
    /// Where the columns are that were asked for.
    wanted: Vec<usize>,
    /// Whether a space follows each separator, as in `id, text`.
    is_spaced: bool,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match &*path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase() {
            "csv" => Self::Delimited { separator: b',' },
            "tsv" => Self::Delimited { separator: b'\t' },
            "jsonl" | read::frame::ENDING => Self::Jsonl,
            "xlsx" => Self::Xlsx,
            "parquet" => Self::Parquet,
            _ => bail!(
                "{} is not in a format that evenkeel knows. A table's name must end in .csv, .tsv, .xlsx, \
                 .parquet or .jsonl",
                path.display()
            ),
        })
    }
}

pub fn encoding(name: &str) -> Result<&'static Encoding> {
    // Python's spellings, such as `latin-1` and `utf_16`, differ from the web's only in their punctuation.
    let labels = [name.to_owned(), name.replace('_', "-"), name.replace(['-', '_'], "")];
    let found = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| {
        anyhow::anyhow!("that is not an encoding's name. Try windows-1252, macintosh, shift_jis or gbk")
    })
}

impl Table {
    /// Finds the header, which must have all the `columns`. The copy is kept in `folder`.
    pub fn open(options: &TableOptions, format: Format, columns: &[&str], folder: &Path) -> Result<Self> {
        let path = &options.table;
        ensure!(
            options.sheet.is_none() || format == Format::Xlsx,
            "--sheet applies only to an .xlsx file. Remove it"
        );
        let source = Source::open(path, options.text.encoding)?.snapshot(folder)?;
        let (reader, names) =
            guarded(|| damaged(&source), || Reader::open(&source, format, options, columns))?;
        ensure!(names.len() <= MAX_COLUMNS, "{} has more than {MAX_COLUMNS} columns", path.display());
        let wanted = header::locate(path, &names, columns)?;
        let is_spaced = matches!(format, Format::Delimited { .. })
            && names.iter().skip(1).all(|name| name.starts_with(' '));
        Ok(Self { source, format, reader, names, wanted, is_spaced })
    }

    /// The cells of the columns that were asked for, as a person sees them. `None` if they are all blank.
    pub fn wanted_cells<'r>(&self, row: &'r Row) -> Result<Option<Vec<Cow<'r, str>>>> {
        let cell = |index: usize| row.cells.get(index).unwrap_or(&Cell::Empty);
        if self.wanted.iter().all(|&index| cell(index).is_blank()) {
            return Ok(None);
        }
        let text = |&index: &usize| {
            ensure!(
                !cell(index).is_file(),
                "the column {:?} holds an image or other data that is not text, and a prompt can only be text. Leave \
                 that column out of the prompt",
                self.names[index]
            );
            if let (true, Cell::Text(text)) = (self.is_spaced && index > 0, cell(index)) {
                return Ok(text.strip_prefix(' ').unwrap_or(text).into());
            }
            let shown = row.formats.get(&index).and_then(|code| read::shown(cell(index).float()?, code));
            Ok(shown.map_or_else(|| cell(index).text(), Cow::Owned))
        };
        self.wanted.iter().map(text).collect::<Result<_>>().map(Some)
    }

    /// Words such as `line 7`.
    pub fn place(&self, number: u64) -> String {
        match self.format {
            Format::Delimited { .. } | Format::Jsonl => format!("line {number}"),
            Format::Xlsx | Format::Parquet => format!("row {number}"),
        }
    }

    /// Hands over each row, and gives the warnings about them.
    pub fn for_each(&self, each: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        self.read(None, each)
    }

    /// Hands over each row, with at least the columns that were asked for.
    pub fn for_each_wanted(&self, each: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        self.read(Some(&self.wanted), each)
    }

    /// Gives a warning for each way in which the table may not have been read as meant.
    fn read(&self, only: Option<&[usize]>, mut each: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        let mut rows = 0;
        let mut counted = |row| {
            rows += 1;
            ensure!(
                rows <= MAX_ROWS,
                "{} has more than {MAX_ROWS} rows. Split it into smaller tables",
                self.source.path.display()
            );
            each(row)
        };
        guarded(|| damaged(&self.source), || self.reader.for_each(&self.source, only, &mut counted))
    }
}

fn damaged(source: &Source) -> String {
    format!("cannot read {}, which may be damaged", source.path.display())
}
