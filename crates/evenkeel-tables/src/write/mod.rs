//! Writes a table again with new columns, and checks beforehand that the format can hold it.

pub(super) mod arrow_schema;
mod parquet;
mod parquet_column;
mod text;
mod workbook;
mod workbook_parts;
mod xlsx;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Cell, Column, Format, Kind, Row, Table, guarded, header};
use crate::WholeFile;
use crate::warning::Occurrences;

/// Gives the new cells of the next row.
type NewCells<'a> = &'a mut dyn FnMut() -> Result<Vec<Cell>>;

/// The columns of the output.
pub struct Layout {
    format: Format,
    old: Vec<Column>,
    new: Vec<Column>,
    pub rows: i64,
    pub warnings: Vec<String>,
}

impl Layout {
    /// Reads the whole table, and shows each row to `inspect`. What passes this can be written.
    pub fn plan(
        table: &Table,
        format: Format,
        new: Vec<Column>,
        mut inspect: impl FnMut(&Row) -> Result<()>,
    ) -> Result<Self> {
        let path = table.source.path.display();
        for Column { name, .. } in &new {
            if let Some(index) = header::position(&table.names, name) {
                bail!(
                    "{path} already has a column {:?}, and the output would add {name:?}. Rename one of them \
                     (--error-column renames `error`)",
                    table.names[index].trim()
                );
            }
        }
        let mut old: Vec<_> = table.names.iter().map(|name| Column::new(name, Kind::Empty)).collect();
        let (is_copied, mut rows) = (table.format == Format::Parquet && format == Format::Parquet, 0);
        let mut warnings = table.read(is_copied.then_some(&table.wanted), |row| {
            rows += 1;
            for (column, cell) in old.iter_mut().zip(&row.cells) {
                // Only Parquet needs the type of a list's items.
                match format == Format::Parquet && !is_copied {
                    true => column.admit(cell),
                    false => column.kind = column.kind.with(Kind::of(cell)),
                }
            }
            let fits = if format == Format::Xlsx { xlsx::check_row(rows, &row.cells) } else { Ok(()) };
            fits.and_then(|()| inspect(&row)).with_context(|| format!("{path}, {}", table.place(row.number)))
        })?;
        ensure!(rows > 0, "{path} has no rows below its header");

        if matches!(table.format, Format::Delimited { .. } | Format::Xlsx) {
            // A spreadsheet saves the columns that were once in use, too.
            while old.pop_if(|column| column.name.trim().is_empty() && column.kind == Kind::Empty).is_some() {
            }
            if matches!(format, Format::Jsonl | Format::Parquet) {
                warnings.extend(make_distinct(&mut old, &new));
            }
        }
        if format == Format::Parquet && !is_copied {
            let mut mixed = Occurrences::default();
            old.iter().for_each(|column| {
                mixed.add((column.kind == Kind::Mixed).into(), || format!("{:?}", column.name))
            });
            warnings.extend(mixed.warning("column", |columns| {
                format!("no one type holds all the values of {columns}, so they are written as text.")
            }));
        }
        let mut width = old.len();
        match table.reader.sheet() {
            Some(sheet) if format == Format::Xlsx => {
                workbook_parts::Parts::find(&table.source, &sheet.name)?;
                width = sheet.free_column;
            }
            Some(sheet) => warnings.extend_from_slice(&sheet.losses),
            None => {}
        }
        // One more column may have to say which model answered.
        ensure!(
            format != Format::Xlsx || width + new.len() < super::MAX_COLUMNS,
            "the output would have more columns than a worksheet. Choose another format"
        );
        Ok(Self { format, old, new, rows, warnings })
    }

    /// Adds a column of text, whose name is numbered if it is taken.
    pub fn insert_before_last(&mut self, name: &str) {
        let name = header::free_name(name, &Vec::from_iter(self.columns().map(|column| column.name.clone())));
        self.new.insert(self.new.len().saturating_sub(1), Column::new(name, Kind::Text));
    }

    /// Whether the format can hold these cells whole.
    pub fn holds(&self, cells: &[Cell]) -> bool {
        self.format != Format::Xlsx || xlsx::check_row(0, cells).is_ok()
    }

    /// Gives a warning for each way in which a cell had to be changed.
    pub fn write(
        &self,
        table: &Table,
        path: &Path,
        file: &mut WholeFile,
        new_cells: NewCells<'_>,
    ) -> Result<Vec<String>> {
        let write = || match self.format {
            Format::Delimited { separator } => text::delimited(self, table, separator, file, new_cells),
            Format::Jsonl => text::jsonl(self, table, file, new_cells).map(|()| Vec::new()),
            Format::Xlsx => match table.reader.sheet() {
                Some(sheet) => workbook::extend(self, table, sheet, file, new_cells).map(|()| Vec::new()),
                None => xlsx::write(self, table, file, new_cells).map(|()| Vec::new()),
            },
            Format::Parquet if table.format == Format::Parquet => {
                parquet::extend(self, table, file, new_cells).map(|()| Vec::new())
            }
            Format::Parquet => parquet::write(self, table, file, new_cells).map(|()| Vec::new()),
        };
        guarded(|| format!("cannot write {}", path.display()), write)
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.old.iter().chain(&self.new)
    }

    /// Hands over each row with a cell for every column of the output.
    fn for_each(
        &self,
        table: &Table,
        new_cells: NewCells<'_>,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let whole = |mut row: Row| {
            row.cells.resize(self.old.len(), Cell::Empty);
            row.cells.extend(new_cells()?);
            each(row)
        };
        table.read(None, whole).map(drop)
    }
}

fn make_distinct(old: &mut [Column], new: &[Column]) -> Option<String> {
    let names: Vec<_> = old.iter().map(|column| column.name.clone()).collect();
    let mut renamed = Occurrences::default();
    for (column, name) in old.iter_mut().zip(header::distinct(&names, new.iter().map(|column| &*column.name)))
    {
        renamed.add((column.name != name).into(), || format!("{name:?}"));
        column.name = name;
    }
    renamed.warning("column", |columns| format!("{columns} had a blank or repeated name, and got a new one."))
}
