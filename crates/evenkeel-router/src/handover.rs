//! Keeps a plain call that outlasts its SDK's timeout for one try, and hands it to the SDK's retry. Without this,
//! each try would be dropped just short of its answer, and billed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::ParsedRequest;
use super::answer::{ProviderResponse, RouteFailure};
use evenkeel_core::pipeline::RequestContext;
use evenkeel_core::time::{Short, after};
use evenkeel_core::{Error, ErrorKind};

/// The SDKs wait half a second before their first retry, and twice as long before each later one.
const KEPT_FOR: Duration = Duration::from_secs(5);
/// Past this many, a call ends at its caller's timeout.
const MOST_KEPT: usize = 10_000;

type Outcome = Result<ProviderResponse, RouteFailure>;

/// A request that goes on as a task of its own. Dropping this stops it, unless it has ended.
pub(super) struct Running {
    pub(super) outcome: oneshot::Receiver<Outcome>,
    pub(super) task: Option<AbortHandle>,
    pub(super) context: Arc<RequestContext>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

/// The calls that wait for their caller's retry, by the hash of the caller and the request, and then by age.
#[derive(Clone, Default)]
pub(crate) struct Handovers(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    calls: BTreeMap<(u128, u64), Running>,
    count: u64,
}

impl Handovers {
    /// Keeps `running` for a retry of `parsed`, and gives the error that makes the SDK send one.
    pub(super) fn keep(&self, parsed: &ParsedRequest, running: Running) -> RouteFailure {
        let mut kept = self.0.lock();
        kept.count += 1;
        let key = (super::cache::key::of(parsed), kept.count);
        if kept.calls.len() < MOST_KEPT {
            kept.calls.insert(key, running);
            let handovers = self.clone();
            tokio::spawn(async move {
                sleep(KEPT_FOR).await;
                let unclaimed = handovers.0.lock().calls.remove(&key);
                drop(unclaimed);
            });
        }
        let waited = Short(parsed.arrived.elapsed());
        Error::new(ErrorKind::Timeout, format!("no answer within the SDK's timeout of {waited}; the call goes on, and the SDK's retry will get its answer")).into()
    }

    /// The call that an earlier try of `parsed` has left running.
    #[inline]
    pub(super) fn take(&self, parsed: &ParsedRequest) -> Option<Running> {
        parsed.sdk_retries.filter(|&retries| retries > 0 && parsed.hands_over_at().is_some())?;
        let hash = super::cache::key::of(parsed);
        let calls = &mut self.0.lock().calls;
        let key = *calls.range((hash, 0)..=(hash, u64::MAX)).next()?.0;
        calls.remove(&key)
    }

    /// Waits for a call that was taken over, for as long as this try of `parsed` may last.
    pub(super) async fn follow(&self, parsed: &ParsedRequest, mut running: Running) -> Outcome {
        let due = parsed.hands_over_at().unwrap_or_else(|| after(Instant::now(), Duration::MAX));
        let Ok(outcome) = timeout_at(due, &mut running.outcome).await else {
            return Err(self.keep(parsed, running));
        };
        // Any loser of a race is left to finish.
        running.task = None;
        let totals = *running.context.totals.lock();
        *parsed.context.totals.lock() = totals;
        outcome.unwrap_or_else(|stopped| Err(Error::other(stopped).into()))
    }
}
