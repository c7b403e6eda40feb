//! Writes a table of another format as an Excel workbook. Text is always written as text, so none of it can be a formula.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::civil::{self, DateTime};
use jiff::tz::Offset;
use rust_xlsxwriter::{Format, Workbook, Worksheet};

use super::{Layout, NewCells};
use crate::WholeFile;
use crate::{Cell, Table};

/// Below the header.
const MAX_ROWS: i64 = (1 << 20) - 1;
/// In UTF-16 units.
const MAX_TEXT: usize = 32_767;
const FIRST_DAY: DateTime = civil::datetime(1900, 1, 1, 0, 0, 0, 0);
/// Excel counts a 29 February 1900.
const AFTER_LEAP_DAY: DateTime = civil::datetime(1900, 3, 1, 0, 0, 0, 0);
const DAY_ZERO: DateTime = civil::datetime(1899, 12, 30, 0, 0, 0, 0);
/// Wide enough that a date and time are not shown as `####`.
const COLUMN_WIDTH: f64 = 20.0;

pub fn check_row(rows: i64, cells: &[Cell]) -> Result<()> {
    ensure!(rows <= MAX_ROWS, "a worksheet holds only {MAX_ROWS} rows. Choose another format for the output");
    ensure!(
        cells.iter().map(Cell::text).all(|text| fitting(&text).len() == text.len()),
        "it has a cell of more than {MAX_TEXT} characters, which a worksheet cannot hold. Choose another format for the output"
    );
    Ok(())
}

pub fn write(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    let mut workbook = Workbook::new();
    workbook.set_tempdir(file.folder())?;
    let sheet = workbook.add_worksheet_with_constant_memory()?;
    sheet.set_freeze_panes(1, 0)?;
    for (index, column) in (0..).zip(layout.columns()) {
        sheet.set_column_width(index, COLUMN_WIDTH)?;
        sheet.write_string_with_format(0, index, fitting(&column.name), &Format::new().set_bold())?;
    }
    let (mut formats, mut index) = (BTreeMap::new(), 0);
    layout.for_each(table, new_cells, |row| {
        index += 1;
        (0..)
            .zip(&row.cells)
            .try_for_each(|(column, cell)| write_cell(sheet, (index, column), cell, &mut formats))
    })?;
    Ok(workbook.save_to_writer(file)?)
}

fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    cell: &Cell,
    formats: &mut BTreeMap<&'static str, Format>,
) -> Result<()> {
    let in_days = |duration: jiff::SignedDuration| duration.as_secs_f64() / 86_400.0;
    let days = |moment: DateTime| {
        (moment >= FIRST_DAY)
            .then(|| in_days(moment.duration_since(DAY_ZERO)) - f64::from(moment < AFTER_LEAP_DAY))
    };
    let (number, code) = match cell {
        Cell::Empty | Cell::Absent => return Ok(()),
        Cell::Boolean(value) => return Ok(sheet.write_boolean(row, column, *value).map(drop)?),
        Cell::Date(date) => (days(date.to_datetime(civil::Time::midnight())), "yyyy-mm-dd"),
        Cell::DateTime(moment) => (days(*moment), "yyyy-mm-dd hh:mm:ss"),
        Cell::Timestamp(moment, Offset::UTC) => (days(*moment), r#"yyyy-mm-dd hh:mm:ss"Z""#),
        Cell::Time(time) => (Some(in_days(time.duration_since(civil::Time::midnight()))), "hh:mm:ss"),
        Cell::Duration(duration) if !duration.is_negative() => (Some(in_days(*duration)), "[h]:mm:ss"),
        _ => (cell.float().filter(|number| number.is_finite()), ""),
    };
    match number {
        Some(number) if code.is_empty() => sheet.write_number(row, column, number)?,
        Some(number) => {
            let format = formats.entry(code).or_insert_with(|| Format::new().set_num_format(code));
            sheet.write_number_with_format(row, column, number, format)?
        }
        // Also a number, a date or a time with a zone that a worksheet would change.
        None => sheet.write_string(row, column, cell.text())?,
    };
    Ok(())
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
