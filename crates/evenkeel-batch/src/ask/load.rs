//! Gives each row of a table its line in the store, and queues those that have to be asked.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_queue::store::{Line, Revision, Standing, Store, Wanted};
use evenkeel_tables::Table;
use tokio::sync::{mpsc, oneshot};

use super::Query;
use super::survey::Selection;
use crate::forecast::Forecast;

const ROWS_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 1 << 20;
/// While the store takes a group of this size, no more of the table is read.
const LARGE_GROUP: usize = 2 * BYTES_AT_ONCE;

/// Some rows' requests, and what is dropped once the store has them.
type Group = (Vec<Option<Wanted>>, oneshot::Sender<()>);

/// Where a row's result is. In the row map, which is a temporary file, each takes eight bytes.
#[derive(Clone, Copy)]
pub enum Slot {
    /// The row has nothing to ask.
    Blank,
    /// `--limit` or `--sample` left it out, and it was never asked.
    LeftOut,
    Line {
        number: i64,
        is_selected: bool,
    },
}

impl Slot {
    pub fn line(self) -> Option<i64> {
        if let Self::Line { number, .. } = self { Some(number) } else { None }
    }

    fn to_bytes(self) -> [u8; 8] {
        i64::to_le_bytes(match self {
            Self::Blank => -1,
            Self::LeftOut => -2,
            Self::Line { number, is_selected } => number << 1 | i64::from(is_selected),
        })
    }

    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        match i64::from_le_bytes(bytes) {
            -1 => Self::Blank,
            -2 => Self::LeftOut,
            packed => Self::Line { number: packed >> 1, is_selected: packed & 1 == 1 },
        }
    }
}

pub struct Loaded {
    pub row_map: File,
    /// A hash of the rows' requests, and of which are to be asked.
    pub digest: String,
    pub counts: Counts,
    pub other_sources: Vec<String>,
}

/// Of rows.
#[derive(Default)]
pub struct Counts {
    pub to_ask: i64,
    /// Those that share the request of a row that is to be asked.
    pub repeats: i64,
    pub answered: i64,
    pub dead: i64,
}

/// The table is read on a thread of its own while the store works. `forecast` is given each request that is to be asked.
pub async fn load(
    (store, revision): (&Store, &mut Revision<'_>),
    (table, query): (&Arc<Table>, &Arc<dyn Query>),
    selection: Selection,
    folder: &Path,
    mut forecast: Option<&mut Forecast<'_>>,
) -> Result<Loaded> {
    let (sender, mut groups) = mpsc::channel(2);
    let reading = tokio::task::spawn_blocking({
        let (table, query) = (table.clone(), query.clone());
        move || read(&table, &*query, selection, &sender)
    });
    let cannot_write = || format!("cannot write a temporary file in {}", folder.display());
    let mut row_map = BufWriter::new(tempfile::tempfile_in(folder).with_context(cannot_write)?);
    let (mut digest, mut counts, mut other_sources) =
        (blake3::Hasher::new(), Counts::default(), BTreeSet::new());
    while let Some((rows, _stored)) = groups.recv().await {
        // For each row: whether it has something to ask, whether it is selected, and its request for the forecast.
        let mut outlines = Vec::with_capacity(rows.len());
        for row in &rows {
            let line = row.as_ref().and_then(|row| row.line.as_ref());
            digest
                .update(&row.as_ref().map_or([0; 16], |row| row.key.bytes()))
                .update(&[line.is_some().into()]);
            outlines.push((row.is_some(), line.is_some(), line.filter(|_| forecast.is_some()).cloned()));
        }
        let placed = revision.place(rows.into_iter().flatten().collect()).await;
        let mut placed = placed.map_err(|error| store.blame(error))?.into_iter();
        for (has_request, is_selected, line) in outlines {
            let mut slot = Slot::Blank;
            if has_request && let Some(placed) = placed.next() {
                slot = placed.line.map_or(Slot::LeftOut, |number| Slot::Line { number, is_selected });
                counts.to_ask += i64::from(placed.is_to_ask);
                counts.repeats +=
                    i64::from(is_selected && placed.standing == Standing::Queued && !placed.is_to_ask);
                counts.answered += i64::from(placed.standing == Standing::Answered);
                counts.dead += i64::from(placed.standing == Standing::Dead);
                other_sources.extend(placed.other_source);
                if let (true, Some(forecast), Some(line)) = (placed.is_to_ask, &mut forecast, line) {
                    forecast.add_part(&query.request(&[&line]), line.body.len())?;
                }
            }
            row_map.write_all(&slot.to_bytes()).with_context(cannot_write)?;
        }
    }
    reading.await??;
    let row_map =
        row_map.into_inner().map_err(std::io::IntoInnerError::into_error).with_context(cannot_write)?;
    let digest = digest.update(&query.token_limit().to_le_bytes()).finalize().to_string();
    Ok(Loaded { row_map, digest, counts, other_sources: other_sources.into_iter().collect() })
}

fn read(table: &Table, query: &dyn Query, selection: Selection, groups: &mpsc::Sender<Group>) -> Result<()> {
    let (mut group, mut bytes, mut index) = (Vec::new(), 0, 0);
    let send = |group, bytes| {
        let (stored, storing) = oneshot::channel();
        groups.blocking_send((group, stored)).ok().context("the store has stopped taking rows")?;
        if bytes >= LARGE_GROUP {
            let _ = storing.blocking_recv();
        }
        Ok(())
    };
    table.for_each_wanted(|row| {
        group.push(table.wanted_cells(&row)?.map(|cells| {
            let (key, line) = query.line(&cells, selection.has(index, &cells));
            index += 1;
            bytes += line.as_ref().map_or(0, |line| line.body.len());
            Wanted { key, line: line.map(|line| Line { custom_id: table.place(row.number), ..line }) }
        }));
        if group.len() == ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
            drop(row);
            send(std::mem::take(&mut group), std::mem::take(&mut bytes))?;
        }
        Ok(())
    })?;
    send(group, bytes)
}
