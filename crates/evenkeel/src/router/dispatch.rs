//! A request's way through the cache and its route's deployments.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;

use super::upstream::attempt::{Reply, attempt};
use super::upstream::outbound::Outbound;
use super::{Body, Job, Router};
use crate::pipeline::{Plan, Prepared, Progress, Visited, first_answer};
use crate::{CacheUse, Error};

/// A provider's success. If its body is cut, that ends with the error.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) head: Head,
    pub(super) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) deployment: Arc<str>,
    pub(super) is_fallback: bool,
    /// Whether the body is events in the grammar of the request's API.
    pub(super) is_events: bool,
    pub(super) cache: CacheUse,
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) deployment: Option<Arc<str>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, deployment: None }
    }
}

impl Router {
    pub(super) async fn answer(&self, job: Job) -> Result<Answer, Failure> {
        match &self.table.cache {
            Some(cache) if job.is_cacheable() => {
                Box::pin(cache.answer(job, |job| self.clone().ask_providers(job))).await
            }
            _ => self.clone().ask_providers(job).await,
        }
    }

    /// If the loser of a race is left to finish, it goes on as a task of its own.
    async fn ask_providers(self, job: Job) -> Result<Answer, Failure> {
        let (sender, mut outcome) = oneshot::channel();
        let mut work = Box::pin(self.visit_deployments(job, sender));
        let (outcome, is_over) = poll_fn(|cx| {
            let is_over = work.as_mut().poll(cx).is_ready();
            outcome.try_recv().map_or(Poll::Pending, |outcome| Poll::Ready((outcome, is_over)))
        })
        .await;
        if !is_over {
            tokio::spawn(work);
        }
        outcome
    }

    async fn visit_deployments(self, job: Job, caller: oneshot::Sender<Result<Answer, Failure>>) {
        let (table, route) = (&self.table, &self.table.routes[job.route]);
        let upstream = |index: usize| &table.upstreams[job.candidates[index]];
        let scopes: Vec<_> = (0..job.candidates.len()).map(|index| upstream(index).scope(&job)).collect();
        let plan = Plan {
            scopes: &scopes,
            arrived: job.arrived,
            client: job.options.client,
            timeout: job.timeout,
            size: job.size,
            is_replayable: job.is_replayable,
            is_stream: job.streams,
            tries_once: job.options.tries_once,
            has_planned_answer: job.options.has_planned_answer,
            can_leave_loser: true,
            spill_after: route.spill_after,
            hedging: route.hedging,
            tally: Some(&job.tally),
            histories: Default::default(),
        };
        let outbounds: Vec<_> = scopes.iter().map(|_| OnceLock::new()).collect();
        let prepare = |index: usize| {
            let made = outbounds[index].get_or_init(|| Outbound::new(upstream(index), &job));
            let outbound = made.as_ref().map_err(Error::clone)?;
            Ok(Prepared { size: outbound.size, progress: Some(Arc::default()), request: outbound })
        };
        let try_at = |index: usize, outbound, sent, progress: Option<Arc<Progress>>| {
            attempt(
                &self,
                upstream(index),
                &scopes[index],
                (&job, outbound),
                sent,
                progress.unwrap_or_default(),
            )
        };
        let (visited, witness) = first_answer(&plan, &prepare, &try_at).await;
        let _ = caller.send(self.deliver(&job, visited));

        if let Some((witness, loser)) = witness {
            let rest = pin!(async {
                if let Ok(Answer { mut body, .. }) = self.deliver(&job, loser.await) {
                    while let Some(Ok(_)) = poll_fn(|cx| body.poll_data(cx)).await {}
                }
            });
            Box::pin(witness.follow(job.streams, rest)).await;
        }
    }

    fn deliver(
        &self,
        job: &Job,
        (index, result): Visited<(StatusCode, HeaderMap, Reply)>,
    ) -> Result<Answer, Failure> {
        let deployment = self.table.upstreams[job.candidates[index]].target.name.clone();
        let ((status, headers, reply), ticket) =
            result.map_err(|error| Failure { error, deployment: Some(deployment.clone()) })?;
        let (is_events, body) = (reply.is_events(), reply.into_body(ticket));
        let head =
            Head { status, headers, deployment, is_fallback: index > 0, is_events, cache: CacheUse::Miss };
        Ok(Answer { head, body })
    }
}
