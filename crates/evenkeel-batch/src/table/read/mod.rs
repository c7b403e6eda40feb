//! One reader for each format. Each finds the header once, and can then go through the rows many times.

mod delimited;
mod jsonl;
pub(super) mod parquet;
mod parquet_cell;
mod rows;
mod xlsx;
mod xlsx_cell;

use anyhow::Result;

use super::{Format, Row, TableOptions};
use crate::text::Source;
pub use delimited::Delimited;
pub(super) use parquet_cell::EPOCH;

type Each<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

pub(super) enum Reader {
    Delimited(Delimited),
    Jsonl(jsonl::Keys),
    Xlsx(xlsx::Sheet),
    Parquet,
}

impl Reader {
    /// Gives the names of all the columns too.
    pub fn open(
        source: &Source,
        format: Format,
        options: &TableOptions,
        columns: &[&str],
    ) -> Result<(Self, Vec<String>)> {
        Ok(match format {
            Format::Delimited { .. } => {
                let table = Delimited::open(source, columns, !options.text.no_quotes)?;
                table.check_header(columns)?;
                let names = table.names();
                (Self::Delimited(table), names)
            }
            Format::Jsonl => {
                let (keys, names) = jsonl::Keys::find(source)?;
                (Self::Jsonl(keys), names)
            }
            Format::Xlsx => {
                let (sheet, names) = xlsx::Sheet::find(source, options.sheet.as_deref(), columns)?;
                (Self::Xlsx(sheet), names)
            }
            Format::Parquet => (Self::Parquet, parquet::names(source)?),
        })
    }

    pub fn sheet_name(&self) -> Option<&str> {
        if let Self::Xlsx(sheet) = self { Some(&sheet.name) } else { None }
    }

    /// A reader may leave out the columns that `only` does not list.
    pub fn for_each(&self, source: &Source, only: Option<&[usize]>, each: Each<'_>) -> Result<Vec<String>> {
        match self {
            Self::Delimited(table) => table.for_each_row(each),
            Self::Jsonl(keys) => keys.for_each(source, each).map(|()| Vec::new()),
            Self::Xlsx(sheet) => sheet.for_each(source, each),
            Self::Parquet => parquet::for_each(source, only, each).map(|()| Vec::new()),
        }
    }
}
