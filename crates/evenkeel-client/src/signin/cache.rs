//! Keeps one credential: fetched once for all callers, and renewed in the background before it expires.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use evenkeel::Error;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use reqsign_core::time::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};

use super::cannot_sign_in;

/// How long calls wait for a fetch when there is no credential. The fetch goes on without them.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The same, when the last fetch failed.
const LONGEST_WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after a failed fetch doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Keys that state no expiry may still be replaced in their file.
const REREAD_AFTER: Duration = Duration::from_secs(300);
/// A call must reach the cloud before its credential expires.
const LARGEST_MARGIN: Duration = Duration::from_secs(30);

/// A credential as its source gave it.
pub struct Issued<T> {
    pub credential: T,
    pub expires_at: Option<Timestamp>,
}

pub struct Cache<T> {
    cloud: &'static str,
    state: Mutex<Contents<T>>,
}

struct Contents<T> {
    held: Option<Held<T>>,
    /// Why the last fetch failed, and the pause that followed.
    failure: Option<(String, Duration)>,
    fetch: Option<Fetch>,
    last_fetch: Instant,
    next_fetch: Instant,
}

struct Held<T> {
    credential: T,
    /// By both clocks: the steady one stops while a laptop sleeps, and the other can be set back.
    usable_until: Option<(Instant, Timestamp)>,
}

#[derive(Clone)]
struct Fetch {
    done: Shared<BoxFuture<'static, ()>>,
    wait_until: Instant,
}

impl<T: Clone + Send + 'static> Cache<T> {
    pub fn new(cloud: &'static str) -> Arc<Self> {
        let now = Instant::now();
        let state = Contents { held: None, failure: None, fetch: None, last_fetch: now, next_fetch: now };
        Arc::new(Self { cloud, state: Mutex::new(state) })
    }

    /// The credential. `fetch` is run only if a new one is due, and is waited for only if none is held.
    pub async fn get(
        self: &Arc<Self>,
        fetch: impl Future<Output = anyhow::Result<Issued<T>>> + Send + 'static,
    ) -> Result<T, Error> {
        let pending = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if state.held.take_if(|held| held.has_expired()).is_some() && state.failure.is_none() {
                state.next_fetch = now;
            }
            if state.fetch.is_none() && state.next_fetch <= now {
                let wait = if state.failure.is_some() { LONGEST_WAIT_AFTER_FAILURE } else { LONGEST_WAIT };
                let done = tokio::spawn(self.clone().renew(fetch.boxed())).map(drop).boxed().shared();
                state.fetch = Some(Fetch { done, wait_until: now + wait });
            }
            state.fetch.clone().filter(|fetch| state.held.is_none() && now < fetch.wait_until)
        };
        if let Some(Fetch { done, wait_until }) = pending {
            let _ = timeout_at(wait_until, done).await;
        }
        let state = self.state.lock();
        match (&state.held, &state.failure) {
            (Some(held), _) => Ok(held.credential.clone()),
            (None, Some((cause, _))) => Err(cannot_sign_in(self.cloud, cause)),
            (None, None) => Err(cannot_sign_in(self.cloud, "no source of credentials has answered yet")),
        }
    }

    /// The cloud has refused the credential. It stays in use meanwhile, since the fault may be one model's alone.
    pub fn renew_soon(&self) {
        let mut state = self.state.lock();
        state.next_fetch = state.next_fetch.min(state.last_fetch + LONGEST_PAUSE);
    }

    async fn renew(self: Arc<Self>, fetch: BoxFuture<'static, anyhow::Result<Issued<T>>>) {
        // As a task of its own, so that even a panic in it is recorded as a failure.
        let outcome = match tokio::spawn(timeout(FETCH_TIMEOUT, fetch)).await {
            Ok(Ok(outcome)) => outcome.and_then(Held::new),
            Ok(Err(_)) => Err(anyhow!("no source of credentials answered in {FETCH_TIMEOUT:?}")),
            Err(_) => Err(anyhow!("the search for credentials broke off")),
        };
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.fetch = None;
        state.last_fetch = now;
        match outcome {
            Ok((held, renew_after)) => {
                state.held = Some(held);
                state.failure = None;
                state.next_fetch = now + renew_after;
            }
            Err(cause) => {
                // Only the outermost message is shown. A parser's error below it may quote a secret.
                let cause = cause.to_string();
                tracing::warn!("cannot sign in to {}: {}", self.cloud, cause.escape_debug());
                let pause = state.failure.as_ref().map_or(SHORTEST_PAUSE, |(_, pause)| *pause * 2);
                let pause = pause.min(LONGEST_PAUSE);
                state.failure = Some((cause, pause));
                state.next_fetch = now + pause;
            }
        }
    }
}

impl<T> Held<T> {
    /// Also says how long from now it should be renewed.
    fn new(Issued { credential, expires_at }: Issued<T>) -> anyhow::Result<(Self, Duration)> {
        let Some(expires_at) = expires_at else {
            return Ok((Self { credential, usable_until: None }, REREAD_AFTER));
        };
        let now = Timestamp::now();
        let life = expires_at.as_system_time().duration_since(now.as_system_time()).unwrap_or_default();
        ensure!(!life.is_zero(), "the credentials have expired; renew them, or check this machine's clock");
        let usable = life - (life / 10).min(LARGEST_MARGIN);
        let usable_until = Some((Instant::now() + usable, now.saturating_add(usable)));
        Ok((Self { credential, usable_until }, (life / 2).max(SHORTEST_PAUSE)))
    }

    fn has_expired(&self) -> bool {
        self.usable_until.is_some_and(|(steady, wall)| steady <= Instant::now() || wall <= Timestamp::now())
    }
}
