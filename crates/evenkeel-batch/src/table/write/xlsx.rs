//! Writes a table as an Excel workbook. Text is always written as text, so none of it can be a formula.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::civil::{self, DateTime};
use rust_xlsxwriter::{Format, Workbook, Worksheet};

use super::{Layout, NewCells};
use crate::output::WholeFile;
use crate::table::{Cell, Table};
use crate::warning::Occurrences;

/// Below the header.
const MAX_ROWS: i64 = (1 << 20) - 1;
/// In UTF-16 units.
const MAX_TEXT: usize = 32_767;
/// Excel counts a 29 February 1900, so its days add up only after that.
const FIRST_DAY: DateTime = civil::datetime(1900, 3, 1, 0, 0, 0, 0);
const DAY_ZERO: DateTime = civil::datetime(1899, 12, 30, 0, 0, 0, 0);
/// Wide enough that a date and time are not shown as `####`.
const COLUMN_WIDTH: f64 = 19.0;

pub fn check_row(rows: i64, cells: &[Cell]) -> Result<()> {
    ensure!(rows <= MAX_ROWS, "a worksheet holds only {MAX_ROWS} rows. Choose another format for the output");
    ensure!(
        !cells
            .iter()
            .any(|cell| matches!(cell, Cell::Text(text) | Cell::Json(text) if fitting(text) != text)),
        "it has a cell of more than {MAX_TEXT} characters, which a worksheet cannot hold. Choose another format for the output"
    );
    Ok(())
}

pub fn write(
    layout: &Layout,
    table: &Table,
    file: &mut WholeFile,
    new_cells: NewCells<'_>,
) -> Result<Vec<String>> {
    let mut workbook = Workbook::new();
    workbook.set_tempdir(file.folder())?;
    let sheet = workbook.add_worksheet_with_constant_memory()?;
    if let Some(name) = table.reader.sheet_name() {
        // Other programs allow names that Excel does not. The default name then stays.
        let _ = sheet.set_name(name);
    }
    sheet.set_freeze_panes(1, 0)?;
    for (index, column) in (0..).zip(layout.columns()) {
        sheet.set_column_width(index, COLUMN_WIDTH)?;
        sheet.write_string_with_format(0, index, fitting(&column.name), &Format::new().set_bold())?;
    }
    let (mut formats, mut cut, mut index) = (BTreeMap::new(), Occurrences::default(), 0);
    layout.for_each(table, new_cells, |row| {
        index += 1;
        for (column, cell) in row.cells.iter().enumerate() {
            let own = row.formats.iter().find(|(at, _)| *at == column).map(|(_, code)| &**code);
            let is_whole = write_cell(sheet, (index, column as u16), cell, own, &mut formats)?;
            cut.add((!is_whole).into(), || table.place(row.number));
        }
        Ok(())
    })?;
    workbook.save_to_writer(file)?;
    Ok(Vec::from_iter(cut.warning("answer", |cells| {
        format!("{cells} had to be cut to the {MAX_TEXT} characters that a cell holds. Other formats have the whole text.")
    })))
}

/// `own` is the number format that the cell had in the input. Says whether all of the cell fitted.
fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    cell: &Cell,
    own: Option<&str>,
    formats: &mut BTreeMap<String, Format>,
) -> Result<bool> {
    let days = |moment: DateTime| {
        (moment >= FIRST_DAY).then(|| moment.duration_since(DAY_ZERO).as_secs_f64() / 86_400.0)
    };
    let (number, usual) = match cell {
        Cell::Empty | Cell::Absent => return Ok(true),
        Cell::Boolean(value) => return Ok(sheet.write_boolean(row, column, *value).map(|_| true)?),
        Cell::Date(date) => (days(date.to_datetime(civil::Time::midnight())), Some("yyyy-mm-dd")),
        Cell::DateTime(moment) | Cell::Timestamp(moment) => (days(*moment), Some("yyyy-mm-dd hh:mm:ss")),
        Cell::Time(time) => {
            (Some(time.duration_since(civil::Time::midnight()).as_secs_f64() / 86_400.0), Some("hh:mm:ss"))
        }
        _ => (cell.float().filter(|number| number.is_finite()), None),
    };
    match (number, own.or(usual)) {
        (Some(number), Some(code)) => {
            let format = formats.entry(code.to_owned()).or_insert_with(|| Format::new().set_num_format(code));
            sheet.write_number_with_format(row, column, number, format)?
        }
        (Some(number), None) => sheet.write_number(row, column, number)?,
        // Also a number or a date that a worksheet would change.
        (None, _) => {
            let text = cell.text();
            sheet.write_string(row, column, fitting(&text))?;
            return Ok(fitting(&text).len() == text.len());
        }
    };
    Ok(true)
}

/// As much of the text as a cell holds.
fn fitting(text: &str) -> &str {
    let mut units = 0;
    let is_past = |c: char| {
        units += c.len_utf16();
        units > MAX_TEXT
    };
    if text.len() <= MAX_TEXT { text } else { &text[..text.find(is_past).unwrap_or(text.len())] }
}
