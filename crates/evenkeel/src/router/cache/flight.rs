//! One attempt for identical calls. It belongs to all its callers, and stops only when the last has gone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tracing::Instrument;

use super::Store;
use super::tee::Tee;
use crate::pipeline::Tally;
use crate::provider::reply::may_be_botched;
use crate::router::dispatch::{Answer, Failure, Head};
use crate::router::{Body, Job};
use crate::{CacheUse, ErrorKind};

/// Callers share a flight only if they would give up at the same point.
type FlightKey = (u128, Option<Duration>, bool);
type Flying = BoxFuture<'static, Result<(Head, Landed), Crash>>;
pub(super) type Flight = Shared<Flying>;

#[derive(Default)]
pub(super) struct Flights(Mutex<Board>);

#[derive(Default)]
struct Board {
    flights: BTreeMap<FlightKey, (u64, WeakShared<Flying>)>,
    started: u64,
}

#[derive(Clone)]
pub(super) enum Landed {
    Whole(Bytes),
    Flowing(Arc<Tee>),
}

#[derive(Clone)]
pub(super) struct Crash {
    failure: Failure,
    /// A provider rejected the key, which all the callers share.
    was_denied: bool,
}

/// A flight's place on the board. While it lives, others can join.
pub(super) struct Listing {
    store: Arc<Store>,
    key: FlightKey,
    number: u64,
}

impl Listing {
    pub(super) fn keep(&self, head: &Head, body: Vec<u8>) {
        if !may_be_botched(&body) {
            self.store.keep(self.key.0, head, body);
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let flights = &mut self.store.flights.0.lock().flights;
        if flights.get(&self.key).is_some_and(|(number, _)| *number == self.number) {
            flights.remove(&self.key);
        }
    }
}

pub(super) async fn join<F>(
    store: &Arc<Store>,
    key: u128,
    job: Job,
    ask: impl Fn(Job) -> F,
) -> Result<Answer, Failure>
where
    F: Future<Output = Result<Answer, Failure>> + Send + 'static,
{
    let key = (key, job.timeout, job.options.tries_once);
    let (flight, unused_job) = {
        let mut board = store.flights.0.lock();
        match board.flights.get(&key).and_then(|(_, flight)| flight.upgrade()) {
            Some(flight) => (flight, Some(job)),
            None => {
                board.started += 1;
                let number = board.started;
                let listing = Listing { store: store.clone(), key, number };
                let flight = fly(job.tally.clone(), ask(job), listing).in_current_span().boxed().shared();
                board.flights.extend(flight.downgrade().map(|weak| (key, (number, weak))));
                (flight, None)
            }
        }
    };
    match (flight.clone().await, unused_job) {
        (Ok((head, landed)), unused_job) => {
            let body = match landed {
                Landed::Whole(bytes) => bytes.into(),
                Landed::Flowing(tee) => Body::new(tee.reader(flight)),
            };
            let cache = if unused_job.is_some() { CacheUse::Hit } else { CacheUse::Miss };
            Ok(Answer { head: Head { cache, ..head }, body })
        }
        // Not the provider's doing: the first caller's own transport has gone.
        (Err(Crash { failure, .. }), Some(job)) if failure.error.kind() == ErrorKind::Other => ask(job).await,
        (Err(Crash { failure, was_denied }), unused_job) => {
            unused_job.inspect(|job| job.tally.0.lock().was_denied |= was_denied);
            Err(failure)
        }
    }
}

async fn fly(
    tally: Arc<Tally>,
    asking: impl Future<Output = Result<Answer, Failure>>,
    listing: Listing,
) -> Result<(Head, Landed), Crash> {
    let crash = |failure| Crash { failure, was_denied: tally.0.lock().was_denied };
    let Answer { head, body } = asking.await.map_err(crash)?;
    let landed = match body.as_whole() {
        Some(bytes) => {
            listing.keep(&head, bytes.to_vec());
            Landed::Whole(bytes.clone())
        }
        None => Landed::Flowing(Tee::new(body, head.clone(), tally, listing)),
    };
    Ok((head, landed))
}
