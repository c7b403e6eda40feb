//! What a host of the router (the gateway, the batch runner, an adapter) says about one request.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use evenkeel_core::pipeline::billing::RequestBilling;
use evenkeel_core::pipeline::{Client, RequestContext, RequestId};
use evenkeel_core::{Priority, SpendLimit};

use crate::routing::outline::StepId;

/// A request extension. A request without it has the defaults.
#[derive(Clone, Debug, Default)]
pub struct CallOptions {
    /// Stands for whoever sent the request, so that clients take turns in a queue and own what they store at a
    /// provider. Zero is no client.
    pub client: u64,
    /// The client's name and limits, if it has them.
    pub named_client: Option<Arc<Client>>,
    /// The client and the request can lower it.
    pub priority: Priority,
    /// That of the batch job that the request is a row of.
    pub job_limit: Option<SpendLimit>,
    /// Goes into errors, log lines and spans. A request that has one is reported when it ends.
    pub id: Option<RequestId>,
    /// Where a provider's key would stand, the request has the gateway's own, which must not be forwarded.
    pub holds_client_key: bool,
    /// Nothing says that the caller may use a stored key, so only deployments that hold none may be called.
    pub is_stranger: bool,
    /// Each deployment is tried once, because the caller redelivers on its own.
    pub tries_once: bool,
    /// It is a test of this one step of a route, which nothing else may answer or finish.
    pub only_step: Option<StepId>,
    /// The caller has something to fall back on, so it does not wait for an outage to end.
    pub fails_fast: bool,
    /// A held stream is never opened early, so every attempt starts before the response does.
    pub skips_keep_alives: bool,
    /// The prompt counts as this many tokens longer, so that a simulation need not write it out.
    pub omitted_tokens: u64,
    /// Is given the time at which the request first left for a provider. Until then, dropping the call costs
    /// nothing. The response then carries a `Receipt`.
    pub departure: Option<Arc<OnceLock<Instant>>>,
}

impl CallOptions {
    /// The options in `extensions`, which are added if there are none yet.
    pub fn of(extensions: &mut http::Extensions) -> &mut Self {
        extensions.get_or_insert_default()
    }

    pub(crate) fn take_context(&mut self) -> Arc<RequestContext> {
        Arc::new(RequestContext {
            id: self.id,
            client: self.named_client.take(),
            billing: RequestBilling::of_job(self.job_limit.take()),
            ..RequestContext::default()
        })
    }
}
