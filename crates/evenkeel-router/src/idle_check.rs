//! Asks a deployment for its models, which is free, to find a dead key, host or model before a call needs it.
//!
//! A check goes past the pipeline. It takes no permit, is not counted as a call, and never keeps one from being tried.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::Endpoint;
use http::Request;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::time::timeout;

use crate::inbound::options::CallOptions;
use crate::upstream::Upstream;
use crate::upstream::attempt::http_error;
use crate::upstream::document::DocumentReader;
use crate::upstream::outbound::Outbounds;
use crate::{ParsedRequest, Router};

/// Longer than a transport takes to give up on a connection, which is a finding.
const TIMEOUT: Duration = Duration::from_secs(20);
const ENDS_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?');

/// What a check has shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// Nothing is known to be wrong. A server that has no list, or hides it from this key, is as good as any.
    Reachable,
    /// The cause, in a full sentence of our own.
    Down(String),
    /// It timed out or failed in a way that may pass, or it cannot be checked.
    Inconclusive,
}

impl Router {
    /// Checks the deployment of that name, and each model that a route would ask it for.
    #[doc(hidden)]
    pub async fn check_deployment(&self, name: &str) -> Finding {
        let Some(upstream) = self.table.upstream(name).filter(|upstream| !upstream.forwards_key()) else {
            return Finding::Inconclusive;
        };
        let mut finding = Finding::Inconclusive;
        // A key that is refused in one API's header may be meant for another's.
        for dialect in dialects(upstream) {
            let has_beta = dialect == Dialect::Gemini && upstream.apis.is_some();
            let path = if has_beta { "/v1beta/models" } else { "/v1/models" };
            let Err(error) = self.get(upstream, dialect, path).await else {
                return self.look_up_models(upstream, dialect).await;
            };
            if !refuses_key(&error) {
                return judge(&error);
            }
            finding = Finding::Down(format!("It rejects its API key ({}).", error.summary()));
        }
        finding
    }

    /// A list leaves out aliases, so each model is asked for by name.
    async fn look_up_models(&self, upstream: &Upstream, dialect: Dialect) -> Finding {
        // There a `model` is the name of the customer's own deployment, which is in no catalogue.
        if upstream.cloud.is_some() || upstream.base_url.host().contains("azure") {
            return Finding::Reachable;
        }
        let version = if dialect == Dialect::Gemini { "v1beta" } else { "v1" };
        for model in self.models_asked_of(upstream.name()) {
            let name = model.strip_prefix("models/").unwrap_or(model);
            let path = format!("/{version}/models/{}", utf8_percent_encode(name, ENDS_PATH));
            match self.get(upstream, dialect, &path).await {
                Err(error) if denies_model(&error, name) => {
                    return Finding::Down(format!("It says that the model {model:?} does not exist."));
                }
                Err(error) if error.kind().is_retryable() && error.status() != Some(404) => {
                    return Finding::Inconclusive;
                }
                _ => {}
            }
        }
        Finding::Reachable
    }

    fn models_asked_of(&self, deployment: &str) -> BTreeSet<&str> {
        let mut models = BTreeSet::new();
        for route in &self.table.routes.all {
            let asked = (!route.is_pattern()).then_some(&*route.name);
            let members = route.step_of.keys().map(|&index| &self.table.upstreams[index]);
            let own = members.filter(|member| member.name() == deployment);
            models.extend(own.filter_map(|member| member.model.as_deref().or(asked)));
        }
        models
    }

    async fn get(&self, upstream: &Upstream, dialect: Dialect, path: &str) -> Result<(), Error> {
        let request = match dialect {
            Dialect::OpenAi => Request::get(path),
            Dialect::Anthropic => Request::get(path).header("anthropic-version", "2023-06-01"),
            // It only selects the API. The deployment's own key takes its place.
            Dialect::Gemini => Request::get(path).header(dialect.key_header(), ""),
        };
        let request = request.body(Bytes::new()).map_err(Error::other)?;
        let endpoint = Endpoint::of(request.method(), path, request.headers());
        if !upstream.serves(&endpoint) {
            return Err(Error::other("it has no list of models"));
        }
        let parsed = ParsedRequest::unrecorded(request, CallOptions::default())?;
        let outbound = Outbounds::new(1).get(0, upstream, &parsed, &self.table).await?;
        let sent = timeout(TIMEOUT, self.transport.send(outbound.request(upstream, &parsed).await)).await;
        let (head, body) = sent.map_err(|_| Error::new(ErrorKind::Timeout, "no reply"))??.into_parts();
        if head.status.is_success() {
            return Ok(());
        }
        let body = DocumentReader::of_reply(body, &self.table.resources);
        Err(http_error(head.status, head.headers, body, self.env().date()).await)
    }
}

fn dialects(upstream: &Upstream) -> Vec<Dialect> {
    let mut dialects = vec![Dialect::OpenAi, Dialect::Anthropic, Dialect::Gemini];
    if let Some(apis) = &upstream.apis {
        dialects.retain(|&dialect| apis.iter().any(|api| Dialect::from(*api) == dialect));
    }
    dialects
}

/// Gemini says so with a 400. A key that only lacks the right to list models may work for calls.
fn refuses_key(error: &Error) -> bool {
    let words = error.message().to_ascii_lowercase();
    let lacks_right = words.contains("scope") || words.contains("permission");
    error.kind() == ErrorKind::Auth && matches!(error.status(), Some(400 | 401)) && !lacks_right
}

fn judge(error: &Error) -> Finding {
    match (error.kind(), error.status()) {
        (ErrorKind::Network | ErrorKind::Auth, None) if error.is_unsent() => {
            Finding::Down(format!("It cannot be reached: {}.", error.summary()))
        }
        (_, Some(408 | 429 | 500..) | None) => Finding::Inconclusive,
        (_, Some(_)) => Finding::Reachable,
    }
}

/// A server with no such endpoint gives a 404 too, and may quote the path in it.
fn denies_model(error: &Error, model: &str) -> bool {
    let words = error.message();
    let has_code = error.body().is_some_and(|body| String::from_utf8_lossy(body).contains("model_not_found"));
    error.kind() == ErrorKind::ModelNotFound
        && (has_code || (words.contains(model) && !words.contains("/models/")))
}
