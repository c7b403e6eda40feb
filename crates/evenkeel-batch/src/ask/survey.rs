//! The first reading of a table, which finds everything that is wrong with it before the store is touched.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use evenkeel_queue::store::{Key, Line};
use evenkeel_tables::text::MAX_LINE_BYTES;
use evenkeel_tables::warning::Occurrences;
use evenkeel_tables::{Column, Format, Layout, Table};

use super::{JobOptions, Query};

pub struct Survey {
    pub layout: Layout,
    pub selection: Selection,
    /// The first request with its cells cut short, which is routed as they all are.
    pub first: Line,
    /// The mean size of a request.
    pub request_bytes: u64,
}

/// Which of the rows that have something to ask are asked.
#[derive(Clone, Copy)]
pub enum Selection {
    First(i64),
    /// Those whose hash is at most this. So a sample is the same for any prompt and any order of the rows, and a larger
    /// one includes it.
    Sample(Key),
}

impl Selection {
    /// `index` counts the rows above that have something to ask.
    pub fn has(self, index: i64, cells: &[Cow<'_, str>]) -> bool {
        match self {
            Self::First(count) => index < count,
            Self::Sample(highest) => sample_hash(cells) <= highest,
        }
    }
}

fn sample_hash(cells: &[Cow<'_, str>]) -> Key {
    let distinct: BTreeSet<_> = cells.iter().map(|cell| cell.as_bytes()).collect();
    Key::of(distinct)
}

pub fn survey(
    table: &Table,
    query: &dyn Query,
    options: &JobOptions,
    format: Format,
    new: Vec<Column>,
) -> Result<Survey> {
    let (mut first, mut lowest, mut blank) = (None, BTreeSet::new(), Occurrences::default());
    let (mut rows, mut bytes, mut gaps) = (0, 0, Occurrences::default());
    let mut layout = Layout::plan(table, format, new, |row| {
        let Some(cells) = table.wanted_cells(row)? else {
            blank.add(1, || table.place(row.number));
            return Ok(());
        };
        gaps.add(cells.iter().any(|cell| cell.trim().is_empty()).into(), || table.place(row.number));
        let size: usize = cells.iter().map(|cell| cell.len()).sum();
        ensure!(size <= MAX_LINE_BYTES, "the request for this row is longer than 64 MiB. Shorten its cells");
        (rows, bytes) = (rows + 1, bytes + size as u64);
        if first.is_none() {
            // It is kept to the end, and a cell can be a whole document.
            let short: Vec<Cow<'_, str>> =
                cells.iter().map(|cell| cell.chars().take(1000).collect()).collect();
            let size: usize = short.iter().map(|cell| cell.len()).sum();
            first = query.line(&short, true).1.map(|line| (line.body.len().saturating_sub(size), line));
        }
        if let Some(count) = options.sample
            && lowest.insert(sample_hash(&cells))
            && lowest.len() > count as usize
        {
            lowest.pop_last();
        }
        Ok(())
    })?;
    let inputs: BTreeSet<_> = query.inputs().into_iter().map(|name| format!("{name:?}")).collect();
    let inputs = Vec::from_iter(inputs).join(" or ");
    let (overhead, first) = first
        .ok_or_else(|| anyhow!("no row of {} has anything in {inputs}", options.table.table.display()))?;
    layout.warnings.extend(
        blank.warning("row", |rows| format!("nothing is asked for {rows} with nothing in {inputs}.")),
    );
    layout
        .warnings
        .extend(gaps.warning("row", |rows| format!("an empty cell goes into the prompt of {rows}.")));
    let selection = lowest
        .last()
        .map_or(Selection::First(options.limit.unwrap_or(i64::MAX)), |&highest| Selection::Sample(highest));
    Ok(Survey {
        layout,
        selection,
        first: query.request(&[&first]).map_err(|dead_letter| anyhow!("{}", dead_letter.message))?,
        request_bytes: overhead as u64 + bytes / rows,
    })
}
