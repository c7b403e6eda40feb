//! Writes a table as CSV, TSV or JSONL.

use std::io::Write;

use anyhow::Result;

use super::{Layout, NewCells};
use crate::json::object;
use crate::{Cell, Format, Table};
use crate::{CsvWriter, WholeFile};

pub fn delimited(
    layout: &Layout,
    table: &Table,
    separator: u8,
    file: &mut WholeFile,
    new_cells: NewCells<'_>,
) -> Result<Vec<String>> {
    let mut writer = CsvWriter::new(file, separator, false)?;
    // A spreadsheet reads the cells of a CSV file in the output just as it did in the input.
    let unchanged = if matches!(table.format, Format::Delimited { .. }) { layout.old.len() } else { 0 };
    let header: Vec<_> = layout.columns().map(|column| Cell::Text(column.name.clone())).collect();
    writer.write(&header, unchanged, |_| "the header".into())?;
    layout
        .for_each(table, new_cells, |row| writer.write(&row.cells, unchanged, |_| table.place(row.number)))?;
    Ok(Vec::from_iter(writer.finish(".xlsx, .parquet or .jsonl")?))
}

pub fn jsonl(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    layout.for_each(table, new_cells, |row| {
        let members = layout.columns().zip(&row.cells).filter(|(_, cell)| **cell != Cell::Absent);
        Ok(writeln!(file, "{}", object(members.map(|(column, cell)| (&*column.name, cell.json()))))?)
    })
}
