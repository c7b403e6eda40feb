//! Tables in files and folders, read and written a row at a time.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod cell;
mod csv_writer;
mod format;
mod formula;
mod guard;
mod header;
pub mod json;
mod kind;
pub mod media;
mod read;
mod span;
#[cfg(test)]
mod tests;
pub mod text;
mod time;
pub mod warning;
mod whole_file;
mod write;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use encoding_rs::Encoding;

use crate::text::Source;
pub use cell::Cell;
pub use csv_writer::CsvWriter;
pub use format::{Format, ensure_known_format};
use formula::inert;
use guard::guarded;
pub use kind::{Column, Kind};
use read::folder::FILE_COLUMN;
use read::{Opened, Reader};
pub use whole_file::{WholeFile, ensure_distinct};
pub use write::{Additions, Layout};

const MAX_ROWS: i64 = 50_000_000;
/// As many as a worksheet has.
const MAX_COLUMNS: usize = 16_384;
pub const NO_INPUTS: &str = "the prompt names no {{column}}, so every request would be the same. Put a column's name in \
                         double braces where its cell should go";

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

/// The columns that go into a request.
#[derive(Default)]
pub struct Inputs<'a> {
    /// Those whose cells become text.
    pub text: Vec<&'a str>,
    /// Those whose cells are taken as they are. A folder of images and PDFs adds its own.
    pub raw: Vec<&'a str>,
}

/// A row's cell for each of the [`Inputs`].
pub struct InputCells<'r> {
    /// As a person sees them.
    pub text: Vec<Cow<'r, str>>,
    pub raw: Vec<&'r Cell>,
}

#[derive(Clone, Default)]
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

pub struct Table {
    source: Source,
    format: Format,
    reader: Reader,
    names: Vec<String>,
    /// Where the inputs are.
    wanted: Vec<usize>,
    /// How many of those, from the first, become text.
    text_inputs: usize,
    /// Whether a space follows each separator, as in `id, text`.
    is_spaced: bool,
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
    /// Finds the header, which must have all the `inputs`. A working copy is kept in the folder `scratch`.
    pub fn open(options: &TableOptions, inputs: &Inputs<'_>, scratch: &Path) -> Result<Self> {
        let (path, mut columns) = (&options.table, [&inputs.text[..], &inputs.raw].concat());
        let is_folder = path.is_dir();
        ensure!(is_folder || !columns.is_empty(), NO_INPUTS);
        ensure!(
            options.sheet.is_none() || Format::of_input(path).is_some_and(Format::is_workbook),
            "--sheet applies only to an .xlsx file. Remove it"
        );
        let open = || match is_folder {
            true => read::open_folder(path, &columns, scratch),
            false => read::open_file(options, &columns, scratch),
        };
        let Opened { source, format, reader, names } = guarded(|| damaged(path), open)?;
        if is_folder && format != Format::Parquet && header::position(&inputs.raw, FILE_COLUMN).is_none() {
            columns.push(FILE_COLUMN);
        }
        ensure!(!columns.is_empty(), NO_INPUTS);
        ensure!(names.len() <= MAX_COLUMNS, "{} has more than {MAX_COLUMNS} columns", path.display());
        let wanted = header::locate(path, &names, &columns)?;
        let is_spaced = matches!(format, Format::Delimited { .. })
            && names.iter().skip(1).all(|name| name.starts_with(' '));
        Ok(Self { source, format, reader, names, wanted, text_inputs: inputs.text.len(), is_spaced })
    }

    /// The names of the inputs, as the table spells them.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.wanted.iter().map(|&index| self.names[index].trim())
    }

    /// Refuses an output that would be taken for a part of this table the next time.
    pub fn ensure_outside(&self, output: &Path) -> Result<()> {
        let folders =
            [&self.source.path, &std::path::absolute(output)?.with_file_name("")].map(|it| it.canonicalize());
        let is_inside = matches!(folders, [Ok(table), Ok(output)] if output.starts_with(&table));
        ensure!(
            !(is_inside
                && self.format == Format::Parquet
                && Format::of_input(output) == Some(Format::Parquet)),
            "{} would become a part of the table. Put --output outside that folder",
            output.display()
        );
        Ok(())
    }

    /// All that the table's cells depend on, for a digest.
    pub fn content(&self) -> Result<impl Read + use<>> {
        let sheet = self.reader.sheet().map(|sheet| &sheet.name);
        let header = format!("{:?} {sheet:?} {:?}", self.format, self.names);
        Ok(std::io::Cursor::new(header).chain(self.source.bytes()?))
    }

    /// `None` if the row's inputs are all blank.
    pub fn input_cells<'r>(&self, row: &'r Row) -> Result<Option<InputCells<'r>>> {
        let cell = |index: usize| row.cells.get(index).unwrap_or(&Cell::Empty);
        if self.wanted.iter().all(|&index| cell(index).is_blank()) {
            return Ok(None);
        }
        let text = |&index: &usize| {
            ensure!(
                !cell(index).is_file(),
                "the column {:?} holds an image or other data that is not text, and a prompt can only be text. Leave \
                 that column out of the prompt, and to send its images or PDFs, name it with --attach",
                self.names[index]
            );
            if let (true, Cell::Text(text)) = (self.is_spaced && index > 0, cell(index)) {
                return Ok(text.strip_prefix(' ').unwrap_or(text).into());
            }
            let shown = row.formats.get(&index).and_then(|code| read::shown(cell(index).float()?, code));
            Ok(shown.map_or_else(|| cell(index).text(), Cow::Owned))
        };
        let (texts, others) = self.wanted.split_at(self.text_inputs);
        let raw = others.iter().map(|&index| cell(index)).collect();
        Ok(Some(InputCells { text: texts.iter().map(text).collect::<Result<_>>()?, raw }))
    }

    /// Words such as `line 7`.
    pub fn place(&self, number: u64) -> String {
        self.format.place(number)
    }

    /// Hands over each row, and gives the warnings about them.
    pub fn for_each(&self, each: impl FnMut(Row) -> Result<()>) -> Result<Vec<String>> {
        self.read(None, each)
    }

    /// Hands over each row, with at least the cells of the inputs.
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
        guarded(|| damaged(&self.source.path), || self.reader.for_each(&self.source, only, &mut counted))
    }
}

fn damaged(path: &Path) -> String {
    format!("cannot read {}, which may be damaged", path.display())
}
