//! A deployment's Batch API: what a request is sent there as, the calls about batches, and their cost.
//!
//! These calls have limits of their own at the provider, so they go round admission and the health model.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_core::classify::failure;
use evenkeel_core::pipeline::{KeyOwner, Scope};
use evenkeel_core::spend::Nanos;
use evenkeel_core::{Error, ErrorKind, Usage};
use evenkeel_providers::batches::batch_url;
use evenkeel_providers::endpoint::Endpoint;
use evenkeel_providers::{prompt, reply};
use http::{HeaderMap, Method, Request, StatusCode};

use crate::upstream::Upstream;
use crate::upstream::document::{no_answer, usage_or};
use crate::upstream::outbound::{Outbound, Outbounds};
use crate::upstream::unpack::unpack;
use crate::{Body, CallOptions, ParsedRequest, Payload, Router, money};

const LONGEST_ERROR: usize = 1 << 20;

/// A request, as the first deployment of its route would be sent it.
pub struct BatchRow {
    pub deployment: Arc<str>,
    pub model: String,
    pub url: &'static str,
    pub body: Bytes,
    pub is_translated: bool,
    pub is_replayable: bool,
    pub estimate: Usage,
    /// The most that it can cost in a batch, if the price is known.
    pub most_cost: Option<Nanos>,
    /// As an ordinary call: with all of its cap, or if it has none, with a typical answer.
    pub ordinary_cost: Nanos,
}

/// One deployment's account, for batches of one model.
pub struct BatchAccount {
    router: Router,
    upstream: Upstream,
    scope: Scope,
}

impl Upstream {
    /// What a batch would call the request's endpoint, if this deployment has a Batch API that we speak.
    pub(crate) fn batch_url(&self, parsed: &ParsedRequest) -> Option<&'static str> {
        match self.translation.api.filter(|_| self.translates(parsed)) {
            _ if self.cloud.is_some() => None,
            Some(api) => batch_url(&prompt::path(api, "")),
            None => batch_url(parsed.uri.path()).filter(|_| parsed.endpoint.is_model_call()),
        }
    }
}

fn half(cost: Nanos) -> Nanos {
    cost.div_ceil(2)
}

impl Router {
    #[doc(hidden)]
    pub async fn batch_row(&self, request: Request<Bytes>) -> Result<BatchRow, Error> {
        let parsed = ParsedRequest::unrecorded(request, CallOptions::default())?;
        let upstream = self.first_on_route(&parsed)?;
        let url = upstream.batch_url(&parsed);
        let url =
            url.ok_or_else(|| Error::new(ErrorKind::InvalidRequest, "this call cannot go in a batch"))?;
        let outbound = self.outbound(upstream, &parsed).await?;
        let scope = upstream.scope(&parsed);
        let ordinary =
            if parsed.size.output_cap.is_some() { parsed.size.declared() } else { parsed.size.typical() };
        Ok(BatchRow {
            deployment: upstream.target.name.clone(),
            model: upstream.model_for(&parsed).into(),
            url,
            body: outbound.request(upstream, &parsed).await.into_body().into_bytes(),
            is_translated: outbound.translation.is_some(),
            is_replayable: parsed.is_replayable,
            estimate: parsed.size.typical(),
            most_cost: scope.most_cost(outbound.size, &money::terms_of(&self.table, &parsed).await).map(half),
            ordinary_cost: scope.cost(ordinary).unwrap_or(0),
        })
    }

    /// Puts the answer to a row that was translated in the API of its `request`.
    #[doc(hidden)]
    pub async fn translate_batch_answer(
        &self,
        request: Request<Bytes>,
        answer: Bytes,
    ) -> Result<Bytes, Error> {
        let parsed = ParsedRequest::unrecorded(request, CallOptions::default())?;
        let outbound = self.outbound(self.first_on_route(&parsed)?, &parsed).await?;
        match &outbound.translation {
            Some(translation) => translation.reply(answer, &self.table.resources).await,
            None => Err(Error::new(
                ErrorKind::InvalidResponse,
                "the deployment no longer translates this request",
            )),
        }
    }

    /// `None` if no deployment has this address. Of several, the one of this name is taken.
    #[doc(hidden)]
    pub fn batch_account(&self, deployment: &str, base_url: &str, model: &str) -> Option<BatchAccount> {
        let at_address =
            self.table.deployments().iter().filter(|upstream| upstream.base_url.shown() == base_url);
        let upstream = at_address.min_by_key(|upstream| upstream.name() != deployment)?.clone();
        let scope = Scope::new(upstream.target.clone(), model, KeyOwner::Deployment);
        Some(BatchAccount { router: self.clone(), upstream, scope })
    }

    fn first_on_route(&self, parsed: &ParsedRequest) -> Result<&Upstream, Error> {
        let route = &self.table.routes.all[self.table.route_for(parsed)?];
        let first =
            route.members().map(|index| &self.table.upstreams[index]).find(|upstream| upstream.takes(parsed));
        first
            .ok_or_else(|| Error::new(ErrorKind::ModelNotFound, "no deployment of the route serves this API"))
    }

    async fn outbound(&self, upstream: &Upstream, parsed: &ParsedRequest) -> Result<Arc<Outbound>, Error> {
        Outbounds::new(1).get(0, upstream, parsed, &self.table).await
    }
}

impl BatchAccount {
    /// Sends `body` with the method, path and headers of `head`, once. Gives the body of a success.
    pub async fn send(&self, head: Request<Bytes>, body: Payload) -> Result<Body, Error> {
        let parsed = ParsedRequest::unrecorded(head, CallOptions::default()).map_err(Error::unsent)?;
        let outbound = self.router.outbound(&self.upstream, &parsed).await.map_err(Error::unsent)?;
        let request = outbound.request(&self.upstream, &parsed).await.map(|_| body);
        let (mut head, body) = self.router.transport.send(request).await?.into_parts();
        let mut body = unpack(&mut head.headers, body);
        if head.status.is_success() {
            return Ok(body);
        }
        let mut said = Vec::new();
        while said.len() < LONGEST_ERROR
            && let Some(Ok(piece)) = std::future::poll_fn(|cx| body.poll_data(cx)).await
        {
            said.extend(piece);
        }
        Err(failure(head.status, head.headers, said.into(), self.now()))
    }

    /// Judges a row's reply as that of an ordinary call to `url`, and gives its usage.
    pub fn judge(&self, url: &str, status: u16, body: &Bytes, estimate: Usage) -> Result<Usage, Error> {
        let (status, headers) =
            (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), HeaderMap::new());
        if !status.is_success() {
            return Err(failure(status, headers, body.clone(), self.now()));
        }
        match reply::answer(&Endpoint::of(&Method::POST, url, &headers), body) {
            Ok(answer) => Ok(usage_or(answer.usage, estimate)),
            Err(why) => Err(no_answer(why, (status, headers), body.clone(), self.now())),
        }
    }

    /// Half of the ordinary price, whichever tier the reply names.
    pub fn cost(&self, mut usage: Usage) -> Option<Nanos> {
        usage.extras.tier = None;
        self.scope.cost(usage).map(half)
    }

    /// What the spend limit leaves, if there is one.
    pub async fn free_money(&self) -> Option<Nanos> {
        Some(self.scope.spend_limit()?.free(self.now()).await)
    }

    /// Sets money aside under the spend limit until the batch with this `key` is settled.
    pub async fn pledge(&self, key: u128, amount: Nanos) -> Result<(), Error> {
        match self.scope.spend_limit() {
            Some(limit) if amount > 0 => limit.pledge(key, amount, self.now()).await,
            _ => Ok(()),
        }
    }

    /// Enters a batch in the ledger. A note there keeps it from being entered again after a kill.
    pub async fn settle(&self, key: u128, answers: u64, usage: Usage, cost: Nanos) -> Result<(), String> {
        let table = &self.router.table;
        if !table.records_usage && self.scope.spend_limit().is_none() {
            return Ok(());
        }
        let notes = table.ledger.read_notes(&[key]).await?;
        if notes.iter().any(Option::is_some) {
            return Ok(());
        }
        if let Some(limit) = self.scope.spend_limit() {
            limit.redeem(key, cost, self.now());
        }
        if table.records_usage && answers > 0 {
            self.scope.record_batch(&table.ledger, answers, usage, self.cost(usage).map(|_| cost));
        }
        table.ledger.write_note(key, Some("settled".into()));
        // The answer to this shows that all of the above was written.
        table.ledger.read_notes(&[key]).await.map(drop)
    }

    fn now(&self) -> SystemTime {
        self.router.env().date()
    }
}
