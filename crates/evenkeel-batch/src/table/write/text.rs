//! Writes a table as CSV, TSV or JSONL.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

use super::{Layout, NewCells};
use crate::json::object;
use crate::output::{WholeFile, inert};
use crate::table::{Cell, Table};
use crate::warning::Occurrences;

pub fn delimited(
    layout: &Layout,
    table: &Table,
    separator: u8,
    file: &mut WholeFile,
    new_cells: NewCells<'_>,
) -> Result<Vec<String>> {
    // Without the byte order mark, Excel reads UTF-8 as the system's legacy encoding.
    file.write_all("\u{feff}".as_bytes())?;
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(file);
    writer.write_record(layout.columns().map(|column| &column.name))?;
    let mut escaped = Occurrences::default();
    layout.for_each(table, new_cells, |row| {
        for (index, cell) in row.cells.iter().enumerate() {
            let text = match cell {
                Cell::Text(text) if index >= layout.old.len() => {
                    let safe = inert(text);
                    escaped.add(matches!(safe, Cow::Owned(_)).into(), || table.place(row.number));
                    safe
                }
                _ => cell.text(),
            };
            writer.write_field(text.as_bytes())?;
        }
        Ok(writer.write_record(None::<&[u8]>)?)
    })?;
    writer.flush()?;
    Ok(Vec::from_iter(escaped.warning("answer", |cells| {
        format!(
            "an apostrophe was put before {cells} that a spreadsheet would run as a formula. Output in .xlsx, \
             .parquet or .jsonl has the exact text."
        )
    })))
}

pub fn jsonl(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    layout.for_each(table, new_cells, |row| {
        let members = layout.columns().zip(&row.cells).filter(|(_, cell)| **cell != Cell::Absent);
        Ok(writeln!(file, "{}", object(members.map(|(column, cell)| (&*column.name, cell.json()))))?)
    })
}
