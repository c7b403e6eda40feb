//! Writes a table as CSV, TSV or JSONL, or its new columns for a data frame.

use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Layout, NewCells};
use crate::json::{object, quoted};
use crate::{Cell, Column, CsvWriter, Format, Kind, Table, WholeFile};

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

/// Only the new columns. The first line maps their names to their types, and each other line lists a row's cells.
pub fn frame(layout: &Layout, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    let kind = |column: &Column| match column.kind {
        _ if column.is_list => "object",
        Kind::Text => "string",
        Kind::Integer | Kind::LargeInteger => "integer",
        Kind::Number => "number",
        Kind::Boolean => "boolean",
        Kind::Vector => "vector",
        _ => "object",
    };
    writeln!(file, "{}", object(layout.new.iter().map(|column| (&*column.name, quoted(kind(column))))))?;
    let json = |cell: &Cell| match cell {
        Cell::Vector(numbers) => {
            let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
            format!(r#""{}""#, BASE64_STANDARD.encode(bytes))
        }
        _ => cell.json().into_owned(),
    };
    for _ in 0..layout.output_rows() {
        writeln!(file, "[{}]", Vec::from_iter(new_cells()?.iter().map(json)).join(","))?;
    }
    Ok(())
}
