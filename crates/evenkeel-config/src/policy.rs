//! Lays a deployment's own settings over the file's, and hands them to the library's builders.

use evenkeel::router::{Cache, Deployment, Overrides, Route};
use evenkeel::{Backoff, Pipeline, PipelineBuilder, Price};

use crate::file::{self, File};
use crate::values::{Growth, Span};

/// Calls a builder's method only for a value that is set, so that defaults stay the library's.
pub(super) trait Set: Sized {
    fn set<T>(self, value: Option<T>, method: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => method(self, value),
            None => self,
        }
    }

    fn span(self, value: Option<Span>, method: impl FnOnce(Self, std::time::Duration) -> Self) -> Self {
        self.set(value.map(|span| span.0), method)
    }
}

impl<Builder> Set for Builder {}

pub(super) fn pipeline(file: &File, name: &str, own: &file::Deployment) -> PipelineBuilder {
    use PipelineBuilder as P;
    let mut builder = Pipeline::builder(name).preset(file.preset.into()).set(backoff(file, own), P::backoff);
    let layers = [(&file.retry, &file.timeouts, &file.breaker), (&own.retry, &own.timeouts, &own.breaker)];
    for (retry, timeouts, breaker) in layers {
        builder = builder
            .set(retry.max_attempts, P::max_attempts)
            .span(retry.max_delay, P::max_delay)
            .set(retry.budget, P::retry_budget)
            .span(timeouts.total, P::total_timeout)
            .span(timeouts.attempt, P::attempt_timeout)
            .span(timeouts.first_token, P::first_token_timeout)
            .span(timeouts.idle, P::idle_timeout)
            .set(breaker.enabled, P::breaker)
            .set(breaker.failure_ratio, P::failure_ratio)
            .set(breaker.min_throughput, P::min_throughput)
            .span(breaker.window, P::breaker_window)
            .span(breaker.break_duration, P::break_duration)
            .span(breaker.wait_out, P::wait_out);
    }
    builder
        .set(own.concurrency, |builder, running| {
            builder.concurrency(running, evenkeel_core::policy::settings::DEFAULT_QUEUE)
        })
        .set(own.adaptive_concurrency, P::adaptive_concurrency)
        .set(own.queue, P::queue)
        .set(own.requests_per_minute, P::requests_per_minute)
        .set(own.tokens_per_minute, P::tokens_per_minute)
        .span(own.burst, P::burst)
        .set(own.price.map(price), P::price)
}

/// `None` if nothing about it is set, which lets the engine wait less where that is safe.
fn backoff(file: &File, own: &file::Deployment) -> Option<Backoff> {
    let (own, all) = (&own.retry, &file.retry);
    [own, all]
        .iter()
        .find(|retry| retry.delay.is_some() || retry.backoff.is_some() || retry.jitter.is_some())?;
    let usual = evenkeel::Preset::from(file.preset)
        .settings()
        .backoff
        .delay
        .set(own.max_delay.or(all.max_delay), |delay, cap| delay.min(cap.0));
    let delay = own.delay.or(all.delay).map_or(usual, |span| span.0);
    let backoff = match own.backoff.or(all.backoff) {
        Some(Growth::Constant) => Backoff::constant(delay),
        Some(Growth::Linear) => Backoff::linear(delay),
        Some(Growth::Exponential) | None => Backoff::exponential(delay),
    };
    Some(backoff.set(own.jitter.or(all.jitter), Backoff::jitter))
}

fn price(price: file::Price) -> Price {
    Price::new(price.input, price.output)
        .set(price.cache_read, Price::with_cache_read)
        .set(price.cache_write, Price::with_cache_write)
}

/// All of a deployment but its stored key.
pub(super) fn deployment(file: &File, own: &file::Deployment, policy: PipelineBuilder) -> Deployment {
    let deployment = Deployment::new(&own.base_url, policy)
        .set(own.forward_key.then_some(()), |deployment, ()| deployment.forward_key())
        .set(own.auth_header.as_ref(), Deployment::auth_header)
        .set(own.model.as_ref(), Deployment::model)
        .set(own.apis.clone(), Deployment::apis)
        .set(own.translate_to, Deployment::translate_to)
        .set(own.weight, Deployment::weight)
        .set(own.resume_with.map(Into::into), Deployment::resume_with)
        .set(own.base_model.as_ref(), Deployment::base_model)
        .set(own.max_output_tokens, Deployment::max_output_tokens)
        .set(own.streams.commit.or(file.streams.commit).map(Into::into), Deployment::commit)
        .span(own.streams.keepalive.or(file.streams.keepalive), |deployment, every| {
            deployment.keep_alive(Some(every).filter(|every| !every.is_zero()))
        });
    let deployment = own.drop.iter().fold(deployment, Deployment::drop_field);
    let deployment = own.allow_paths.iter().fold(deployment, Deployment::allow_path);
    own.headers.iter().fold(deployment, |deployment, (name, value)| deployment.header(name, value))
}

pub(super) fn overrides(streams: &file::Streams, timeouts: &file::Timeouts) -> Overrides {
    Overrides::default()
        .set(streams.commit.map(Into::into), Overrides::commit)
        .span(streams.keepalive, |own, every| own.keep_alive(Some(every).filter(|every| !every.is_zero())))
        .span(timeouts.total, Overrides::total_timeout)
        .span(timeouts.attempt, Overrides::attempt_timeout)
        .span(timeouts.first_token, Overrides::first_token_timeout)
        .span(timeouts.idle, Overrides::idle_timeout)
}

pub(super) fn route(model: &str, route: &file::Route) -> Route {
    let steps = route.deployments.iter().map(|step| step.0.clone()).collect();
    Route::of_steps(model, steps)
        .overrides(overrides(&route.streams, &route.timeouts))
        .span(route.spill_after, Route::spill_after)
        .set(route.hedge_after, |route, hedge| match hedge.0 {
            Some(wait) => route.hedge_after(wait.0),
            None => route.no_hedging(),
        })
}

pub(super) fn cache(cache: &file::Cache) -> Cache {
    Cache::new(cache.ttl.0)
        .span(cache.stale_if_error, Cache::stale_if_error)
        .set(cache.max_size.map(|size| size.0), Cache::max_size)
}
