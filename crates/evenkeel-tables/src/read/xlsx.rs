//! Reads one worksheet of an Excel workbook.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use calamine::{DataRef, Dimensions, Reader, SheetType, SheetVisible, Xlsx, XlsxFormulaMetadata};

use super::Each;
use super::xlsx_cell::cell;
use crate::text::Source;
use crate::warning::Occurrences;
use crate::{Cell, MAX_COLUMNS, Row, header};

const MAX_UNPACKED: u64 = 1 << 30;
const MAX_ROWS: u32 = 1 << 20;
/// Empty ones included, so that one stray cell in a far corner cannot make a huge table.
const MAX_CELLS: u64 = 200_000_000;

type Workbook = Xlsx<BufReader<File>>;

#[derive(Default)]
pub struct Sheet {
    pub name: String,
    /// The header's row, counted from 1.
    pub header: u64,
    /// The first column, counted from 0, that has nothing in it from the header down.
    pub free_column: usize,
    /// The right edge of the cells that have values.
    width: usize,
    /// By column, and then by first row: the last row of a link, and its address.
    links: BTreeMap<usize, BTreeMap<u32, (u32, String)>>,
    /// The empty columns to the left of the table.
    margin: usize,
    /// Cells below the header that span several rows, the last first.
    merges: Vec<Dimensions>,
    /// Of what only a workbook can hold.
    pub losses: Vec<String>,
    warnings: Vec<String>,
}

impl Sheet {
    /// The worksheet named `chosen`, or else the only one whose header has all the `columns`.
    pub fn find(source: &Source, chosen: Option<&str>, columns: &[&str]) -> Result<(Self, Vec<String>)> {
        check_size(source)?;
        let (mut workbook, path) = (open(source)?, source.path.display());
        let all: Vec<_> = workbook
            .sheets_metadata()
            .iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet)
            .cloned()
            .collect();
        let is_candidate = |sheet: &&calamine::Sheet| match chosen {
            Some(name) => sheet.name.to_lowercase() == name.to_lowercase(),
            None => sheet.visible == SheetVisible::Visible,
        };
        let (mut found, mut tops) = (Vec::new(), Vec::new());
        for sheet in all.iter().filter(is_candidate) {
            let (mut numbers, mut top) = (Vec::new(), Vec::new());
            for_each_row(source, &mut workbook, &sheet.name, |row| {
                numbers.push(row.number);
                top.push(row.cells.iter().map(|cell| cell.text().into_owned()).collect::<Vec<_>>());
                Ok(top.len() < header::SEARCH_ROWS)
            })?;
            let header = header::find(&top, columns);
            found.extend(header.map(|at| (sheet.name.clone(), numbers[..=at].to_vec(), top[..=at].to_vec())));
            tops.extend(top);
        }
        let every_sheet = list(all.iter().map(|sheet| &sheet.name));
        ensure!(
            all.iter().any(|sheet| is_candidate(&sheet)),
            "{path} has no such worksheet. Give --sheet one of these: {every_sheet}"
        );
        ensure!(
            found.len() < 2,
            "{path} has several worksheets with these columns. Give --sheet one of these: {}",
            list(found.iter().map(|(name, ..)| name))
        );
        let Some((name, mut numbers, mut top)) = found.pop() else {
            let likeliest = tops
                .iter()
                .rev()
                .max_by_key(|names| (header::known(names, columns), header::filled(names) > 1));
            bail!(likeliest.map_or_else(
                || anyhow!("{path} is empty"),
                |names| header::missing(&source.path, names, columns)
            ));
        };
        let (header, mut names) = numbers.pop().zip(top.pop()).unwrap_or_default();
        header::check_is_not_data(&source.path, &top, &names, columns)?;
        let mut sheet = Self { name, header, ..Self::default() };
        if all.len() > 1 {
            sheet.losses.push(format!(
                "warning: only the worksheet {:?} is read, and only it is in the output. Output in .xlsx keeps them all.",
                sheet.name
            ));
        }
        let mut above = Occurrences::default();
        numbers.iter().for_each(|number| above.add(1, || format!("row {number}")));
        sheet.losses.extend(above.warning("row", |rows| format!("left out {rows} above the header.")));
        let wanted: Vec<_> = columns.iter().filter_map(|name| header::position(&names, name)).collect();
        sheet.survey(source, &mut workbook, &wanted)?;
        names.resize(sheet.width, String::new());
        // A link is often the only place where its address is.
        let link_names: Vec<_> =
            sheet.links.keys().map(|&column| format!("{}_link", names[column].trim())).collect();
        names.extend(link_names);
        names.drain(..sheet.margin.min(names.len()));
        Ok((sheet, names))
    }

    /// Looks at every cell from the header down, for formulas, links and the table's edges.
    fn survey(&mut self, source: &Source, workbook: &mut Workbook, wanted: &[usize]) -> Result<()> {
        let (path, mut unsaved) = (source.path.display(), Occurrences::default());
        let (mut formulas, mut left, mut right, mut bottom) = (Occurrences::default(), u32::MAX, 0, 0);
        let mut cells =
            workbook.worksheet_cells_reader(&self.name).map_err(|error| damaged(source, error))?;
        while let Some(cell) =
            cells.next_cell_with_formula_metadata().map_err(|error| damaged(source, error))?
        {
            let ((row, column), is_empty) = (cell.pos, matches!(cell.value, DataRef::Empty));
            if u64::from(row) + 1 < self.header {
                continue;
            }
            let lacks_result = cell.formula.is_some() && is_empty;
            unsaved.add(lacks_result.into(), || address(cell.pos));
            ensure!(
                !lacks_result || !wanted.contains(&(column as usize)),
                "{path}, cell {}: its formula has no saved result. Open the file in a spreadsheet and save it, which \
                 works the formulas out",
                address(cell.pos)
            );
            formulas.add((cell.formula.is_some() && !is_empty).into(), || address(cell.pos));
            if let Some(XlsxFormulaMetadata::Normal { formula }) = &cell.formula
                && let Some((address, rest)) =
                    formula.strip_prefix("HYPERLINK(\"").and_then(|rest| rest.split_once('"'))
                && rest.starts_with([',', ')'])
            {
                self.links.entry(column as usize).or_default().insert(row, (row, address.to_owned()));
            }
            if !is_empty {
                (left, right, bottom) =
                    (left.min(column), right.max(column.saturating_add(1)), bottom.max(row));
            }
        }
        drop(cells);
        ensure!(
            u64::from(right) * u64::from(bottom) <= MAX_CELLS && right as usize <= MAX_COLUMNS,
            "{path} reaches to {}, which makes more than {MAX_CELLS} cells or {MAX_COLUMNS} columns. Delete any stray \
             cells, or split the table",
            address((bottom, right.saturating_sub(1)))
        );
        self.margin = left.min(right) as usize;
        self.width = right as usize;

        for link in workbook.hyperlinks_by_sheet_name(&self.name).map_err(|error| damaged(source, error))? {
            let (Dimensions { start, end }, Some(mut address)) = (link.range, link.target) else { continue };
            address.extend(link.location.map(|place| format!("#{place}")));
            if u64::from(end.0) >= self.header {
                self.links.entry(start.1 as usize).or_default().insert(start.0, (end.0, address));
            }
        }
        self.links.retain(|column, _| *column < self.width);

        self.merges =
            workbook.merge_cells_by_sheet_name(&self.name).map_err(|error| damaged(source, error))?;
        let in_table = self
            .merges
            .iter()
            .filter(|merge| u64::from(merge.end.0) + 1 >= self.header && merge.start.0 <= bottom);
        self.free_column = in_table.map(|merge| merge.end.1 as usize + 1).fold(self.width, usize::max);
        self.merges.retain(|merge| u64::from(merge.start.0) >= self.header && merge.end.0 > merge.start.0);
        self.merges.sort_by_key(|merge| std::cmp::Reverse(merge.start));
        let mut merged = Occurrences::default();
        self.merges.iter().rev().for_each(|merge| merged.add(1, || address(merge.start)));
        self.losses.extend(formulas.warning("formula", |cells| {
            format!("the saved results of {cells} are used, and the output has those in their place. Output in .xlsx keeps the formulas.")
        }));
        self.losses.extend(unsaved.warning("formula", |cells| {
            format!("no result was saved for {cells}, so the output has an empty cell there. Output in .xlsx keeps the formulas.")
        }));
        self.warnings.extend(merged.warning("merged cell", |cells| {
            format!("the value of {cells} is repeated in each row that it spans.")
        }));
        Ok(())
    }

    pub fn for_each(&self, source: &Source, each: Each<'_>) -> Result<Vec<String>> {
        let (mut merges, mut last) = (self.merges.clone(), self.header);
        // By column: the last row that a merged cell spans, its value and its format.
        let mut spanning = BTreeMap::<usize, (u64, Cell, Option<Arc<str>>)>::new();
        let mut emit = |mut row: Row| {
            row.cells.resize(self.width, Cell::Empty);
            spanning.retain(|_, (end, ..)| *end >= row.number);
            for (&column, (_, value, format)) in &spanning {
                row.cells[column] = value.clone();
                row.formats.extend(format.clone().map(|format| (column, format)));
            }
            while let Some(merge) = merges.pop_if(|merge| u64::from(merge.start.0) < row.number) {
                let column = merge.start.1 as usize;
                if let Some(cell) = row.cells.get(column) {
                    spanning.insert(
                        column,
                        (u64::from(merge.end.0) + 1, cell.clone(), row.formats.get(&column).cloned()),
                    );
                }
            }
            let index = row.number as u32 - 1;
            for links in self.links.values() {
                let link = links.range(..=index).next_back().filter(|(_, (last, _))| *last >= index);
                row.cells.push(link.map_or(Cell::Empty, |(_, (_, address))| Cell::Text(address.clone())));
            }
            row.cells.drain(..self.margin);
            let formats =
                row.formats.into_iter().map(|(column, code)| (column.saturating_sub(self.margin), code));
            each(Row { formats: formats.collect(), ..row })
        };
        for_each_row(source, &mut open(source)?, &self.name, |row| {
            if row.number > self.header {
                (last + 1..row.number).try_for_each(|number| emit(Row { number, ..Row::default() }))?;
                last = row.number;
                emit(row)?;
            }
            Ok(true)
        })?;
        Ok(self.warnings.clone())
    }
}

/// Hands over each row that has a value, until `each` says to stop.
fn for_each_row(
    source: &Source,
    workbook: &mut Workbook,
    sheet: &str,
    mut each: impl FnMut(Row) -> Result<bool>,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|error| damaged(source, error))?;
    let codes =
        cells.styles().iter().map(|style| style.number_format.as_ref().map(|format| &*format.format_code));
    let formats: Vec<Option<Arc<str>>> =
        codes.map(|code| code.filter(|code| !["", "General"].contains(code)).map(Arc::from)).collect();
    let mut row = Row::default();
    while let Some((found, style)) =
        cells.next_cell_with_style_id().map_err(|error| damaged(source, error))?
    {
        let format = formats.get(style).and_then(Option::as_ref);
        let (value, (index, column)) =
            (cell(found.get_value(), format.map(|code| &**code)), found.get_position());
        if value == Cell::Empty {
            continue;
        }
        let (number, column) = (u64::from(index) + 1, column as usize);
        if index >= MAX_ROWS || column >= MAX_COLUMNS || number < row.number {
            return Err(damaged(source, "a cell is out of order, or outside the worksheet"));
        }
        if number > row.number {
            let full = std::mem::replace(&mut row, Row { number, ..Row::default() });
            if full.number > 0 && !each(full)? {
                return Ok(());
            }
        }
        row.cells.resize(row.cells.len().max(column + 1), Cell::Empty);
        row.cells[column] = value;
        row.formats.extend(format.map(|format| (column, format.clone())));
    }
    if row.number > 0 {
        each(row)?;
    }
    Ok(())
}

fn open(source: &Source) -> Result<Workbook> {
    Xlsx::new(BufReader::new(source.bytes()?)).map_err(|error| damaged(source, error))
}

/// A zip file states the size of each part, and can lie about it.
fn check_size(source: &Source) -> Result<()> {
    let path = source.path.display();
    let mut archive = zip::ZipArchive::new(BufReader::new(source.bytes()?)).map_err(|_| {
        anyhow!("{path} is not an .xlsx workbook, or is cut short or has a password. Save it again as a plain Excel workbook")
    })?;
    let mut sizes = Vec::new();
    for index in 0..archive.len() {
        sizes.push(archive.by_index_raw(index).map_err(|error| damaged(source, error))?.size());
    }
    ensure!(
        sizes.iter().fold(0_u64, |sum, size| sum.saturating_add(*size)) <= MAX_UNPACKED,
        "{path} unpacks to more than 1 GiB, which is the limit for a workbook. Save the table as CSV or Parquet"
    );
    for (index, size) in sizes.into_iter().enumerate() {
        let part = archive.by_index(index).map_err(|error| damaged(source, error))?;
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(|error| damaged(source, error))? > size
        {
            return Err(damaged(source, "it unpacks to more than the size that it states"));
        }
    }
    Ok(())
}

fn damaged(source: &Source, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {cause}", crate::damaged(&source.path))
}

/// `B7`.
pub fn address((row, column): (u32, u32)) -> String {
    let column = column.min(MAX_COLUMNS as u32 - 1) as u16;
    format!("{}{}", rust_xlsxwriter::utility::column_number_to_name(column), u64::from(row) + 1)
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.take(50).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
