//! One attempt for identical calls. It belongs to all its callers, and stops only when the last has gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tracing::Instrument;

use super::CacheStore;
use super::tee::Tee;
use crate::answer::{Head, ProviderResponse, RouteFailure};
use crate::{Body, ParsedRequest};
use evenkeel_core::pipeline::RequestContext;
use evenkeel_core::{CacheUse, ErrorKind};
use evenkeel_providers::ending::Ending;

/// Callers share a flight only if they would wait for it alike, and give up at the same point.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FlightKey {
    request: u128,
    timeout: Option<Duration>,
    priority: evenkeel_core::Priority,
    commit: Option<crate::Commit>,
    tries_once: bool,
    fails_fast: bool,
}

type SharedCall = BoxFuture<'static, Result<(Head, SharedBody), SharedFailure>>;
pub(super) type Flight = Shared<SharedCall>;

#[derive(Default)]
pub(super) struct Flights(Mutex<InFlight>);

#[derive(Default)]
struct InFlight {
    flights: BTreeMap<FlightKey, (u64, WeakShared<SharedCall>)>,
    started: u64,
}

#[derive(Clone)]
pub(super) enum SharedBody {
    Whole(Bytes),
    Flowing(Arc<Tee>),
}

#[derive(Clone)]
pub(super) struct SharedFailure {
    failure: RouteFailure,
    /// A provider rejected the key, which all the callers share.
    was_denied: bool,
}

/// A flight's place on the board. While it lives, others can join.
pub(super) struct Registration {
    store: Arc<CacheStore>,
    key: FlightKey,
    number: u64,
    /// The request caps its own output, so an answer that the cap cuts is all that it asks for.
    has_cap: bool,
}

impl Registration {
    /// Caches the answer if it is whole.
    pub(super) fn keep(&self, head: &Head, body: Vec<u8>) {
        let Some(stated) = head.verdict.get() else { return };
        // An attempt goes by the reason that a document states, and does not look at what it holds.
        let ending = if head.is_events { stated } else { stated.max(Ending::of(&body)) };
        if ending == Ending::Whole || (ending == Ending::Capped && self.has_cap) {
            self.store.keep(self.key.request, head, body);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let flights = &mut self.store.flights.0.lock().flights;
        if flights.get(&self.key).is_some_and(|(number, _)| *number == self.number) {
            flights.remove(&self.key);
        }
    }
}

pub(super) async fn join<F>(
    store: &Arc<CacheStore>,
    key: u128,
    parsed: Box<ParsedRequest>,
    ask: impl Fn(Box<ParsedRequest>) -> F,
) -> Result<ProviderResponse, RouteFailure>
where
    F: Future<Output = Result<ProviderResponse, RouteFailure>> + Send + 'static,
{
    let key = FlightKey {
        request: key,
        timeout: parsed.timeout,
        priority: parsed.priority,
        commit: parsed.overrides.commit,
        tries_once: parsed.options.tries_once,
        fails_fast: parsed.options.fails_fast,
    };
    let (flight, unused_request) = {
        let mut in_flight = store.flights.0.lock();
        match in_flight.flights.get(&key).and_then(|(_, flight)| flight.upgrade()) {
            Some(flight) => (flight, Some(parsed)),
            None => {
                in_flight.started += 1;
                let number = in_flight.started;
                let has_cap = parsed.peek.output_cap.is_some();
                let registration = Registration { store: store.clone(), key, number, has_cap };
                let flight = run_shared_call(parsed.context.clone(), ask(parsed), registration)
                    .in_current_span()
                    .boxed()
                    .shared();
                in_flight.flights.extend(flight.downgrade().map(|weak| (key, (number, weak))));
                (flight, None)
            }
        }
    };
    match (flight.clone().await, unused_request) {
        (Ok((head, shared_body)), unused_request) => {
            let body = match shared_body {
                SharedBody::Whole(bytes) => bytes.into(),
                SharedBody::Flowing(tee) => Body::from_chunks(tee.reader(flight)),
            };
            let cache = if unused_request.is_some() { CacheUse::Hit } else { CacheUse::Miss };
            Ok(ProviderResponse { head: Head { cache, ..head }, body })
        }
        // Not the provider's doing: the first caller's own transport has gone.
        (Err(SharedFailure { failure, .. }), Some(parsed)) if failure.error.kind() == ErrorKind::Other => {
            ask(parsed).await
        }
        (Err(SharedFailure { failure, was_denied }), unused_request) => {
            if let Some(parsed) = &unused_request {
                parsed.context.totals.lock().was_denied |= was_denied;
            }
            Err(failure)
        }
    }
}

async fn run_shared_call(
    context: Arc<RequestContext>,
    asking: impl Future<Output = Result<ProviderResponse, RouteFailure>>,
    registration: Registration,
) -> Result<(Head, SharedBody), SharedFailure> {
    let crash = |failure| SharedFailure { failure, was_denied: context.totals.lock().was_denied };
    let ProviderResponse { head, body } = asking.await.map_err(crash)?;
    let shared_body = match body.as_whole() {
        Some(bytes) => {
            registration.keep(&head, bytes.to_vec());
            SharedBody::Whole(bytes.clone())
        }
        None => {
            SharedBody::Flowing(Tee::new(body, head.clone(), registration.store.memory.hold(), registration))
        }
    };
    Ok((head, shared_body))
}
