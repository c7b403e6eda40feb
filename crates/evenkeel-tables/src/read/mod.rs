//! One reader for each format. Each finds the header once, and can then go through the rows many times.

mod delimited;
pub(super) mod frame;
mod jsonl;
mod number_format;
pub(super) mod parquet;
mod parquet_cell;
mod rows;
pub(super) mod xlsx;
mod xlsx_cell;

use anyhow::Result;

use super::{Format, Row, TableOptions};
use crate::text::Source;
use delimited::Delimited;
pub(super) use number_format::shown;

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
                let table = Delimited::open(source, columns, &options.text)?;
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

    pub fn sheet(&self) -> Option<&xlsx::Sheet> {
        if let Self::Xlsx(sheet) = self { Some(sheet) } else { None }
    }

    /// A reader may leave out the columns that `only` does not list.
    pub fn for_each(&self, source: &Source, only: Option<&[usize]>, each: Each<'_>) -> Result<Vec<String>> {
        match self {
            Self::Delimited(table) => table.for_each(each),
            Self::Jsonl(keys) => keys.for_each(source, each).map(|()| Vec::new()),
            Self::Xlsx(sheet) => sheet.for_each(source, each),
            Self::Parquet => parquet::for_each(source, only, each).map(|()| Vec::new()),
        }
    }
}
