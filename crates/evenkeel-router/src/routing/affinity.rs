//! Remembers where and for whom each thing that a provider stores or seals was made.

use std::sync::Arc;

use parking_lot::Mutex;

use super::ownership::{ids_named, owner};
use crate::money::Sizes;
use crate::upstream::Upstream;
use crate::upstream::key::digest;
use crate::{ParsedRequest, Table};
use evenkeel_core::lru::Lru;
use evenkeel_core::spend::store::{LASTING_DAYS, NOTE_DAYS};
use evenkeel_core::spend::{Ledger, Origin};
use evenkeel_providers::endpoint::{Api, Purpose};
use evenkeel_providers::stored::{Given, State, given_in, identity};

const MOST_STORED_IDS: usize = 400_000;

/// All are kept by a hash of the id, and outlive a reload.
#[derive(Clone, Default)]
pub(crate) struct AffinityTable {
    /// The part of the ledger's record that this process has written or read.
    origins: Arc<Mutex<Lru<u128, Origin, MOST_STORED_IDS>>>,
    /// The deployment that last gave out anything else. It steers requests, and says nothing of an owner.
    seen_at: Arc<Mutex<Lru<u128, Arc<str>, MOST_STORED_IDS>>>,
    pub(crate) sizes: Sizes,
}

impl AffinityTable {
    /// The name of the deployment that made it.
    pub(crate) fn maker(&self, state: State, value: &[u8]) -> Option<Arc<str>> {
        let key = key(state, value)?;
        let seen_at = self.seen_at.lock().get(key);
        seen_at.or_else(|| Some(self.origin(key)?.deployment))
    }

    pub(super) fn origin(&self, key: u128) -> Option<Origin> {
        self.origins.lock().get(key)
    }

    /// Keeps what the ledger has said.
    pub(super) fn learn(&self, key: u128, origin: Origin) {
        self.origins.lock().insert(key, origin);
    }

    /// False if it has an origin already, which stands.
    pub(super) fn record(&self, key: u128, origin: Origin, ledger: &Ledger, days: u64) -> bool {
        let is_new = self.origin(key).is_none();
        if is_new {
            self.learn(key, origin.clone());
            ledger.record_origin(key, origin, days);
        }
        is_new
    }
}

pub(super) fn key(state: State, value: &[u8]) -> Option<u128> {
    Some(identity(state, value)).filter(|identity| !identity.is_empty()).map(|identity| digest([&*identity]))
}

/// Notes what one deployment makes in answer to one request.
pub(crate) struct Affinity {
    affinities: AffinityTable,
    ledger: Ledger,
    origin: Origin,
    /// What the request named, sorted. To use a thing is not to make it.
    named: Vec<u128>,
    /// Whether the provider keeps the answer itself.
    is_kept: bool,
    is_model_call: bool,
    is_post: bool,
    /// There is one deployment and no client, so only the id of a response matters, and only to fetch it.
    is_alone: bool,
    /// It is under a spend limit, and the provider keeps what it makes.
    is_sized: bool,
}

impl Affinity {
    /// `None` if the answer can hold no state, or none that a later request depends on.
    pub(crate) fn of(table: &Table, upstream: &Upstream, parsed: &ParsedRequest) -> Option<Self> {
        let (endpoint, is_alone) = (&parsed.endpoint, !table.needs_origins(parsed));
        let is_response = endpoint.api == Some(Api::Responses);
        let may_hold_state =
            matches!(endpoint.purpose, Purpose::Generate | Purpose::Other) || endpoint.starts_job;
        let is_sized = parsed.context.billing.terms.get().is_some_and(|terms| terms.is_sized);
        (may_hold_state && (!is_alone || is_sized || (is_response && upstream.holds_key))).then(|| Self {
            affinities: table.runtime.affinities.clone(),
            ledger: table.ledger.clone(),
            origin: Origin {
                deployment: upstream.target.name.clone(),
                // Under a caller's own key, the provider decides who may use it.
                owner: owner(parsed).filter(|_| !upstream.forwards_key()).map(Arc::from),
            },
            named: if is_alone { Vec::new() } else { ids_named(parsed) },
            is_kept: parsed.peek.stores
                || is_response
                || endpoint.is_interaction()
                || endpoint.purpose != Purpose::Generate,
            is_model_call: endpoint.is_model_call(),
            is_post: parsed.method == http::Method::POST,
            is_alone,
            is_sized,
        })
    }

    /// Reads a whole reply, or one event.
    pub(crate) fn note(&self, json: &[u8]) {
        if self.is_sized {
            self.affinities.sizes.note(json, &self.ledger);
        }
        // A provider deletes a model's answers after a month, and keeps the rest.
        let days = if self.is_model_call { NOTE_DAYS } else { LASTING_DAYS };
        given_in(json, self.is_kept, |given, state, value| {
            let matters = !self.is_alone || given == Given::Itself;
            let Some(key) = matters.then(|| key(state, value)).flatten() else { return };
            let is_made = match given {
                Given::Itself => self.is_post,
                Given::Part => self.is_model_call,
                Given::Mention => false,
            };
            let is_recorded = is_made
                && self.named.binary_search(&key).is_err()
                && self.affinities.record(key, self.origin.clone(), &self.ledger, days);
            if !is_recorded && !self.is_alone {
                self.affinities.seen_at.lock().insert(key, self.origin.deployment.clone());
            }
        });
    }
}
