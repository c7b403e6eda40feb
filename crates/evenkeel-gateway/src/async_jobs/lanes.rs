//! Calls that can meet different trouble wait in different lanes: one for each client, API and model.
//!
//! A lane is a job in the store, with a worker of its own. So a revoked key or a low rate stops only its own lane.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use evenkeel_queue::store::{Job, Store};
use evenkeel_router::Estimate;
use parking_lot::Mutex;

/// Starts each lane's name. Calls that were queued before there were lanes wait in a job of just this name.
const PREFIX: &str = "gateway/respond-async";
/// Callers choose the names of models, so a client's further calls share one lane.
const MOST_LANES_EACH: usize = 64;
const MOST_WAITING_IN_ALL: i64 = 100_000;

/// Stands for a lane in the address of a queued call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneId(pub(super) u64);

impl LaneId {
    pub(super) fn of(name: &str) -> Self {
        Self(blake3::hash(name.as_bytes()).as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes))
    }
}

impl Default for LaneId {
    fn default() -> Self {
        Self::of(PREFIX)
    }
}

/// As the store last listed them. Other gateways may have added more.
#[derive(Default)]
pub(super) struct Lanes(Mutex<BTreeMap<LaneId, Job>>);

impl Lanes {
    pub(super) async fn refresh(&self, store: &Store) -> Result<Vec<Job>> {
        let mut jobs = store.jobs().await?;
        jobs.retain(|job| {
            job.name.strip_prefix(PREFIX).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
        });
        *self.0.lock() = jobs.iter().map(|job| (LaneId::of(&job.name), job.clone())).collect();
        Ok(jobs)
    }

    pub(super) async fn find(&self, store: &Store, id: LaneId) -> Result<Option<Job>> {
        if !self.0.lock().contains_key(&id) {
            self.refresh(store).await?;
        }
        Ok(self.0.lock().get(&id).cloned())
    }

    /// The lane for a call, which is made if it is new.
    pub(super) async fn for_call(&self, store: &Store, client: &str, call: &Estimate) -> Result<Job> {
        let shared = format!("{PREFIX}:{client}:");
        let api = call.api.map_or("other", |api| api.as_str());
        let model: String =
            call.model.iter().flat_map(|model| model.chars()).filter(char::is_ascii_graphic).collect();
        let own = format!("{shared}{api}:{model}");
        let name = {
            let lanes = self.0.lock();
            let in_all: i64 = lanes.values().map(waiting).sum();
            ensure!(in_all < MOST_WAITING_IN_ALL, "the queue is full, with {in_all} calls waiting");
            if let Some(job) = lanes.get(&LaneId::of(&own)) {
                return Ok(job.clone());
            }
            let clients = lanes.values().filter(|job| job.name.starts_with(&shared)).count();
            if clients < MOST_LANES_EACH { own } else { shared }
        };
        let job = store.ensure_job(&name).await?;
        self.0.lock().insert(LaneId::of(&name), job.clone());
        Ok(job)
    }
}

pub(super) fn waiting(lane: &Job) -> i64 {
    lane.totals.lines - lane.totals.answered - lane.totals.dead
}
