//! Remembers which deployment made each thing that a provider stores or seals, and which background jobs are unpaid.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Usage;
use crate::lru::Lru;
use crate::pipeline::{AttemptGuard, Scope, Target};
use crate::provider::endpoint::{Api, Purpose};
use crate::provider::stored::{State, identity, made_in};
use crate::provider::stream::Grammar;
use crate::router::upstream::Upstream;
use crate::router::upstream::key::digest;
use crate::router::{ParsedRequest, Table};

const MOST_STORED_IDS: usize = 400_000;
const MOST_UNPAID_JOBS: usize = 100_000;

/// Both are kept by a hash of the id, and outlive a reload.
#[derive(Clone)]
pub(crate) struct AffinityTable {
    makers: Arc<Mutex<Lru<u128, Arc<str>>>>,
    unpaid: Arc<Mutex<Lru<u128, Option<Arc<Unpaid>>>>>,
}

struct Unpaid {
    model: Box<str>,
    /// What the call that started the job was billed for.
    billed: Usage,
}

impl Default for AffinityTable {
    fn default() -> Self {
        Self {
            makers: Arc::new(Mutex::new(Lru::new(MOST_STORED_IDS))),
            unpaid: Arc::new(Mutex::new(Lru::new(MOST_UNPAID_JOBS))),
        }
    }
}

impl AffinityTable {
    /// The name of the deployment that made it.
    pub(crate) fn maker(&self, state: State, value: &[u8]) -> Option<Arc<str>> {
        let key = key(state, value)?;
        self.makers.lock().get(key)
    }
}

fn key(state: State, value: &[u8]) -> Option<u128> {
    Some(identity(state, value)).filter(|identity| !identity.is_empty()).map(|identity| digest([&*identity]))
}

/// Notes what one deployment makes in answer to one request.
pub(crate) struct Affinity {
    affinities: AffinityTable,
    deployment: Arc<str>,
    /// Whether the provider keeps the answer itself.
    is_kept: bool,
}

impl Affinity {
    /// `None` if there is only one deployment to choose from, or the answer can hold no state.
    pub(crate) fn of(table: &Table, upstream: &Upstream, parsed: &ParsedRequest) -> Option<Self> {
        let endpoint = &parsed.endpoint;
        let may_hold_state =
            matches!(endpoint.purpose, Purpose::Generate | Purpose::Other) || endpoint.starts_job;
        (table.upstreams.len() > 1 && may_hold_state).then(|| Self {
            affinities: table.affinities.clone(),
            deployment: upstream.target.name.clone(),
            is_kept: parsed.peek.stores
                || endpoint.api == Some(Api::Responses)
                || endpoint.grammar() == Some(Grammar::Interactions)
                || endpoint.purpose != Purpose::Generate,
        })
    }

    /// Reads a whole reply, or one event.
    pub(crate) fn note(&self, json: &[u8]) {
        made_in(json, self.is_kept, |state, value| {
            if let Some(key) = key(state, value) {
                self.affinities.makers.lock().insert(key, self.deployment.clone());
            }
        });
    }
}

/// A request's part in a background job, whose usage is known only after the call that started it has ended.
pub(crate) enum Background {
    Starts(AffinityTable),
    Polls(AffinityTable, Arc<Target>),
}

impl Background {
    pub(crate) fn of(table: &Table, upstream: &Upstream, parsed: &ParsedRequest) -> Option<Self> {
        if parsed.endpoint.polls_job {
            return Some(Self::Polls(table.affinities.clone(), upstream.target.clone()));
        }
        (parsed.peek.is_background && parsed.endpoint.is_model_call())
            .then(|| Self::Starts(table.affinities.clone()))
    }

    /// To be called before `attempt_guard` ends. The first reply to state a job's usage pays what is still owed.
    pub(crate) fn settle(self, id: &str, usage: Usage, is_final: bool, attempt_guard: &mut AttemptGuard) {
        let Some(key) = key(State::Stored, id.as_bytes()) else { return };
        match self {
            Self::Starts(affinities) if !is_final => {
                let unpaid = Unpaid { model: (*attempt_guard.scope().model).into(), billed: usage };
                affinities.unpaid.lock().insert(key, Some(Arc::new(unpaid)));
            }
            Self::Polls(affinities, target) if is_final => {
                let mut jobs = affinities.unpaid.lock();
                let Some(unpaid) = jobs.get(key).flatten() else { return };
                jobs.insert(key, None);
                drop(jobs);
                attempt_guard
                    .pays_for_job(Scope::new(target, &unpaid.model, 0).rest_of_bill(usage, unpaid.billed));
            }
            _ => {}
        }
    }
}
