//! The first reading of a table, which finds everything that is wrong with it before the store is touched.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use evenkeel_display::harmless;
use evenkeel_queue::store::Key;
use evenkeel_tables::text::MAX_LINE_BYTES;
use evenkeel_tables::warning::Occurrences;
use evenkeel_tables::{Additions, Cell, InputCells, Layout, Row, Table, media};

use super::{JobOptions, Query};

pub struct Survey {
    pub layout: Layout,
    pub selection: Selection,
    /// The mean size of the text that a row sends.
    pub row_bytes: u64,
}

/// Which of the rows that have something to ask are asked. They are counted from 0.
pub enum Selection {
    First(i64),
    Sample(BTreeSet<i64>),
}

impl Selection {
    pub fn has(&self, index: i64) -> bool {
        match self {
            Self::First(count) => index < *count,
            Self::Sample(picked) => picked.contains(&index),
        }
    }
}

/// A sample is the rows for which this is lowest. So it is the same for any prompt and any order of the rows, and a
/// larger one includes it.
fn sample_hash(row: &Row) -> Key {
    let cells: BTreeSet<_> = row.cells.iter().filter(|cell| !cell.is_blank()).map(Cell::text).collect();
    Key::of(cells.iter().map(|text| text.as_bytes()))
}

pub fn survey(
    table: &Table,
    query: &dyn Query,
    options: &JobOptions,
    additions: Additions,
) -> Result<Survey> {
    let [mut blank, mut gaps, mut problems] = <[Occurrences; 3]>::default();
    let (mut rows, mut bytes) = (0, 0);
    let (mut lowest, mut first_problem, mut named_files) = (BTreeMap::<Key, Vec<i64>>::new(), None, None);
    let mut layout = Layout::plan(table, additions, |row| {
        let place = || table.place(row.number);
        let Some(cells) = table.input_cells(row)? else {
            blank.add(1, place);
            return Ok(());
        };
        gaps.add(cells.text.iter().any(|cell| cell.trim().is_empty()).into(), place);
        if let Some(problem) = query.problem(&cells) {
            problems.add(1, place);
            first_problem.get_or_insert(problem);
        }
        let size: usize = cells.text.iter().map(|cell| cell.len()).sum();
        ensure!(size <= MAX_LINE_BYTES, "the request for this row is longer than 64 MiB. Shorten its cells");
        if rows == 0 && !query.gives_vectors() {
            named_files = column_of_file_names(table, &cells);
        }
        if let Some(count) = options.sample {
            lowest.entry(sample_hash(row)).or_default().push(rows);
            if lowest.len() > count as usize {
                lowest.pop_last();
            }
        }
        rows += 1;
        bytes += size as u64;
        Ok(())
    })?;
    let inputs: BTreeSet<_> = table.input_names().map(|name| format!("{name:?}")).collect();
    let inputs = Vec::from_iter(inputs).join(" or ");
    ensure!(rows > 0, "no row of {} has anything in {inputs}", options.table.table.display());

    let first_problem = harmless(&first_problem.unwrap_or_default());
    let warnings = [
        blank.warning("row", |rows| format!("nothing is asked for {rows} with nothing in {inputs}.")),
        gaps.warning("row", |rows| format!("an empty cell goes into the prompt of {rows}.")),
        problems.warning("row", |rows| format!("{rows} cannot be sent: {first_problem}.")),
        named_files.map(|name| {
            format!("warning: the model gets only the names in {name:?}. To send those files, name that column with --attach.")
        }),
    ];
    layout.warnings.extend(warnings.into_iter().flatten());
    let selection = match options.sample {
        Some(_) => Selection::Sample(lowest.into_values().flatten().collect()),
        None => Selection::First(options.limit.unwrap_or(i64::MAX)),
    };
    Ok(Survey { layout, selection, row_bytes: bytes / rows.unsigned_abs() })
}

/// A column in the prompt that names images or PDFs, in a job that attaches nothing.
fn column_of_file_names<'a>(table: &'a Table, cells: &InputCells<'_>) -> Option<&'a str> {
    let mut columns = table.input_names().zip(&cells.text);
    let found = columns.find(|(_, cell)| cell.len() < 1000 && media::is_named_as_one(cell.trim()));
    found.filter(|_| cells.raw.is_empty()).map(|(name, _)| name)
}
