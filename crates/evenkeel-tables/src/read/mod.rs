//! One reader for each format. Each finds the header once, and can then go through the rows many times.

mod delimited;
pub(super) mod folder;
mod frame;
mod json;
mod jsonl;
mod number_format;
pub(super) mod parquet;
mod rows;
pub(super) mod xlsx;
mod xlsx_cell;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Format, Row, TableOptions};
use crate::format::is_gzip;
use crate::span::Span;
use crate::text::Source;
use delimited::Delimited;
use folder::{FILE_COLUMN, Folder};
pub(super) use number_format::shown;
use parquet::{Dataset, Part};

type Each<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

pub(super) enum Reader {
    Delimited(Delimited),
    Jsonl(jsonl::Keys),
    Xlsx(xlsx::Sheet),
    Parquet(Dataset),
}

/// A table whose header has been found.
pub(super) struct Opened {
    /// A copy of the user's file, so that they can edit theirs while a job runs.
    pub source: Source,
    pub format: Format,
    pub reader: Reader,
    pub names: Vec<String>,
}

pub(super) fn open_file(options: &TableOptions, columns: &[&str], scratch: &Path) -> Result<Opened> {
    let path = &options.table;
    // Exports of a database often end in `.txt`, or in nothing.
    let format = Format::of_input(path).unwrap_or(Format::Delimited { separator: b',' });
    let original = Source::open(path, options.text.encoding)?;
    let mut source = if is_gzip(path) { original.unpacked(scratch)? } else { original.snapshot(scratch)? };
    if format == Format::Json {
        source = json::to_lines(&source, scratch)?;
    }
    let (reader, names) = match format {
        Format::Delimited { .. } => {
            let table = Delimited::open(&source, columns, &options.text)?;
            table.check_header(columns)?;
            let names = table.names();
            (Reader::Delimited(table), names)
        }
        Format::Jsonl | Format::Json | Format::Frame => {
            let (keys, names) = jsonl::Keys::find(&source, format)?;
            (Reader::Jsonl(keys), names)
        }
        Format::Xlsx | Format::Xlsm => {
            let (sheet, names) = xlsx::Sheet::find(&source, options.sheet.as_deref(), columns)?;
            (Reader::Xlsx(sheet), names)
        }
        Format::Parquet => {
            let part =
                Part { path: path.clone(), content: Span::of(source.bytes()?)?, partition: Vec::new() };
            return open_parquet(source, vec![part], scratch);
        }
    };
    Ok(Opened { source, format, reader, names })
}

/// A folder that has both pictures and Parquet files is the table that can have the `columns`.
pub(super) fn open_folder(path: &Path, columns: &[&str], scratch: &Path) -> Result<Opened> {
    let folder = Folder::list(path)?;
    let may_be_pictures =
        !folder.has_parquet() || columns.iter().all(|name| name.eq_ignore_ascii_case(FILE_COLUMN));
    if may_be_pictures && let Some(source) = folder.pictures(scratch)? {
        let (keys, names) = jsonl::Keys::find(&source, Format::Json).context("cannot list the folder")?;
        return Ok(Opened { source, format: Format::Json, reader: Reader::Jsonl(keys), names });
    }
    ensure!(folder.has_parquet(), "the folder {} has no images, PDFs or Parquet files", path.display());
    let (source, parts) = folder.parquet(scratch)?;
    open_parquet(source, parts, scratch)
}

fn open_parquet(source: Source, parts: Vec<Part>, scratch: &Path) -> Result<Opened> {
    let dataset = Dataset::open(&source.path, parts, scratch)?;
    Ok(Opened { source, format: Format::Parquet, names: dataset.names(), reader: Reader::Parquet(dataset) })
}

impl Reader {
    pub fn sheet(&self) -> Option<&xlsx::Sheet> {
        if let Self::Xlsx(sheet) = self { Some(sheet) } else { None }
    }

    /// A reader may leave out the columns that `only` does not list.
    pub fn for_each(&self, source: &Source, only: Option<&[usize]>, each: Each<'_>) -> Result<Vec<String>> {
        match self {
            Self::Delimited(table) => table.for_each(each),
            Self::Jsonl(keys) => keys.for_each(source, each).map(|()| Vec::new()),
            Self::Xlsx(sheet) => sheet.for_each(source, each),
            Self::Parquet(dataset) => dataset.for_each(only, each).map(|()| Vec::new()),
        }
    }
}
