//! Saves results and leases rows in the store, and retries through a brief outage of it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel::{Error, retry};
use tokio::time::{Instant, timeout};

use crate::store::{Backlog, Exchange, Exchanged, Store};

/// Long enough for a database to restart. The answers in hand are paid for, so they are worth the wait.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// A network that drops packets gives no error.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct SyncResult {
    pub sent: Exchange,
    pub got: Exchanged,
    /// What is left, counted at the start of each sweep.
    pub backlog: Option<Backlog>,
}

pub async fn sync(store: Arc<Store>, sent: Exchange) -> Result<SyncResult> {
    let got = persist(&store, || store.exchange(&sent)).await?;
    let backlog = match sent.first_line == 0 && sent.want > 0 {
        true => Some(persist(&store, || store.backlog(sent.job)).await?),
        false => None,
    };
    Ok(SyncResult { sent, got, backlog })
}

pub async fn persist<T, Fut: Future<Output = Result<T>>>(store: &Store, ask: impl Fn() -> Fut) -> Result<T> {
    let attempt = || async {
        let silent = |_| Err(anyhow!("it did not answer for {} s", ATTEMPT_TIMEOUT.as_secs()));
        let answer = timeout(ATTEMPT_TIMEOUT, ask()).await.unwrap_or_else(silent);
        answer.map_err(|error| Error::other(store.blame(error)))
    };
    // From the first failure, which after the machine has slept can be a long silence on a dead connection.
    let mut failing_since = None;
    retry(attempt)
        .when(move |_| failing_since.get_or_insert_with(Instant::now).elapsed() < OUTAGE_LIMIT)
        .fixed_delay(RETRY_DELAY)
        .max_attempts(u32::MAX)
        .await
        .map_err(|error| anyhow!("{}", error.message()))
}
