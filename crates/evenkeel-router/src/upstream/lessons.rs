//! The repairs that have led to an answer, kept for each deployment, model, API and account.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Upstream;
use super::key::digest;
use crate::ParsedRequest;
use evenkeel_core::lru::Lru;
use evenkeel_providers::endpoint::{Api, Endpoint};
use evenkeel_providers::repair::Lesson;

/// After this long a provider is asked again, since it may have learned to take the field.
const KEPT_FOR: Duration = Duration::from_secs(60 * 60);
const MOST_MODELS: usize = 1024;
const MOST_PER_MODEL: usize = 32;

#[derive(Default)]
pub(crate) struct Lessons {
    /// Each with the time when it ends, oldest first.
    by_model: Mutex<Lru<u128, Vec<(Lesson, Instant)>, MOST_MODELS>>,
    /// Spares a request the look-up until something has been learned.
    has_any: AtomicBool,
}

impl Lessons {
    pub(super) fn of(&self, upstream: &Upstream, parsed: &ParsedRequest, endpoint: &Endpoint) -> Vec<Lesson> {
        if !self.has_any.load(Relaxed) {
            return Vec::new();
        }
        let (key, now) = (key(upstream, parsed, endpoint), Instant::now());
        let known = self.by_model.lock().get(key).unwrap_or_default();
        known.into_iter().filter(|&(_, until)| now < until).map(|(lesson, _)| lesson).collect()
    }

    pub(super) fn add<'a>(
        &self,
        upstream: &Upstream,
        parsed: &ParsedRequest,
        endpoint: &Endpoint,
        new: impl Iterator<Item = &'a Lesson>,
    ) {
        let (key, now) = (key(upstream, parsed, endpoint), Instant::now());
        let mut by_model = self.by_model.lock();
        let mut known = by_model.get(key).unwrap_or_default();
        for lesson in new {
            known.retain(|(old, until)| old != lesson && now < *until);
            known.push((lesson.clone(), now + KEPT_FOR));
        }
        known.drain(..known.len().saturating_sub(MOST_PER_MODEL));
        by_model.insert(key, known);
        self.has_any.store(true, Relaxed);
    }
}

fn key(upstream: &Upstream, parsed: &ParsedRequest, endpoint: &Endpoint) -> u128 {
    let scope = upstream.scope(parsed);
    // An API's other calls, such as for counting tokens, take fewer fields than its main one.
    let kind = [endpoint.purpose as u8, super::translation::can_translate(parsed).into()];
    let address = upstream.base_url.shown();
    let names =
        [upstream.name(), &address, &scope.model, endpoint.api.map_or("", Api::as_str)].map(str::as_bytes);
    digest(names.into_iter().chain([&kind[..]])) ^ scope.owner.id()
}
