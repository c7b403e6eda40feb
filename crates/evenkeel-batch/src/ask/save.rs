//! Writes the table with its answers, and never over a file that holds anyone else's work.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

use super::load::Slot;
use super::{Query, Stored};
use crate::output::{WholeFile, is_vacant, set_aside};
use crate::store::{JobId, Outcome, Store};
use crate::table::{Cell, Layout, Table};

const ROWS_AT_ONCE: usize = 256;

/// Of rows.
#[derive(Default)]
pub struct Saved {
    pub answered: i64,
    /// By kind: how many, and the first one's message.
    pub failed: BTreeMap<String, (i64, String)>,
    pub left_out: i64,
    /// Selected, and still without a result.
    pub waiting: i64,
    pub warnings: Vec<String>,
}

pub struct Output {
    pub table: Arc<Table>,
    pub layout: Layout,
    pub query: Arc<dyn Query>,
}

/// Whether there is nothing at `path`, or exactly a table that was written from this store.
async fn is_replaceable(path: &Path, store: Option<&Store>) -> Result<bool> {
    match store {
        _ if is_vacant(path) => Ok(true),
        Some(store) => store.knows_output(&digest(path)?).await.map_err(|error| store.blame(error)),
        None => Ok(false),
    }
}

pub async fn ensure_replaceable(path: &Path, store: Option<&Store>) -> Result<()> {
    ensure!(
        is_replaceable(path, store).await?,
        "{} is already there, and is not a file that this command wrote (or it has been edited since). Move that file \
         away, and run the command again",
        path.display()
    );
    Ok(())
}

fn digest(path: &Path) -> Result<String> {
    let hash = File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    Ok(hash.with_context(|| format!("cannot read {}", path.display()))?.to_string())
}

/// The table is written on a thread of its own while the store is read.
pub async fn save(
    store: &Store,
    job: JobId,
    output: Output,
    row_map: File,
    (path, is_demo): (&Path, bool),
) -> Result<Saved> {
    let (sender, mut groups) = mpsc::channel::<Vec<Option<Outcome>>>(1);
    let (mut file, name, rows) = (WholeFile::create(path)?, path.to_owned(), output.layout.rows);
    let writing = tokio::task::spawn_blocking(move || {
        let (mut group, width) = (Vec::new().into_iter(), output.query.columns().len());
        let mut new_cells = || {
            if group.len() == 0 {
                group = groups.blocking_recv().context("the answers stopped coming")?.into_iter();
            }
            let (mut cells, error) = match group.next().flatten() {
                Some(outcome) if outcome.is_answer() => {
                    (output.query.cells(Stored::read(&outcome.body)?.answer)?, None)
                }
                failure => (
                    vec![Cell::Empty; width],
                    failure.map(|outcome| format!("{}: {}", outcome.kind, outcome.message)),
                ),
            };
            cells.push(error.map_or(Cell::Empty, Cell::Text));
            Ok(cells)
        };
        output.layout.write(&output.table, &name, &mut file, &mut new_cells).map(|warnings| (file, warnings))
    });
    let mut saved = feed(store, job, row_map, rows, sender).await?;
    let (mut file, warnings) =
        writing.await?.with_context(|| format!("{} was not written", path.display()))?;
    saved.warnings = warnings;

    let (draft, place) = file.draft_and_place()?;
    let new = digest(draft)?;
    store.note_output(&new).await.map_err(|error| store.blame(error))?;
    let lacks_real_answers = is_demo || saved.answered == 0;
    let reason = if !is_replaceable(place, Some(store)).await? {
        Some("was changed while the job ran")
    } else if lacks_real_answers && !is_vacant(place) && digest(place)? != new {
        Some("is replaced by a table with no real answers")
    } else {
        None
    };
    if let Some(reason) = reason {
        let (path, aside) = (path.display(), set_aside(place)?);
        saved
            .warnings
            .push(format!("warning: {path} {reason}, so that file is kept as {}.", aside.display()));
    }
    file.finish()?;
    Ok(saved)
}

/// Sends each row's result to the writer, until that has all of them or has failed.
async fn feed(
    store: &Store,
    job: JobId,
    mut row_map: File,
    rows: i64,
    writer: mpsc::Sender<Vec<Option<Outcome>>>,
) -> Result<Saved> {
    row_map.rewind()?;
    let (mut row_map, mut saved) = (BufReader::new(row_map), Saved::default());
    for first in (0..rows).step_by(ROWS_AT_ONCE) {
        let mut slots = vec![[0; 8]; ROWS_AT_ONCE.min((rows - first) as usize)];
        row_map.read_exact(slots.as_flattened_mut())?;
        let slots: Vec<_> = slots.into_iter().map(Slot::from_bytes).collect();
        let line = |slot: &Slot| if let Slot::Line { number, .. } = slot { Some(*number) } else { None };
        let results =
            store.results_of(job, slots.iter().filter_map(line)).await.map_err(|error| store.blame(error))?;
        let mut group = Vec::with_capacity(slots.len());
        for slot in slots {
            let outcome = line(&slot).and_then(|line| results.get(&line));
            match (outcome, slot) {
                (Some(outcome), _) if outcome.is_answer() => saved.answered += 1,
                (Some(outcome), _) => {
                    saved
                        .failed
                        .entry(outcome.kind.clone())
                        .or_insert_with(|| (0, outcome.message.clone()))
                        .0 += 1
                }
                (None, Slot::Blank) => {}
                (None, Slot::Line { is_selected: true, .. }) => saved.waiting += 1,
                (None, _) => saved.left_out += 1,
            }
            group.push(outcome.cloned());
        }
        if writer.send(group).await.is_err() {
            break;
        }
    }
    Ok(saved)
}
