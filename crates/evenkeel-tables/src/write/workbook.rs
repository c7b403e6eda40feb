//! Adds columns to a copy of a workbook. All else in it is copied as it is, so links, formulas, styles, hidden rows
//! and other worksheets all stay.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, Writer};
use zip::write::SimpleFileOptions;

use super::workbook_parts::{Parts, attributes};
use super::{Layout, NewCells};
use crate::WholeFile;
use crate::read::xlsx::{Sheet, address};
use crate::{Cell, Table};

/// Where the new cells go. Columns are counted from 0, and rows from 1.
struct Area<'a> {
    columns: Range<u32>,
    /// The header is the first.
    rows: Range<u32>,
    names: Vec<&'a str>,
}

pub fn extend(
    layout: &Layout,
    table: &Table,
    sheet: &Sheet,
    file: &mut WholeFile,
    new_cells: NewCells<'_>,
) -> Result<()> {
    let Parts { mut archive, sheet: sheet_part, tables } = Parts::find(&table.source, &sheet.name)?;
    let (left, top) = (sheet.free_column as u32, sheet.header as u32);
    let area = Area {
        columns: left..left + layout.new.len() as u32,
        rows: top..top + layout.rows as u32 + 1,
        names: layout.new.iter().map(|column| &*column.name).collect(),
    };
    let mut output = zip::ZipWriter::new(file);
    for index in 0..archive.len() {
        if index != sheet_part && !tables.contains(&index) {
            output.raw_copy_file(archive.by_index_raw(index)?)?;
            continue;
        }
        let part = archive.by_index(index)?;
        let options = SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Deflated);
        output.start_file(part.name()?, options)?;
        let mut reader = Reader::from_reader(BufReader::new(part));
        reader.config_mut().expand_empty_elements = true;
        let mut writer = Writer::new(BufWriter::with_capacity(1 << 16, &mut output));
        if index == sheet_part {
            let mut rows =
                Rows { area: &area, new_cells, next: top, prefix: String::new(), header_style: None };
            copy_sheet(&mut reader, &mut writer, &mut rows)?;
        } else {
            copy_table(&mut reader, &mut writer, &area)?;
        }
        writer.into_inner().flush()?;
    }
    Ok(output.finish().map(drop)?)
}

/// The new cells of each row, as XML.
struct Rows<'a> {
    area: &'a Area<'a>,
    new_cells: NewCells<'a>,
    /// The first row that has not had its cells.
    next: u32,
    /// Of the elements' names, such as `x:`.
    prefix: String,
    /// That of the header's last cell, which the new names take on.
    header_style: Option<u32>,
}

impl Rows<'_> {
    /// Text is always written as text, so none of it can be a formula.
    fn take(&mut self) -> Result<String> {
        let is_header = self.next == self.area.rows.start;
        let names = self.area.names.iter().map(|&name| Cell::Text(name.to_owned()));
        let cells = if is_header { names.collect() } else { (self.new_cells)()? };
        let style =
            self.header_style.filter(|_| is_header).map(|id| format!(r#" s="{id}""#)).unwrap_or_default();
        let (mut xml, x) = (String::new(), &self.prefix);
        for (column, cell) in self.area.columns.clone().zip(cells) {
            let (kind, value) = match (&cell, cell.float().filter(|number| number.is_finite())) {
                (Cell::Empty | Cell::Absent, _) => continue,
                (Cell::Boolean(value), _) => ("b", format!("<{x}v>{}</{x}v>", u8::from(*value))),
                (_, Some(number)) => ("n", format!("<{x}v>{number}</{x}v>")),
                _ => (
                    "inlineStr",
                    format!(r#"<{x}is><{x}t xml:space="preserve">{}</{x}t></{x}is>"#, escaped(&cell.text())),
                ),
            };
            write!(
                xml,
                r#"<{x}c r="{}"{style} t="{kind}">{value}</{x}c>"#,
                address((self.next - 1, column))
            )?;
        }
        self.next += 1;
        Ok(xml)
    }

    /// The file has no element for a row that was empty.
    fn write_missing(&mut self, before: u32, output: &mut impl Write) -> Result<()> {
        while self.next < before.min(self.area.rows.end) {
            let (number, cells) = (self.next, self.take()?);
            if !cells.is_empty() {
                write!(output, r#"<{x}row r="{number}">{cells}</{x}row>"#, x = self.prefix)?;
            }
        }
        Ok(())
    }
}

fn copy_sheet(
    reader: &mut Reader<impl BufRead>,
    writer: &mut Writer<impl Write>,
    rows: &mut Rows<'_>,
) -> Result<()> {
    let (area, mut buffer) = (rows.area, Vec::new());
    // The present row, and the column of its next cell.
    let (mut row, mut column) = (0_u32, 0_u32);
    loop {
        buffer.clear();
        let mut event = reader.read_event_into(&mut buffer)?;
        match &mut event {
            Event::Eof => return Ok(()),
            Event::Start(element) => match element.local_name().into_inner() {
                "sheetData" => rows.prefix = prefix(element),
                "row" => {
                    row = number(element, "r")?.unwrap_or(row.saturating_add(1));
                    column = 0;
                    rows.write_missing(row, writer.get_mut())?;
                    *element = with(element, &[("r", Some(row.to_string())), ("spans", None)])?;
                }
                "c" if area.rows.contains(&row) => {
                    let at = element.try_get_attribute("r")?.and_then(|at| position(&at.value));
                    column = at.map_or(column, |(_, column)| column).saturating_add(1);
                    if column > area.columns.start {
                        // It has a style and no value.
                        reader.read_to_end_into(element.name(), &mut Vec::new())?;
                        continue;
                    }
                    if row == area.rows.start {
                        rows.header_style = number(element, "s")?;
                    }
                }
                "col" if attributes(element)?.get("hidden").is_some_and(|it| it == "1" || it == "true") => {
                    // People hide all the columns to the right of a table, and the new ones must show.
                    let (min, max) =
                        (number(element, "min")?.unwrap_or(1), number(element, "max")?.unwrap_or(1));
                    for (min, max) in
                        [(min, max.min(area.columns.start)), (min.max(area.columns.end + 1), max)]
                    {
                        if min <= max {
                            let span = [("min", Some(min.to_string())), ("max", Some(max.to_string()))];
                            writer.write_event(Event::Empty(with(element, &span)?))?;
                        }
                    }
                    reader.read_to_end_into(element.name(), &mut Vec::new())?;
                    continue;
                }
                "dimension" => {
                    *element = widened(element, area, |_, _| true)?.unwrap_or_else(|| element.to_owned())
                }
                // Sorting by a filter that left the answers out would part them from their rows.
                "autoFilter" => {
                    *element = widened(element, area, |top, _| top == area.rows.start)?
                        .unwrap_or_else(|| element.to_owned());
                }
                _ => {}
            },
            Event::End(element) => match element.local_name().into_inner() {
                "row" if row == rows.next && area.rows.contains(&row) => {
                    writer.get_mut().write_all(rows.take()?.as_bytes())?
                }
                "sheetData" => rows.write_missing(u32::MAX, writer.get_mut())?,
                _ => {}
            },
            _ => {}
        }
        writer.write_event(event)?;
    }
}

/// A range that is formatted as a table takes the new columns in, if it ends where they start.
fn copy_table(
    reader: &mut Reader<impl BufRead>,
    writer: &mut Writer<impl Write>,
    area: &Area<'_>,
) -> Result<()> {
    let (mut buffer, mut x, mut is_ours, mut last_id) = (Vec::new(), String::new(), false, 0_u32);
    loop {
        buffer.clear();
        let mut event = reader.read_event_into(&mut buffer)?;
        match &mut event {
            Event::Eof => return Ok(()),
            Event::Start(element) => match element.local_name().into_inner() {
                // A query's table has its columns listed in yet another part.
                "table" if attributes(element)?.get("tableType").is_none_or(|kind| kind == "worksheet") => {
                    let adjoins = |top, right| top == area.rows.start && right + 1 == area.columns.start;
                    if let Some(wider) = widened(element, area, adjoins)? {
                        x = prefix(element);
                        is_ours = true;
                        *element = wider;
                    }
                }
                "autoFilter" if is_ours => {
                    *element = widened(element, area, |_, _| true)?.context("a table has no range")?
                }
                "tableColumns" if is_ours => {
                    let count = number(element, "count")?
                        .map(|count| (count as usize + area.names.len()).to_string());
                    *element = with(element, &[("count", count)])?;
                }
                "tableColumn" => last_id = last_id.max(number(element, "id")?.unwrap_or(0)),
                _ => {}
            },
            Event::End(element) if is_ours && element.local_name().into_inner() == "tableColumns" => {
                for (id, name) in (u64::from(last_id) + 1..).zip(&area.names) {
                    write!(writer.get_mut(), r#"<{x}tableColumn id="{id}" name="{}"/>"#, escaped(name))?;
                }
            }
            _ => {}
        }
        writer.write_event(event)?;
    }
}

/// The element with a `ref` that reaches over the new columns, if `applies` to its top row and its last column.
fn widened(
    element: &BytesStart<'_>,
    area: &Area<'_>,
    applies: impl Fn(u32, u32) -> bool,
) -> Result<Option<BytesStart<'static>>> {
    let range = attributes(element)?.remove("ref").unwrap_or_default();
    let (first, last) = range.split_once(':').unwrap_or((&range, &range));
    let (Some((top, _)), Some((bottom, right))) = (position(first), position(last)) else { return Ok(None) };
    let wider = format!("{first}:{}", address((bottom - 1, right.max(area.columns.end - 1))));
    applies(top, right).then(|| with(element, &[("ref", Some(wider))])).transpose()
}

/// The element with these attributes set, or removed.
fn with(element: &BytesStart<'_>, changes: &[(&str, Option<String>)]) -> Result<BytesStart<'static>> {
    let mut changed = BytesStart::new(element.name().into_inner().to_owned());
    changed.extend_attributes(changes.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))));
    for attribute in element.attributes() {
        let attribute = attribute?;
        if changes.iter().all(|(name, _)| *name != attribute.key.into_inner()) {
            changed.push_attribute(attribute);
        }
    }
    Ok(changed)
}

fn number(element: &BytesStart<'_>, name: &str) -> Result<Option<u32>> {
    Ok(element.try_get_attribute(name)?.and_then(|attribute| attribute.value.parse().ok()))
}

fn prefix(element: &BytesStart<'_>) -> String {
    element.name().prefix().map(|prefix| format!("{}:", prefix.into_inner())).unwrap_or_default()
}

/// The row and the column of `B7`.
fn position(address: &str) -> Option<(u32, u32)> {
    let (letters, digits) =
        address.split_at(address.find(|c: char| !c.is_ascii_alphabetic()).filter(|at| (1..=3).contains(at))?);
    let column = letters
        .bytes()
        .fold(0, |column, letter| column * 26 + u32::from(letter.to_ascii_uppercase() - b'A') + 1);
    Some((digits.parse().ok().filter(|&row| row > 0)?, column - 1))
}

/// A workbook spells the characters that XML cannot hold as `_x001B_`.
fn escaped(text: &str) -> String {
    let mut xml = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let looks_escaped = || matches!(text.as_bytes().get(at + 1..at + 7), Some([b'x', code @ .., b'_']) if code.iter().all(u8::is_ascii_hexdigit));
        match c {
            '&' | '<' | '>' | '"' | '\r' => xml += &format!("&#{};", u32::from(c)),
            '\t' | '\n' => xml.push(c),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => xml += &format!("_x{:04X}_", u32::from(c)),
            '_' if looks_escaped() => xml += "_x005F_",
            c => xml.push(c),
        }
    }
    xml
}
