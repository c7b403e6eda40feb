//! Gives each row its line in the store, and queues those that have to be asked.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_display::count;
use evenkeel_queue::store::{BatchTarget, JobId, Revision, Standing, Wanted};
use tokio::sync::{mpsc, oneshot};

use super::{Pipeline, RowMap, Slot, Source};
use crate::forecast::Forecast;

const ROWS_AT_ONCE: usize = 1024;
const BYTES_AT_ONCE: usize = 1 << 20;
/// While the store takes a group of this size, no more of the input is read.
const LARGE_GROUP: usize = 2 * BYTES_AT_ONCE;

/// Some rows' requests, and what is dropped once the store has them.
type Group = (Vec<Option<Wanted>>, oneshot::Sender<()>);

pub struct Loaded {
    pub row_map: RowMap,
    pub counts: Counts,
    /// The source of an earlier answer that no longer counts, and who is asked in its place.
    pub other_source: Option<(String, String)>,
    /// Where `--within` sends the rows that are to be asked.
    pub batch_targets: BTreeSet<BatchTarget>,
    /// A deployment that it cannot send them to.
    pub lacks_batch_api: Option<String>,
    /// Another job that has one of those rows in a provider's batch.
    pub submitted_by: Option<JobId>,
}

/// Of rows.
#[derive(Default)]
pub struct Counts {
    pub to_ask: i64,
    /// Those that share the request of a row that is to be asked.
    repeats: i64,
    pub answered: i64,
    dead: i64,
}

impl Counts {
    /// The rows that need no call, in words.
    pub fn skipped(&self) -> Option<String> {
        let parts = [
            (self.answered, "answered before"),
            (self.dead, "failed before"),
            (self.repeats, "the same as another"),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, what)| format!("{} {what}", count(*rows)))
            .collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Pipeline<'_> {
    /// The source is read on a thread of its own while the store works. `forecast` is given each request that is to be asked.
    pub(super) async fn load(
        &self,
        revision: &mut Revision<'_>,
        source: Arc<dyn Source>,
        row_map: RowMap,
        mut forecast: Option<&mut Forecast<'_>>,
    ) -> Result<Loaded> {
        let (sender, mut groups) = mpsc::channel(2);
        let reading = tokio::task::spawn_blocking(move || read(&*source, &sender));
        let mut loaded = Loaded {
            row_map,
            counts: Counts::default(),
            other_source: None,
            batch_targets: BTreeSet::new(),
            lacks_batch_api: None,
            submitted_by: None,
        };
        while let Some((rows, _stored)) = groups.recv().await {
            let outline = |row: &Wanted| {
                (row.is_selected, row.sources.clone(), forecast.as_ref().and_then(|_| row.line.clone()))
            };
            let outlines: Vec<_> = rows.iter().map(|row| row.as_ref().map(outline)).collect();
            let placed = revision.place(rows.into_iter().flatten().collect()).await;
            let mut placed = placed.map_err(|error| self.store.blame(error))?.into_iter();
            for outline in outlines {
                let Some((is_selected, sources, line)) = outline else {
                    loaded.row_map.push(Slot::Blank)?;
                    continue;
                };
                let placed = placed.next().context("the store has left out a row")?;
                loaded
                    .row_map
                    .push(placed.line.map_or(Slot::LeftOut, |number| Slot::Line { number, is_selected }))?;
                match placed.standing {
                    Standing::Queued if placed.is_to_ask => loaded.counts.to_ask += 1,
                    Standing::Queued if is_selected => loaded.counts.repeats += 1,
                    Standing::Answered => loaded.counts.answered += 1,
                    Standing::Dead => loaded.counts.dead += 1,
                    Standing::Queued | Standing::Unasked => {}
                }
                if placed.is_to_ask && self.runner.within.is_some() {
                    match sources.batch_target() {
                        Ok(target) => _ = loaded.batch_targets.insert(target),
                        Err(deployment) => loaded.lacks_batch_api = Some(deployment.into()),
                    }
                }
                loaded.submitted_by = loaded.submitted_by.or(placed.submitted_by);
                if let Some(earlier) = placed.other_source {
                    loaded.other_source.get_or_insert_with(|| (earlier, sources.to_string()));
                }
                if let (true, Some(forecast), Some(line)) = (placed.is_to_ask, &mut forecast, line)
                    && let Ok(request) = self.plan.task.request(&[&line])
                {
                    forecast.add_part(&request, line.body.len())?;
                }
            }
        }
        reading.await??;
        Ok(loaded)
    }
}

fn read(source: &dyn Source, groups: &mpsc::Sender<Group>) -> Result<()> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    let send = |group, bytes| {
        let (stored, storing) = oneshot::channel();
        groups.blocking_send((group, stored)).ok().context("the store has stopped taking rows")?;
        if bytes >= LARGE_GROUP {
            let _ = storing.blocking_recv();
        }
        Ok(())
    };
    source.for_each(&mut |row| {
        bytes += row.as_ref().and_then(|row| row.line.as_ref()).map_or(0, |line| line.body.len());
        group.push(row);
        if group.len() == ROWS_AT_ONCE || bytes >= BYTES_AT_ONCE {
            send(std::mem::take(&mut group), std::mem::take(&mut bytes))?;
        }
        Ok(())
    })?;
    send(group, bytes)
}
