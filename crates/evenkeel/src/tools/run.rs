//! Claim the call, run the tool under a lease, record the result.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::{Either, select};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::ledger::encode;
use super::store::{CallState, RunId};
use super::{Ledger, LedgerError, ToolCall, ToolKey};
use crate::{Backoff, Error, retry};

/// How often to look again while another run holds the call.
const POLL: Backoff = Backoff::exponential(Duration::from_millis(5));
const MAX_POLL: Duration = Duration::from_millis(500);

impl Ledger {
    /// Runs `tool`, unless this call has run before.
    ///
    /// | The ledger holds | What happens |
    /// |---|---|
    /// | nothing | the tool runs, and its result is recorded as JSON |
    /// | a result | that result is returned |
    /// | a run in progress, in any process | this waits for it |
    /// | a start and no result | [`LedgerError::OutcomeUnknown`], unless the call is [idempotent](ToolCall::idempotent) |
    ///
    /// A tool that fails, panics or is cancelled leaves its outcome unknown, since a request that timed out may
    /// still have been carried out. The exception is an [`unsent`](Error::unsent) error from a first attempt,
    /// after which the call may run again. Return a definite refusal, such as a declined card, inside `T`.
    ///
    /// If the result cannot be recorded (it is above 16 MiB, or the store stays down) it is still returned, a
    /// warning is logged, and replays find the outcome unknown.
    pub async fn run<T, F, Fut>(&self, call: &ToolCall, tool: F) -> Result<T, LedgerError>
    where
        T: Serialize + DeserializeOwned,
        F: FnOnce(ToolKey) -> Fut,
        Fut: Future<Output = Result<T, Error>>,
    {
        // Not `fastrand`, which two processes may have seeded alike.
        let id = RandomState::new().hash_one(&call.key).cast_signed();
        let mut polls = 0_u32;
        let is_first = loop {
            match self.store.read(&call.key).await? {
                None if self.store.start(call, id, self.lease).await? => break true,
                Some(CallState::Done(result)) => return decode(&call.key, &result),
                Some(CallState::Unknown) if !call.idempotent => {
                    return Err(LedgerError::OutcomeUnknown(call.key.clone()));
                }
                Some(CallState::Unknown) if self.store.restart(&call.key, id, self.lease).await? => {
                    break false;
                }
                _ => {
                    polls = polls.saturating_add(1);
                    sleep(POLL.wait(polls, MAX_POLL, fastrand::f64())).await;
                }
            }
        };

        let mut run = Run { ledger: self, call, id, is_closed: false };
        let outcome = match select(pin!(tool(call.key.clone())), pin!(run.keep_lease())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((never, _)) => match never {},
        };
        let closed = match outcome.as_ref().map(encode).map_err(had_no_effect) {
            Ok(Ok(result)) => run.record(&result).await,
            Ok(Err(unrecordable)) => Err(unrecordable),
            // An earlier run's outcome stays unknown, whatever became of this one.
            Err(true) if is_first => self.store.release(&call.key, id).await,
            Err(_) => self.store.abandon(&call.key, id).await,
        };
        match closed {
            Ok(()) => run.is_closed = true,
            Err(error) => {
                tracing::warn!(key = %call.key, %error, "a tool's outcome was not recorded, so a replay will find it unknown")
            }
        }
        outcome.map_err(LedgerError::Tool)
    }
}

/// A tool that retries inside may have sent an earlier attempt.
fn had_no_effect(error: &Error) -> bool {
    error.is_unsent() && error.attempts() <= 1
}

fn decode<T: DeserializeOwned>(key: &ToolKey, result: &str) -> Result<T, LedgerError> {
    // serde's own message would quote the result.
    serde_json::from_str(result).map_err(|_| {
        let expected = std::any::type_name::<T>();
        LedgerError::Invalid(format!(
            "tool call {key} has run, but its recorded result is not a `{expected}`. Ask for the type that the \
             tool returned then"
        ))
    })
}

/// A claim on a call. Dropping it early ends the lease, so that nobody waits for a run that is gone.
struct Run<'a> {
    ledger: &'a Ledger,
    call: &'a ToolCall,
    id: RunId,
    is_closed: bool,
}

impl Run<'_> {
    async fn keep_lease(&self) -> Infallible {
        let Ledger { store, lease } = self.ledger;
        loop {
            sleep(*lease / 3).await;
            // The tool goes on regardless: stopping it halfway would be worse, and a late result is still taken.
            if let Err(error) = store.renew(&self.call.key, self.id, *lease).await {
                tracing::warn!(key = %self.call.key, %error, "a running tool's lease was not renewed; the tool goes on");
            }
        }
    }

    /// Losing this write costs a person's time, so it is worth repeating.
    async fn record(&self, result: &str) -> Result<(), LedgerError> {
        let write = || self.ledger.store.finish(self.call, result).map_err(Error::other);
        retry(write).when(|_| true).await.map_err(|error| LedgerError::Store(error.into()))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        // With no runtime, or if the write fails, the lease runs out by itself.
        if let (false, Ok(runtime)) = (self.is_closed, tokio::runtime::Handle::try_current()) {
            let (store, key, id) = (self.ledger.store.clone(), self.call.key.clone(), self.id);
            runtime.spawn(async move { store.abandon(&key, id).await });
        }
    }
}
