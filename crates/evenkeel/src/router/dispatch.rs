//! A request's way through the cache and its route's deployments.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::sync::oneshot;

use super::response::refusal_log;
use super::stream::resume::Resumption;
use super::stream::verdict::Verdict;
use super::upstream::attempt::Reply;
use super::upstream::outbound::Outbounds;
use super::upstream::{Upstream, translation};
use super::{Body, ParsedRequest, Router, money};
use crate::boxed::boxed;
use crate::pipeline::{Plan, Prepared, Progress, RequestId, Scope, Visited, first_answer};
use crate::time::after;
use crate::{CacheUse, Error};

/// A provider's success. If its body is cut, that ends with the error.
#[derive(Debug)]
pub(crate) struct ProviderResponse {
    pub(super) head: Head,
    pub(super) body: Body,
}

impl ProviderResponse {
    /// JSON that the router has made itself. `deployment` is empty if it stands in for none.
    pub(super) fn of_our_own(deployment: Arc<str>, json: String) -> Self {
        let head = Head {
            status: StatusCode::OK,
            headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]),
            deployment,
            is_fallback: false,
            is_events: false,
            verdict: Verdict::Unchecked,
            cache: CacheUse::Miss,
        };
        Self { head, body: json.into() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) deployment: Arc<str>,
    pub(super) is_fallback: bool,
    /// Whether the body is events in the grammar of the request's API.
    pub(super) is_events: bool,
    pub(super) verdict: Verdict,
    pub(super) cache: CacheUse,
}

#[derive(Clone, Debug)]
pub(crate) struct RouteFailure {
    pub(super) error: Error,
    pub(super) deployment: Option<Arc<str>>,
}

impl From<Error> for RouteFailure {
    fn from(error: Error) -> Self {
        Self { error, deployment: None }
    }
}

impl Router {
    pub(super) async fn answer(&self, parsed: Box<ParsedRequest>) -> Result<ProviderResponse, RouteFailure> {
        let first = &self.table.upstreams[parsed.candidates[0]];
        if parsed.may_be_estimated
            && first.translates(&parsed)
            && let Some(count) = estimated_count(&parsed, first)
        {
            return Ok(count);
        }
        match &self.table.cache {
            Some(cache) if parsed.is_cacheable() => {
                Box::pin(cache.answer(parsed, |parsed| self.clone().ask_providers(parsed))).await
            }
            _ => self.clone().ask_providers(parsed).await,
        }
    }

    /// If the loser of a race is left to finish, it goes on as a task of its own.
    pub(super) async fn ask_providers(
        self,
        mut parsed: Box<ParsedRequest>,
    ) -> Result<ProviderResponse, RouteFailure> {
        if !parsed.is_resumption
            && parsed.context.client.as_ref().is_some_and(|client| client.limits_traffic())
        {
            Box::pin(self.wait_for_client(&mut parsed)).await?;
        }
        let resumption = Resumption::of(&self, &parsed);
        let (sender, mut outcome) = oneshot::channel();
        let mut work = boxed(|| self.visit_deployments(parsed, sender));
        let (outcome, is_over) = poll_fn(|cx| {
            let is_over = work.as_mut().poll(cx).is_ready();
            outcome.try_recv().map_or(Poll::Pending, |outcome| Poll::Ready((outcome, is_over)))
        })
        .await;
        if !is_over {
            tokio::spawn(work);
        }
        match resumption {
            Some(resumption) => outcome.map(|response| resumption.watch(response)),
            None => outcome,
        }
    }

    /// Waits until the request is within its client's own concurrency and rates.
    async fn wait_for_client(&self, parsed: &mut ParsedRequest) -> Result<(), Error> {
        let (context, scopes) = (parsed.context.clone(), self.scopes(parsed));
        let Some(client) = &context.client else { return Ok(()) };
        let total = scopes.iter().map(|scope| scope.target.settings.total).min().unwrap_or_default();
        let deadline = after(parsed.arrived, parsed.timeout.map_or(total, |timeout| timeout.min(total)));
        let permit =
            client.wait_turn(&scopes, (parsed.size, parsed.streams), (parsed.arrived, deadline)).await;
        context.totals.lock().queued += parsed.arrived.elapsed();
        let permit = Box::new(permit?);
        if permit.has_waited() {
            // Other members of a pool may be the least busy by now.
            parsed.candidates = self.table.candidates(parsed)?;
        }
        *context.permit.lock() = Some(permit);
        Ok(())
    }

    fn scopes(&self, parsed: &ParsedRequest) -> Vec<Arc<Scope>> {
        parsed.candidates.iter().map(|&index| self.table.upstreams[index].scope(parsed)).collect()
    }

    async fn visit_deployments(
        self,
        parsed: Box<ParsedRequest>,
        caller: oneshot::Sender<Result<ProviderResponse, RouteFailure>>,
    ) {
        let (table, route) = (&self.table, &self.table.routes.all[parsed.route]);
        let upstream = |index: usize| &table.upstreams[parsed.candidates[index]];
        let scopes = self.scopes(&parsed);
        money::prepare(table, &parsed, &scopes);
        let plan = Plan {
            scopes: &scopes,
            equals: route.equals(&parsed.candidates),
            arrived: parsed.arrived,
            client: parsed.options.client,
            timeout: parsed.timeout,
            size: parsed.size,
            is_replayable: parsed.is_replayable,
            is_stream: parsed.streams,
            tries_once: parsed.options.tries_once,
            has_planned_answer: parsed.options.has_planned_answer || parsed.may_be_estimated,
            can_leave_loser: true,
            spill_after: route.settings.spill_after,
            hedging: route.settings.hedging,
            context: Some(&parsed.context),
            histories: Default::default(),
        };
        let outbounds = Outbounds::new(scopes.len());
        let (made, request) = (&outbounds, &*parsed);
        let prepare = |index: usize| async move {
            let outbound = made.get(index, upstream(index), request, &table.resources).await;
            let outbound = outbound.map_err(|refusal| skip(request, upstream(index), &refusal))?;
            Ok(Prepared { size: outbound.size, progress: Some(Arc::default()), request: outbound })
        };
        let try_at = |index: usize, outbound, sent, progress: Option<Arc<Progress>>| {
            money::attempt(
                &self,
                upstream(index),
                &scopes[index],
                (&parsed, outbound),
                sent,
                progress.unwrap_or_default(),
            )
        };
        let (visited, kept_loser) = first_answer(&plan, &prepare, &try_at).await;
        let outcome = self.deliver(&parsed, &outbounds, visited);
        let outcome = outcome.or_else(|failure| parsed.empty_answers.take().ok_or(failure));
        if outcome.is_ok() && parsed.context.client.is_some() {
            parsed.context.permit.lock().iter().for_each(|permit| permit.answered());
        }
        let _ = caller.send(outcome.or_else(|failure| {
            match parsed.may_be_estimated && failure.error.allows_fallback() {
                true => estimated_count(&parsed, upstream(0)).ok_or(failure),
                false => Err(failure),
            }
        }));

        if let Some((kept_loser, loser)) = kept_loser {
            let rest = pin!(async {
                if let Ok(ProviderResponse { mut body, .. }) = self.deliver(&parsed, &outbounds, loser.await)
                {
                    while let Some(Ok(_)) = poll_fn(|cx| body.poll_data(cx)).await {}
                }
            });
            Box::pin(kept_loser.follow(parsed.streams, rest)).await;
        }
    }

    fn deliver(
        &self,
        parsed: &ParsedRequest,
        outbounds: &Outbounds,
        (index, result): Visited<(StatusCode, HeaderMap, Reply)>,
    ) -> Result<ProviderResponse, RouteFailure> {
        let deployment = self.table.upstreams[parsed.candidates[index]].target.name.clone();
        let translation = outbounds.translation(index);
        let ((status, headers, reply), mut attempt_guard) = result.map_err(|error| {
            let error = match &translation {
                Some(translation) => translation.error(error),
                None => error,
            };
            RouteFailure { error, deployment: Some(deployment.clone()) }
        })?;
        let hides_usage = attempt_guard.funds().is_some_and(|funds| funds.is_under_limit())
            && reply.is_events()
            && money::lacks_usage(parsed);
        let (is_events, verdict) = (reply.is_events(), reply.verdict());
        let body = reply.into_body(attempt_guard);
        let body = if hides_usage { money::hide_usage(body) } else { body };
        let is_fallback =
            index > 0 && index >= self.table.routes.all[parsed.route].equals(&parsed.candidates);
        let head =
            Head { status, headers, deployment, is_fallback, is_events, verdict, cache: CacheUse::Miss };
        Ok(ProviderResponse { head, body })
    }
}

/// Passes over a deployment that cannot take a request. The caller hears `refusal` only if no other does better.
fn skip(parsed: &ParsedRequest, upstream: &Upstream, refusal: &Error) -> Error {
    let request = parsed.context.id.as_ref().map(RequestId::as_str);
    refusal_log::log(refusal.kind(), request, Some(upstream.name()), &refusal.summary());
    refusal.clone().skipping_deployment()
}

fn estimated_count(parsed: &ParsedRequest, upstream: &Upstream) -> Option<ProviderResponse> {
    Some(ProviderResponse::of_our_own(upstream.target.name.clone(), translation::count_tokens(parsed)?))
}
