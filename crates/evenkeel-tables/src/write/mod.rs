//! Writes a table again with new columns, and checks beforehand that the format can hold it.

pub(super) mod arrow_schema;
mod parquet;
mod parquet_column;
mod parquet_copy;
mod text;
mod workbook;
mod workbook_parts;
mod xlsx;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Cell, Column, Format, Kind, Row, Table, guarded, header};
use crate::WholeFile;
use crate::read::Reader;
use crate::warning::Occurrences;

/// Gives the new cells of the next row.
type NewCells<'a> = &'a mut dyn FnMut() -> Result<Vec<Cell>>;

/// What is to be made of a table.
pub struct Additions {
    pub format: Format,
    pub columns: Vec<Column>,
    /// How many rows of the output each row of the table gives.
    pub repeats: usize,
    /// Whether the inspection needs every cell of a row, and not only the wanted ones.
    pub inspects_whole_rows: bool,
}

/// The columns of the output.
pub struct Layout {
    format: Format,
    old: Vec<Column>,
    new: Vec<Column>,
    repeats: usize,
    /// Whether the output is the table's own file with more columns, so that its cells are not written again.
    is_copied: bool,
    /// Of the table.
    pub rows: i64,
    pub warnings: Vec<String>,
}

impl Layout {
    /// Reads the whole table, and shows each row to `inspect`. What passes this can be written.
    pub fn plan(
        table: &Table,
        additions: Additions,
        mut inspect: impl FnMut(&Row) -> Result<()>,
    ) -> Result<Self> {
        let Additions { format, columns: new, repeats, inspects_whole_rows } = additions;
        let path = table.source.path.display();
        for Column { name, .. } in &new {
            if let Some(index) = header::position(&table.names, name) {
                bail!(
                    "{path} already has a column {:?}, and the output would add {name:?}. Rename one of them, or \
                     give the new columns a --prefix (--error-column renames just `error`)",
                    table.names[index].trim()
                );
            }
        }
        let is_copied = format == table.format
            && match &table.reader {
                Reader::Parquet(dataset) => dataset.is_uniform,
                // Formulas and links name their rows, which repeats would move.
                Reader::Xlsx(_) => repeats == 1,
                Reader::Delimited(_) | Reader::Jsonl(_) => false,
            };
        ensure!(
            is_copied || format != Format::Xlsm,
            "only a copy of an .xlsm workbook, with one answer for each row, can keep its macros. End --output in .xlsx"
        );
        let mut old: Vec<_> = table.names.iter().map(|name| Column::new(name, Kind::Empty)).collect();
        let needs_all = inspects_whole_rows || !(is_copied || format == Format::Frame);
        let mut rows = 0;
        let mut warnings = table.read((!needs_all).then_some(&table.wanted), |row| {
            rows += 1;
            for (column, cell) in old.iter_mut().zip(&row.cells) {
                // Only Parquet needs the type of a list's items.
                match format == Format::Parquet && !is_copied {
                    true => column.admit(cell),
                    false => column.kind = column.kind.with(Kind::of(cell)),
                }
            }
            let fits = if format.is_workbook() {
                xlsx::check_row(rows * repeats as i64, &row.cells)
            } else {
                Ok(())
            };
            fits.and_then(|()| inspect(&row)).with_context(|| format!("{path}, {}", table.place(row.number)))
        })?;
        ensure!(rows > 0, "{path} has no rows below its header");
        ensure!(
            rows * repeats as i64 <= super::MAX_ROWS,
            "the output would have more than {} rows. Ask for fewer models or samples, or split the table",
            super::MAX_ROWS
        );

        if matches!(table.format, Format::Delimited { .. } | Format::Xlsx | Format::Xlsm) {
            // A spreadsheet saves the columns that were once in use, too.
            while old.pop_if(|column| column.name.trim().is_empty() && column.kind == Kind::Empty).is_some() {
            }
            if matches!(format, Format::Jsonl | Format::Parquet) {
                warnings.extend(make_distinct(&mut old, &new));
            }
        }
        if format == Format::Parquet && !is_copied {
            if table.format == Format::Parquet {
                warnings.push(format!(
                    "warning: the files in {path} differ in their columns or types, so the output's types are worked \
                     out from the values."
                ));
            }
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
            Some(sheet) if is_copied => {
                workbook_parts::Parts::find(&table.source, &sheet.name)?;
                width = sheet.free_column;
            }
            Some(_) if format.is_workbook() => warnings.push(format!(
                "warning: the output is a new workbook that has the table's values, without the formulas, styles, \
                 macros and other worksheets of {path}."
            )),
            Some(sheet) => warnings.extend_from_slice(&sheet.losses),
            None => {}
        }
        // One more column may have to say which model answered.
        ensure!(
            !format.is_workbook() || width + new.len() < super::MAX_COLUMNS,
            "the output would have more columns than a worksheet. Choose another format"
        );
        let layout = Self { format, old, new, repeats, is_copied, rows, warnings };
        if let (true, Reader::Parquet(dataset)) = (is_copied, &table.reader) {
            guarded(
                || format!("cannot copy {path}"),
                || parquet_copy::check(&layout, dataset).context(path.to_string()),
            )?;
        }
        Ok(layout)
    }

    pub fn output_rows(&self) -> i64 {
        self.rows * self.repeats as i64
    }

    /// Adds a column of text, whose name is numbered if it is taken.
    pub fn insert_before_last(&mut self, name: &str) {
        let name = header::free_name(name, &Vec::from_iter(self.columns().map(|column| column.name.clone())));
        self.new.insert(self.new.len().saturating_sub(1), Column::new(name, Kind::Text));
    }

    /// Whether the format can hold these cells whole.
    pub fn holds(&self, cells: &[Cell]) -> bool {
        !self.format.is_workbook() || xlsx::check_row(0, cells).is_ok()
    }

    /// Gives a warning for each way in which a cell had to be changed.
    pub fn write(
        &self,
        table: &Table,
        path: &Path,
        file: &mut WholeFile,
        new_cells: NewCells<'_>,
    ) -> Result<Vec<String>> {
        let write = || {
            match (self.format, &table.reader) {
                (Format::Delimited { separator }, _) => {
                    return text::delimited(self, table, separator, file, new_cells);
                }
                (_, Reader::Xlsx(sheet)) if self.is_copied => {
                    workbook::extend(self, table, sheet, file, new_cells)?
                }
                (_, Reader::Parquet(dataset)) if self.is_copied => {
                    parquet_copy::extend(self, dataset, file, new_cells)?
                }
                (Format::Xlsx | Format::Xlsm, _) => xlsx::write(self, table, file, new_cells)?,
                (Format::Parquet, _) => parquet::write(self, table, file, new_cells)?,
                (Format::Jsonl | Format::Json, _) => text::jsonl(self, table, file, new_cells)?,
                (Format::Frame, _) => text::frame(self, file, new_cells)?,
            }
            Ok(Vec::new())
        };
        guarded(|| format!("cannot write {}", path.display()), write)
    }

    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.old.iter().chain(&self.new)
    }

    /// Hands over each row of the output, with a cell for every column.
    fn for_each(
        &self,
        table: &Table,
        new_cells: NewCells<'_>,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let whole = |mut row: Row| {
            row.cells.resize(self.old.len(), Cell::Empty);
            for _ in 1..self.repeats {
                let mut copy = row.clone();
                copy.cells.extend(new_cells()?);
                each(copy)?;
            }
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
