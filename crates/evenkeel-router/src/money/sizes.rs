//! The sizes of what providers store. With them, a request that goes on from a stored response reserves what that holds,
//! and not the model's whole context window.

use std::sync::Arc;

use evenkeel_core::lru::Lru;
use evenkeel_core::spend::Ledger;
use evenkeel_providers::stored::{State, identity};
use evenkeel_providers::unseen::sizes_in;
use parking_lot::Mutex;

use crate::upstream::key::digest;

const MOST_SIZES: usize = 100_000;
/// The most that are looked up for one request.
const MOST_NAMED: usize = 10_000;

/// In tokens, by a hash of the id. It outlives a reload.
#[derive(Clone, Default)]
pub(crate) struct Sizes(Arc<Mutex<Lru<u128, u64, MOST_SIZES>>>);

fn key(id: &[u8]) -> u128 {
    digest([b"size", &*identity(State::Stored, id)])
}

impl Sizes {
    /// Reads a whole reply, or one event.
    pub(crate) fn note(&self, json: &[u8], ledger: &Ledger) {
        if memchr::memmem::find(json, b"\"usage").is_none() {
            return;
        }
        for (id, tokens) in sizes_in(json) {
            let key = key(id.as_bytes());
            self.0.lock().insert(key, tokens);
            ledger.write_note(key, Some(tokens.to_string()));
        }
    }

    /// `None` if one of them is not known.
    pub(super) async fn sum(&self, ids: &[Vec<u8>], ledger: &Ledger) -> Option<u64> {
        if ids.len() > MOST_NAMED {
            return None;
        }
        let (mut sum, mut unknown) = (0_u64, Vec::new());
        for key in ids.iter().map(|id| key(id)) {
            match self.0.lock().get(key) {
                Some(tokens) => sum = sum.saturating_add(tokens),
                None => unknown.push(key),
            }
        }
        for note in ledger.read_notes(&unknown).await.ok()? {
            sum = sum.saturating_add(note?.parse().ok()?);
        }
        Some(sum)
    }
}
