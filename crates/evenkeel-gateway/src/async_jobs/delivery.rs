//! The batch runner's worker, run inside the gateway for each lane in which calls are waiting.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use evenkeel_queue::store::{Job, WorkerId};
use evenkeel_queue::worker::{Ending, Policy, Stop, Worker};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::lanes::waiting;
use super::{AsyncJobs, Gateway, LARGEST_BODY};

/// How often an empty queue is looked at, for calls that another gateway queued and left.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// After a fault that takes a person to put right.
const REST: Duration = Duration::from_secs(30);
const REPLIES_ARE_KEPT: Duration = Duration::from_secs(24 * 3600);
const FORGET_EVERY: Duration = Duration::from_secs(600);
/// How long a worker keeps its share of the calls that may be open.
const SHIFT: Duration = Duration::from_secs(600);

pub(super) async fn run(gateway: Arc<Gateway>) {
    let Some(async_jobs) = gateway.async_jobs.get() else { return };
    let (mut workers, mut forget_at) = (BTreeMap::<String, JoinHandle<()>>::new(), Instant::now());
    while !gateway.is_draining.load(Relaxed) {
        workers.retain(|_, worker| !worker.is_finished());
        let busy = busy_lanes(async_jobs, &mut forget_at).await.unwrap_or_else(|error| {
            tracing::error!("queued calls cannot be read just now, and will be tried again: {error:#}");
            Vec::new()
        });
        let lanes = busy.len();
        for lane in busy {
            workers
                .entry(lane.name.clone())
                .or_insert_with(|| tokio::spawn(work(gateway.clone(), lane, lanes)));
        }
        let _ = timeout(LOOK_EVERY, async_jobs.queued.notified()).await;
    }
}

async fn busy_lanes(async_jobs: &AsyncJobs, forget_at: &mut Instant) -> Result<Vec<Job>> {
    let mut lanes = async_jobs.ask(async_jobs.lanes.refresh(&async_jobs.store)).await?;
    if Instant::now() >= *forget_at {
        *forget_at = Instant::now() + FORGET_EVERY;
        for lane in &lanes {
            async_jobs.ask(async_jobs.store.forget(lane.id, REPLIES_ARE_KEPT)).await?;
        }
    }
    lanes.retain(|lane| waiting(lane) > 0);
    Ok(lanes)
}

/// One shift in one of so many busy `lanes`.
async fn work(gateway: Arc<Gateway>, lane: Job, lanes: usize) {
    let Some(async_jobs) = gateway.async_jobs.get() else { return };
    let trouble = match deliver(&gateway, async_jobs, &lane, lanes).await {
        Ok(Ending::Paused(error)) => Some(format!("{} ({})", error.kind(), error.summary())),
        Ok(_) => None,
        Err(error) => Some(format!("{error:#}")),
    };
    if let Some(trouble) = trouble {
        tracing::error!(
            queue = lane.name,
            "queued calls cannot be sent just now, and will be tried again: {trouble}"
        );
        sleep(REST).await;
    }
    async_jobs.queued.notify_one();
}

/// Stops early for a reload, so that the next worker has the new router.
async fn deliver(gateway: &Gateway, async_jobs: &AsyncJobs, lane: &Job, lanes: usize) -> Result<Ending> {
    let (_delivering, setup, end) =
        (async_jobs.delivering.read().await, gateway.setup(), Instant::now() + SHIFT);
    let mut policy = Policy::new(&setup.config, &setup.router.status(), LARGEST_BODY as u64)?.unattended();
    policy.widest = policy.widest.div_ceil(lanes);
    policy.bytes_in_hand /= lanes;
    let worker =
        Worker::new(async_jobs.store.clone(), setup.router.clone(), policy, lane.clone(), WorkerId::random());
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
