//! Writes the table with its answers, and never over a file that holds anyone else's work.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use evenkeel_queue::store::{JobId, Outcome, Store};
use evenkeel_tables::WholeFile;
use evenkeel_tables::{Cell, Layout, Table};
use tokio::sync::mpsc;

use super::load::Slot;
use super::{Query, Stored};
use crate::output::{is_vacant, set_aside};

const ROWS_AT_ONCE: usize = 256;
/// The kind of failure of a row whose answer the output's format cannot hold.
pub const TOO_LONG: &str = "too_long";

/// Of rows.
#[derive(Default)]
pub struct Saved {
    pub answered: i64,
    /// By kind: how many, and the first one's message.
    pub failed: BTreeMap<String, (i64, String)>,
    /// How many each fallback answered.
    pub fallbacks: BTreeMap<String, i64>,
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
    mut output: Output,
    mut row_map: File,
    (path, is_demo): (&Path, bool),
) -> Result<Saved> {
    let rows = output.layout.rows;
    let has_fallbacks = has_fallbacks(store, job, &mut row_map, rows).await?;
    if has_fallbacks {
        output.layout.insert_before_last("answered_by");
    }
    let (sender, mut groups) = mpsc::channel::<Vec<(Slot, Option<Outcome>)>>(1);
    let (mut file, name) = (WholeFile::create(path)?, path.to_owned());
    let writing = tokio::task::spawn_blocking(move || {
        let mut group = Vec::new().into_iter();
        let mut filler = Filler {
            output: &output,
            width: output.query.columns().len(),
            has_fallbacks,
            dimensions: None,
            saved: Saved::default(),
        };
        let mut new_cells = || loop {
            match group.next() {
                Some((slot, outcome)) => return filler.cells(slot, outcome),
                None => group = groups.blocking_recv().context("the answers stopped coming")?.into_iter(),
            }
        };
        let warnings = output.layout.write(&output.table, &name, &mut file, &mut new_cells)?;
        anyhow::Ok((file, Saved { warnings, ..filler.saved }))
    });
    feed(store, job, row_map, rows, sender).await?;
    let (mut file, mut saved) =
        writing.await?.with_context(|| format!("{} was not written", path.display()))?;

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

/// Makes each row's new cells, and counts the rows.
struct Filler<'a> {
    output: &'a Output,
    /// The columns that an answer fills.
    width: usize,
    has_fallbacks: bool,
    /// The length of the vectors so far.
    dimensions: Option<usize>,
    saved: Saved,
}

impl Filler<'_> {
    fn cells(&mut self, slot: Slot, outcome: Option<Outcome>) -> Result<Vec<Cell>> {
        let Some(outcome) = outcome else {
            match slot {
                Slot::Blank => {}
                Slot::Line { is_selected: true, .. } => self.saved.waiting += 1,
                _ => self.saved.left_out += 1,
            }
            return Ok(self.unanswered(Cell::Empty));
        };
        if !outcome.is_answer() {
            return Ok(self.failed(&outcome.kind, outcome.message));
        }
        let mut cells = self.output.query.cells(Stored::read(&outcome.body)?.answer)?;
        if !self.output.layout.holds(&cells) {
            let message = "the answer is too long for a worksheet's cell. It is saved: to get it, run the command with \
                           another ending on --output";
            return Ok(self.failed(TOO_LONG, message.into()));
        }
        if self.output.query.has_long_answers() {
            let length = cells[0].text().split(',').count();
            ensure!(
                *self.dimensions.get_or_insert(length) == length,
                "the vectors differ in length, so the server has changed the model behind this name. To embed every \
                 row again, give --job a new name"
            );
        }
        self.saved.answered += 1;
        if outcome.origin.is_fallback() {
            *self.saved.fallbacks.entry(outcome.origin.answered_by.clone()).or_default() += 1;
        }
        cells.extend(self.has_fallbacks.then_some(Cell::Text(outcome.origin.answered_by)));
        cells.push(Cell::Empty);
        Ok(cells)
    }

    fn failed(&mut self, kind: &str, message: String) -> Vec<Cell> {
        let error = Cell::Text(format!("{kind}: {message}"));
        self.saved.failed.entry(kind.to_owned()).or_insert((0, message)).0 += 1;
        self.unanswered(error)
    }

    fn unanswered(&self, error: Cell) -> Vec<Cell> {
        let mut cells = vec![Cell::Empty; self.width + usize::from(self.has_fallbacks)];
        cells.push(error);
        cells
    }
}

/// The table's slots, a few rows at a time.
fn slots(row_map: &mut File, rows: i64) -> Result<impl Iterator<Item = Result<Vec<Slot>>>> {
    row_map.rewind()?;
    let mut row_map = BufReader::new(row_map);
    Ok((0..rows).step_by(ROWS_AT_ONCE).map(move |first| {
        let mut slots = vec![[0; 8]; ROWS_AT_ONCE.min((rows - first) as usize)];
        row_map.read_exact(slots.as_flattened_mut())?;
        Ok(slots.into_iter().map(Slot::from_bytes).collect())
    }))
}

async fn has_fallbacks(store: &Store, job: JobId, row_map: &mut File, rows: i64) -> Result<bool> {
    let lines = store.fallback_lines(job).await.map_err(|error| store.blame(error))?;
    for slots in slots(row_map, rows)? {
        if slots?.into_iter().filter_map(Slot::line).any(|line| lines.contains(line)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sends each row's result to the writer, until that has all of them or has failed.
async fn feed(
    store: &Store,
    job: JobId,
    mut row_map: File,
    rows: i64,
    writer: mpsc::Sender<Vec<(Slot, Option<Outcome>)>>,
) -> Result<()> {
    for slots in slots(&mut row_map, rows)? {
        let slots = slots?;
        let lines = slots.iter().filter_map(|slot| slot.line());
        let results = store.results_of(job, lines).await.map_err(|error| store.blame(error))?;
        let with_result = |slot: Slot| (slot, slot.line().and_then(|line| results.get(&line)).cloned());
        if writer.send(slots.into_iter().map(with_result).collect()).await.is_err() {
            break;
        }
    }
    Ok(())
}
