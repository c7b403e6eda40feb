//! A request's way through the cache and its route's deployments.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::attempt::{Reply, attempt};
use super::flow::{Flowing, Piped};
use super::{Body, Job, Router};
use crate::pipeline::{Plan, Progress, first_answer};
use crate::{CacheUse, Error};

/// A provider's success. If its body is cut, that ends with the error.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) head: Head,
    pub(super) body: Body,
}

#[derive(Clone, Debug)]
pub(super) struct Head {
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
            Some(cache) if job.is_cacheable() => Box::pin(cache.answer(self, job)).await,
            _ => self.ask_providers(&job).await,
        }
    }

    pub(super) async fn ask_providers(&self, job: &Job) -> Result<Answer, Failure> {
        let (table, route) = (&self.table, &self.table.routes[job.route]);
        let upstream = |index: usize| &table.upstreams[job.candidates[index]];
        let scopes: Vec<_> = (0..job.candidates.len()).map(|index| upstream(index).scope(job)).collect();
        let plan = Plan {
            scopes: &scopes,
            arrived: job.arrived,
            timeout: job.timeout,
            size: job.size,
            is_replayable: job.is_replayable,
            is_stream: job.streams,
            tries_once: job.options.tries_once,
            spill_after: route.spill_after,
            hedge_after: route.hedge_after,
            tally: Some(&job.tally),
        };
        let try_at = |index: usize, sent, progress: Option<Arc<Progress>>| {
            attempt(self, upstream(index), &scopes[index], job, sent, progress.unwrap_or_default())
        };
        let (index, result) = first_answer(&plan, |_| Some(Arc::default()), try_at).await;

        let deployment = upstream(index).target.name.clone();
        let ((status, headers, reply), ticket) =
            result.map_err(|error| Failure { error, deployment: Some(deployment.clone()) })?;
        let home = table.home_for(job, &deployment);
        let is_events = matches!(reply, Reply::Events(_) | Reply::Whole { is_events: true, .. });
        let body = match reply {
            Reply::Whole { bytes, id, .. } => {
                ticket.answered();
                home.zip(id).inspect(|(home, id)| home.remember(id));
                bytes.into()
            }
            Reply::Events(guard) => Body::new(Flowing::new(guard, ticket, home)),
            Reply::Opaque(body) => Body::new(Piped::new(body, ticket)),
        };
        let head =
            Head { status, headers, deployment, is_fallback: index > 0, is_events, cache: CacheUse::Miss };
        Ok(Answer { head, body })
    }
}
