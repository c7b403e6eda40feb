//! A request's way through the cache and its route's deployments.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::{HeaderMap, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::answer::{Head, ProviderResponse, RouteFailure};
use super::handover::Running;
use super::response::refusal_log;
use super::stream::resume::Resumption;
use super::upstream::attempt::{Reply, Visit};
use super::upstream::outbound::Outbounds;
use super::upstream::{Upstream, translation};
use super::{ParsedRequest, Router, money};
use evenkeel_core::boxed::boxed;
use evenkeel_core::pipeline::{Answered, Delivery, Plan, Prepared, Progress, Scope, Waiting, drive};
use evenkeel_core::policy::request::{Hedging, Terms};
use evenkeel_core::{CacheUse, Error};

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

    /// What outlives the caller goes on as a task of its own: a probe, the loser of a race, or a call that is kept
    /// for the SDK's retry.
    pub(super) async fn ask_providers(
        self,
        mut parsed: Box<ParsedRequest>,
    ) -> Result<ProviderResponse, RouteFailure> {
        if let Some(running) = self.table.runtime.handovers.take(&parsed) {
            return Box::pin(self.table.runtime.handovers.follow(&parsed, running)).await;
        }
        if !parsed.is_resumption
            && parsed.context.client.as_ref().is_some_and(|client| client.limits_traffic())
        {
            Box::pin(self.wait_for_client(&mut parsed)).await?;
        }
        let resumption = Resumption::of(&self, &parsed);
        let (sender, mut outcome) = oneshot::channel();
        let parsed = Arc::<ParsedRequest>::from(parsed);
        let mut work = boxed(|| self.clone().visit_deployments(parsed.clone(), sender));
        let mut sdk_timeout = pin!(parsed.hands_over_at().map(sleep_until));
        let (result, is_over) = poll_fn(|cx| {
            let is_over = work.as_mut().poll(cx).is_ready();
            match outcome.try_recv() {
                Ok(result) => Poll::Ready((Some(result), is_over)),
                Err(_) => sdk_timeout
                    .as_mut()
                    .as_pin_mut()
                    .map_or(Poll::Pending, |timer| timer.poll(cx))
                    .map(|()| (None, is_over)),
            }
        })
        .await;
        let task = (!is_over).then(|| tokio::spawn(work).abort_handle());
        let Some(outcome) = result else {
            return Err(self
                .table
                .runtime
                .handovers
                .keep(&parsed, Running { outcome, task, context: parsed.context.clone() }));
        };
        match resumption {
            Some(resumption) => outcome.map(|response| resumption.watch(response)),
            None => outcome,
        }
    }

    /// Waits until the request is within its client's own concurrency and rates.
    async fn wait_for_client(&self, parsed: &mut ParsedRequest) -> Result<(), Error> {
        let (context, scopes) = (parsed.context.clone(), self.scopes(parsed));
        let Some(client) = &context.client else { return Ok(()) };
        let terms = Terms { timeout: parsed.timeout, ..Terms::new(parsed.arrived) };
        let mut plan = Plan::new(&scopes, terms, parsed.class, parsed.size);
        plan.priority = parsed.priority;
        plan.set_timeouts(parsed.overrides.timeouts);
        *context.waiting.lock() = Some(Waiting { deployment: None, since: parsed.arrived });
        let permit = client.wait_turn(&plan).await;
        *context.waiting.lock() = None;
        context.totals.lock().queued += parsed.arrived.elapsed();
        let permit = Box::new(permit?);
        if permit.has_waited {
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
        parsed: Arc<ParsedRequest>,
        caller: oneshot::Sender<Result<ProviderResponse, RouteFailure>>,
    ) {
        let (table, route) = (&self.table, &self.table.routes.all[parsed.route]);
        let upstream = |index: usize| &table.upstreams[parsed.candidates[index]];
        let scopes = self.scopes(&parsed);
        money::prepare(table, &parsed, &scopes).await;
        let terms = Terms {
            arrived: parsed.arrived,
            // The SDK's timeout for one try does not end a call that its retry can take over.
            timeout: if parsed.hands_over_at().is_some() {
                parsed.read_timeout.and_then(|read| read.whole)
            } else {
                parsed.timeout
            },
            patience: parsed.patience,
            pool_size: route.pool_size(&parsed.candidates).max(1),
            spill_after: route.settings.spill_after,
            hedging: if parsed.options.only_step.is_some() { Hedging::Off } else { route.settings.hedging },
            is_replayable: parsed.is_replayable,
            can_outlive: true,
            tries_once: parsed.options.tries_once,
            fails_fast: parsed.options.fails_fast || parsed.may_be_estimated,
        };
        let mut plan = Plan::new(&scopes, terms, parsed.class, parsed.size);
        plan.started = Instant::now();
        plan.client = parsed.options.client;
        plan.priority = parsed.priority;
        plan.set_timeouts(parsed.overrides.timeouts);
        plan.can_hold = parsed.streams && parsed.can_be_held(table);
        plan.context = Some(&parsed.context);
        let outbounds = Outbounds::new(scopes.len());
        let (made, request) = (&outbounds, &*parsed);
        let prepare = |index: usize| async move {
            let outbound = made.get(index, upstream(index), request, table).await;
            let outbound = outbound.map_err(|refusal| skip(request, upstream(index), &refusal))?;
            Ok(Prepared { size: outbound.size, progress: Some(Arc::default()), request: outbound })
        };
        let try_at = |index: usize, outbound, sent, progress: Option<Arc<Progress>>| {
            let (upstream, scope) = (upstream(index), &scopes[index]);
            let visit = Visit { router: &self, upstream, scope, parsed: request, outbounds: made, index };
            visit.attempt(outbound, sent, progress.unwrap_or_default())
        };
        drive(&plan, prepare, try_at, |index, delivery| {
            let outcome = self.deliver(&parsed, &outbounds, index, delivery.and_then(Answered::keep_guard));
            let outcome = outcome.or_else(|failure| parsed.empty_answers.take().ok_or(failure));
            let _ = caller.send(outcome.or_else(|failure| {
                match parsed.may_be_estimated && failure.error.allows_fallback() {
                    true => estimated_count(&parsed, upstream(0)).ok_or(failure),
                    false => Err(failure),
                }
            }));
        })
        .await;
    }

    fn deliver(
        &self,
        parsed: &ParsedRequest,
        outbounds: &Outbounds,
        index: usize,
        result: Delivery<(StatusCode, HeaderMap, Reply)>,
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
            index > 0 && index >= self.table.routes.all[parsed.route].pool_size(&parsed.candidates);
        let head =
            Head { status, headers, deployment, is_fallback, is_events, verdict, cache: CacheUse::Miss };
        Ok(ProviderResponse { head, body })
    }
}

/// Passes over a deployment that cannot take a request. The caller hears `refusal` only if no other does better.
fn skip(parsed: &ParsedRequest, upstream: &Upstream, refusal: &Error) -> Error {
    let request = parsed.context.request_id();
    refusal_log::log(refusal.kind(), request, Some(upstream.name()), &refusal.summary());
    refusal.clone().skipping_deployment()
}

fn estimated_count(parsed: &ParsedRequest, upstream: &Upstream) -> Option<ProviderResponse> {
    Some(ProviderResponse::of_our_own(upstream.target.name.clone(), translation::count_tokens(parsed)?))
}
