//! The batch runner's worker, run inside the gateway whenever calls are waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use evenkeel::internal::status;
use evenkeel_batch::worker::{Ending, Policy, Stop, Worker};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{AsyncJobs, Gateway, LARGEST_BODY};

/// How often an empty queue is looked at, for calls that another gateway queued and left.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// After a fault that takes a person to put right.
const REST: Duration = Duration::from_secs(30);
const REPLIES_ARE_KEPT: Duration = Duration::from_secs(24 * 3600);
const FORGET_EVERY: Duration = Duration::from_secs(600);

pub(super) async fn run(gateway: Arc<Gateway>) {
    let Some(async_jobs) = gateway.async_jobs.get() else { return };
    while !gateway.is_draining.load(Relaxed) {
        let shift_ends = Instant::now() + FORGET_EVERY;
        if let Err(error) = work_until(&gateway, async_jobs, shift_ends).await {
            tracing::error!("queued calls cannot be sent just now, and will be tried again: {error:#}");
            sleep(REST).await;
        }
    }
}

async fn work_until(gateway: &Gateway, async_jobs: &AsyncJobs, end: Instant) -> Result<()> {
    async_jobs.ask(async_jobs.store.forget(async_jobs.job.id, REPLIES_ARE_KEPT)).await?;
    while Instant::now() < end && !gateway.is_draining.load(Relaxed) {
        if async_jobs.ask(async_jobs.store.backlog(async_jobs.job.id, i64::MAX)).await?.lines == 0 {
            let _ = timeout(LOOK_EVERY, async_jobs.queued.notified()).await;
        } else if let Ending::Paused(error) = deliver(gateway, async_jobs, end).await? {
            anyhow::bail!("{} ({})", error.kind(), error.summary());
        }
    }
    Ok(())
}

/// Stops early for a reload, so that the next worker has the new router.
async fn deliver(gateway: &Gateway, async_jobs: &AsyncJobs, end: Instant) -> Result<Ending> {
    let (_delivering, setup) = (async_jobs.delivering.lock().await, gateway.setup());
    let policy = Policy::new(&setup.config, &status(&setup.router), LARGEST_BODY as u64)?.unattended();
    let worker =
        Worker::new(async_jobs.store.clone(), setup.router.clone(), policy, async_jobs.job.clone(), i64::MAX);
    let (stop, stopping) = watch::channel(Stop::No);
    let check = |_| {
        if gateway.is_draining.load(Relaxed)
            || !Arc::ptr_eq(&setup, &gateway.setup())
            || Instant::now() >= end
        {
            stop.send_replace(Stop::Gently);
        }
    };
    worker.run(stopping, check).await
}
