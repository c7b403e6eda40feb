//! Has the queued rows answered, by ordinary calls or through a Batch API.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use evenkeel_queue::store::{Job, WorkerId};
use evenkeel_queue::within::BatchRun;
use evenkeel_queue::worker::{Ending, Stop, Trial, Worker};
use tokio::sync::watch;

use super::{Loaded, Pipeline};

const SHORTEST_SAFE_WITHIN: Duration = Duration::from_secs(3600);

impl Pipeline<'_> {
    /// `time_per_row` is that of ordinary calls, and `folder` is for temporary files.
    pub(super) async fn drain(
        &self,
        job: &Job,
        loaded: &Loaded,
        time_per_row: Duration,
        folder: &Path,
        stop: watch::Receiver<Stop>,
    ) -> Result<Ending> {
        let Self { runner, plan, store } = self;
        let blame = |error| store.blame(error);
        if let Some(deployment) = &loaded.lacks_batch_api {
            return Ok(Ending::no_batch_api(
                deployment,
                "it is a cloud's, or this call cannot go in a batch",
            ));
        }
        if let Some(within) = runner.within.filter(|_| loaded.counts.to_ask > 0) {
            store
                .set_deadline(job.id, within, runner.started.elapsed(), time_per_row)
                .await
                .map_err(blame)?;
            if within < SHORTEST_SAFE_WITHIN {
                runner.say("warning: with --within under an hour the job may be late, since a provider can take ten minutes to cancel a batch.");
            }
        }
        if loaded.counts.to_ask == 0 && store.submissions(job.id).await.map_err(blame)?.is_empty() {
            store.clear_deadline(job.id).await.map_err(blame)?;
            return Ok(Ending::Drained);
        }

        // Rows that are sent again beside others that were answered are expected to fail alike.
        let has_worked = loaded.counts.answered > 0;
        let has_trial = plan.has_trial && !(has_worked && runner.redrive);
        let run = BatchRun {
            store: store.clone(),
            router: runner.router.clone(),
            policy: plan.policy,
            job: job.clone(),
            worker: WorkerId::random(),
            task: plan.task.clone(),
            targets: loaded.batch_targets.clone(),
            cap: runner.max_cost.map(|dollars| (dollars * 1e9).round() as u64),
            has_trial,
            // The demo's provider ends with the run.
            asks_lost_rows: runner.redrive || runner.config.is_demo,
            folder: folder.into(),
        };
        // Each worker counts its own cost, so each has an id of its own.
        let presences = std::cell::RefCell::new(vec![store.announce(run.worker)]);
        let new_worker = || {
            let id = WorkerId::random();
            presences.borrow_mut().push(store.announce(id));
            let mut worker = Worker::new(store.clone(), runner.router.clone(), plan.policy, job.clone(), id)
                .with_task(plan.task.clone());
            if has_trial {
                worker = worker.with_trial(Trial::new(has_worked));
            }
            if let Some(dollars) = runner.max_cost {
                worker = worker.with_cost_cap(dollars);
            }
            worker
        };
        let goal = job.totals.answered + job.totals.dead + loaded.counts.to_ask;
        let ending = run
            .run(new_worker, stop, runner.console.progress(&runner.router, goal), &|line| runner.say(line))
            .await?;
        match ending {
            Ending::Drained => store.clear_deadline(job.id).await.map_err(blame)?,
            Ending::Hopeless(_) => store.forget_repairs(job.id).await.map_err(blame)?,
            _ => {}
        }
        Ok(ending)
    }
}
