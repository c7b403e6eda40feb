//! Writes a table as CSV, TSV or JSONL.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

use super::{Layout, NewCells};
use crate::json::object;
use crate::warning::Occurrences;
use crate::{Cell, Format, Table};
use crate::{WholeFile, inert};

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
    // A spreadsheet reads the cells of a CSV file in the output just as it did in the input.
    let unchanged = if matches!(table.format, Format::Delimited { .. }) { layout.old.len() } else { 0 };
    let mut escaped = Occurrences::default();
    let mut write = |cells: &[Cell], place: &dyn Fn() -> String| {
        for (index, cell) in cells.iter().enumerate() {
            let text = cell.text();
            let is_number = matches!(cell, Cell::Integer(_) | Cell::Number(_));
            let safe = if index < unchanged || is_number { Cow::Borrowed(&*text) } else { inert(&text) };
            escaped.add(matches!(safe, Cow::Owned(_)).into(), place);
            writer.write_field(safe.as_bytes())?;
        }
        anyhow::Ok(writer.write_record(None::<&[u8]>)?)
    };
    write(&Vec::from_iter(layout.columns().map(|column| Cell::Text(column.name.clone()))), &|| {
        "the header".into()
    })?;
    layout.for_each(table, new_cells, |row| write(&row.cells, &|| table.place(row.number)))?;
    writer.flush()?;
    Ok(Vec::from_iter(escaped.warning("cell", |cells| {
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
