//! Hands each row's result to the sink, which writes on a thread of its own while the store is read.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use evenkeel_queue::store::{JobId, Outcome, Settled, Store};
use tokio::sync::mpsc;

use super::unchanged::Ingredients;
use super::{RowMap, Sink, Slot, overwrite};
use crate::report::Report;

const BYTES_AT_ONCE: usize = 8 << 20;

type Group = Vec<(Slot, Option<Settled>)>;

/// Of rows.
#[derive(Default)]
pub struct Tally {
    pub answered: i64,
    /// Those of them that were cut short.
    pub cut: i64,
    /// By kind: how many, and the first one's message.
    pub failed: BTreeMap<String, (i64, String)>,
    /// How many each fallback answered.
    pub fallbacks: BTreeMap<String, i64>,
    pub left_out: i64,
    /// Selected, and still without a result.
    pub waiting: i64,
    /// The output was already as it would have been written.
    pub is_unchanged: bool,
}

impl Tally {
    pub fn failures(&self) -> i64 {
        self.failed.values().map(|(rows, _)| rows).sum()
    }

    fn fail(&mut self, kind: &str, message: &str) {
        self.failed.entry(kind.to_owned()).or_insert_with(|| (0, message.to_owned())).0 += 1;
    }

    pub(super) fn count(&mut self, slot: Slot, outcome: Option<&Outcome>) {
        match (slot, outcome) {
            (_, Some(outcome)) => self.add(outcome),
            (Slot::Blank, _) => {}
            (Slot::Line { is_selected: true, .. }, _) => self.waiting += 1,
            _ => self.left_out += 1,
        }
    }

    fn add(&mut self, outcome: &Outcome) {
        if !outcome.is_answer() {
            return self.fail(&outcome.kind, &outcome.message);
        }
        self.answered += 1;
        self.cut += i64::from(outcome.flaw == "cut");
        if outcome.origin.is_fallback() {
            *self.fallbacks.entry(outcome.origin.answered_by.clone()).or_default() += 1;
        }
    }
}

/// The rows' results, in order.
pub struct Results {
    pub rows: usize,
    /// Whether a fallback answered any of them.
    pub has_fallbacks: bool,
    pub tally: Tally,
    group: std::vec::IntoIter<(Slot, Option<Settled>)>,
    groups: mpsc::Receiver<Group>,
}

impl Results {
    /// `None` for a row that has no result.
    pub fn next_row(&mut self) -> Result<Option<Settled>> {
        let (slot, settled) = loop {
            match self.group.next() {
                Some(row) => break row,
                None => {
                    self.group =
                        self.groups.blocking_recv().context("the answers stopped coming")?.into_iter()
                }
            }
        };
        self.tally.count(slot, settled.as_ref().map(|settled| &settled.outcome));
        Ok(settled)
    }

    /// Counts the last answer as a failure, because the output cannot hold it.
    pub fn reject(&mut self, kind: &str, message: &str) {
        self.tally.answered -= 1;
        self.tally.fail(kind, message);
    }
}

/// Gives the tally, and lines for people about what was written.
pub async fn save(
    store: &Store,
    report: &Report,
    mut row_map: RowMap,
    mut sink: Box<dyn Sink>,
    is_demo: bool,
) -> Result<(Tally, Vec<String>)> {
    let job = report.job.id;
    let mut ingredients = None;
    if let Some(digest) = sink.digest()? {
        let gathered = Ingredients::gather(digest, store, &report.job, &mut row_map).await?;
        let path = sink.paths()[0].to_owned();
        if gathered.are_in(&path, store).await? {
            let tally = Tally { is_unchanged: true, ..gathered.tally };
            let lines = sink.describe(&tally, report);
            return Ok((tally, lines));
        }
        ingredients = Some((gathered, path));
    }
    let (sender, groups) = mpsc::channel(1);
    let mut results = Results {
        rows: row_map.rows(),
        has_fallbacks: has_fallbacks(store, job, &mut row_map).await?,
        tally: Tally::default(),
        group: Vec::new().into_iter(),
        groups,
    };
    let writing = tokio::task::spawn_blocking(move || {
        let drafts = sink.write(&mut results);
        let drafts = drafts.with_context(|| format!("{} was not written", sink.paths()[0].display()))?;
        anyhow::Ok((sink, drafts, results.tally))
    });
    feed(store, job, row_map, sender).await.map_err(|error| store.blame(error))?;
    let (sink, drafts, tally) = writing.await??;
    let mut lines = drafts.warnings;
    // Only the main file holds answers.
    let mut lacks_real_answers = is_demo || tally.answered == 0;
    for file in drafts.files {
        lines.extend(overwrite::replace(file, store, std::mem::take(&mut lacks_real_answers)).await?);
    }
    if let Some((ingredients, path)) = ingredients {
        ingredients.note(&path, store).await?;
    }
    lines.extend(sink.describe(&tally, report));
    Ok((tally, lines))
}

async fn has_fallbacks(store: &Store, job: JobId, row_map: &mut RowMap) -> Result<bool> {
    let lines = store.fallback_lines(job).await.map_err(|error| store.blame(error))?;
    for slots in row_map.groups()? {
        if slots?.into_iter().filter_map(Slot::line).any(|line| lines.contains(line as usize)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sends each row's result to the writer, until that has all of them or has failed.
async fn feed(store: &Store, job: JobId, mut row_map: RowMap, writer: mpsc::Sender<Group>) -> Result<()> {
    for slots in row_map.groups()? {
        let mut rest = &slots?[..];
        let mut width = rest.len();
        while !rest.is_empty() {
            let (slots, after) = rest.split_at(width.min(rest.len()));
            let lines = slots.iter().filter_map(|slot| slot.line());
            let Some(results) = store.results_of(job, lines, BYTES_AT_ONCE).await? else {
                width = slots.len() / 2;
                continue;
            };
            let with_result = |slot: &Slot| (*slot, slot.line().and_then(|line| results.get(&line)).cloned());
            if writer.send(slots.iter().map(with_result).collect()).await.is_err() {
                return Ok(());
            }
            rest = after;
        }
    }
    Ok(())
}
