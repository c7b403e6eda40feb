//! The request that one deployment is sent. It is made when the deployment's turn comes, and freed when that is over.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Request, Uri};
use parking_lot::Mutex;

use super::cloud::{CloudCall, CloudUpstream, PlainCall};
use super::key::callers_key;
use super::translation::{self, Translation};
use super::{Upstream, headers};
use crate::resources::Resources;
use crate::{ParsedRequest, Payload};
use evenkeel_core::pipeline::Size;
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::Endpoint;
use evenkeel_providers::request::{Format, RequestFields};
use evenkeel_providers::resume::mark;

/// The deployment's side of a request. Its reply is read by this, and never by the caller's endpoint.
pub(crate) struct Outbound {
    pub(crate) endpoint: Endpoint,
    /// Whether a stream comes as server-sent events.
    pub(crate) wants_events: bool,
    /// As this deployment's quota counts it.
    pub(crate) size: Size,
    pub(crate) translation: Option<Arc<Translation>>,
    pub(crate) cloud: Option<Box<CloudCall>>,
    uri: Uri,
    key_header: HeaderName,
    payload: Payload,
}

/// One request's [`Outbound`] for each of its deployments. Only the attempts keep them alive, so a copy of the body is
/// freed as soon as its deployment has failed.
pub(crate) struct Outbounds(Mutex<Vec<Made>>);

#[derive(Clone, Default)]
struct Made {
    outbound: Weak<Outbound>,
    /// Kept, to put the deployment's failure in the caller's API.
    translation: Option<Arc<Translation>>,
}

impl Outbounds {
    pub(crate) fn new(deployments: usize) -> Self {
        Self(Mutex::new(vec![Made::default(); deployments]))
    }

    /// The one that a running attempt has, or else a new one. An error says why this deployment cannot take the request.
    pub(crate) async fn get(
        &self,
        index: usize,
        upstream: &Upstream,
        parsed: &ParsedRequest,
        resources: &Resources,
    ) -> Result<Arc<Outbound>, Error> {
        if let Some(in_use) = self.0.lock()[index].outbound.upgrade() {
            return Ok(in_use);
        }
        let outbound = Arc::new(Outbound::new(upstream, parsed, resources).await?);
        self.0.lock()[index] =
            Made { outbound: Arc::downgrade(&outbound), translation: outbound.translation.clone() };
        Ok(outbound)
    }

    pub(crate) fn translation(&self, index: usize) -> Option<Arc<Translation>> {
        self.0.lock()[index].translation.clone()
    }
}

impl Outbound {
    async fn new(upstream: &Upstream, parsed: &ParsedRequest, resources: &Resources) -> Result<Self, Error> {
        let (mut plain, mut body) = if upstream.translates(parsed) {
            Box::pin(Self::translated(upstream, parsed, resources)).await?
        } else if parsed.peek.may_have_marks {
            let stripped =
                Box::pin(translation::strip(parsed, upstream.model_for(parsed), resources)).await?;
            Self::passed_through(upstream, parsed, stripped)?
        } else {
            Self::passed_through(upstream, parsed, None)?
        };
        if let Some(way) = upstream.resume_with.filter(|_| parsed.is_resumption) {
            let marked =
                plain.endpoint.text_api().and_then(|api| mark(api, &plain.payload.clone().into_bytes(), way));
            let lost =
                || Error::new(ErrorKind::InvalidRequest, "the unfinished answer cannot be sent in this API");
            let marked = resources.memory.count(marked.ok_or_else(lost)?)?;
            plain.payload = Payload::new(marked.clone(), parsed.is_replayable);
            body = Some(marked);
        }
        match &upstream.cloud {
            Some(cloud) => {
                plain.on_cloud(cloud, upstream, parsed, body.as_ref().unwrap_or(&parsed.body), resources)
            }
            None => Ok(plain),
        }
    }

    /// Also returns the body that the payload was made from, if that is not the caller's.
    fn passed_through(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        stripped: Option<(RequestFields, Bytes)>,
    ) -> Result<(Self, Option<Bytes>), Error> {
        let endpoint = parsed.endpoint.clone();
        let address = upstream.base_url.join(
            &parsed.uri,
            &endpoint,
            upstream.model.as_deref(),
            upstream.forwards_key(),
        );
        let address = address.ok_or_else(no_url)?;
        let (payload, body) = match stripped {
            None => (payload(upstream, parsed, (&parsed.body, &parsed.peek), address.lost_model), None),
            Some((fields, body)) => {
                (payload(upstream, parsed, (&body, &fields), address.lost_model), Some(body))
            }
        };
        let outbound = Self {
            key_header: key_header(upstream, &endpoint, address.is_azure),
            endpoint,
            wants_events: parsed.wants_events,
            size: parsed.size,
            translation: None,
            cloud: None,
            uri: address.uri,
            payload,
        };
        Ok((outbound, body))
    }

    async fn translated(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        resources: &Resources,
    ) -> Result<(Self, Option<Bytes>), Error> {
        let (translation, path, body) = Translation::new(upstream, parsed, resources).await?;
        let endpoint = Endpoint::of(&Method::POST, path.path(), &HeaderMap::new());
        let address = upstream.base_url.join(&path, &endpoint, None, false).ok_or_else(no_url)?;
        let most = upstream.translation.max_output_tokens.unwrap_or(u64::MAX);
        let size = Size {
            output_cap: parsed.size.output_cap.map(|cap| cap.min(most)),
            counts_only_use: endpoint.dialect == Dialect::Anthropic,
            ..parsed.size
        };
        let outbound = Self {
            key_header: key_header(upstream, &endpoint, address.is_azure),
            endpoint,
            wants_events: parsed.streams,
            size,
            translation: Some(Arc::new(translation)),
            cloud: None,
            uri: address.uri,
            payload: Payload::new(body.clone(), parsed.is_replayable),
        };
        Ok((outbound, Some(body)))
    }

    fn on_cloud(
        mut self,
        cloud: &CloudUpstream,
        upstream: &Upstream,
        parsed: &ParsedRequest,
        body: &Bytes,
        resources: &Resources,
    ) -> Result<Self, Error> {
        let mut call = cloud.adapt(&PlainCall {
            endpoint: &self.endpoint,
            base_url: &upstream.base_url,
            uri: &self.uri,
            headers: &self.headers(upstream, parsed),
            has_configured_betas: upstream.headers.iter().any(|(name, _)| name == "anthropic-beta"),
            body,
            model: upstream.model_for(parsed),
            streams: parsed.streams,
        })?;
        if let Some([before, shared, after]) = call.body.take() {
            let pieces =
                [resources.memory.count(before.into())?, shared, resources.memory.count(after.into())?];
            self.payload = Payload::spliced(pieces, parsed.is_replayable);
        }
        Ok(Self { uri: call.uri.take().unwrap_or(self.uri), cloud: Some(Box::new(call)), ..self })
    }

    /// The request for one attempt, with the credentials as they are now.
    pub(crate) async fn request(&self, upstream: &Upstream, parsed: &ParsedRequest) -> Request<Payload> {
        upstream.refresh_key().await;
        let mut request = Request::new(self.payload.clone());
        *request.method_mut() = parsed.method.clone();
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers(upstream, parsed);
        if let Some(cloud) = &self.cloud {
            cloud.finish(&mut request);
        }
        request
    }

    fn headers(&self, upstream: &Upstream, parsed: &ParsedRequest) -> HeaderMap {
        let mut headers = match &self.translation {
            Some(translation) => translation.request_headers(&parsed.headers),
            None => headers::for_provider(&parsed.headers, upstream.forwards_key()),
        };
        let key = match self.translation.is_some() && upstream.forwards_key() {
            true => callers_key(&parsed.headers, parsed.uri.query(), &self.key_header),
            false => upstream.key.value(&self.key_header),
        };
        if let Some(key) = key {
            headers.insert(&self.key_header, key);
        }
        for (name, value) in &upstream.headers {
            headers.insert(name, value.clone());
        }
        headers
    }
}

fn no_url() -> Error {
    Error::new(
        ErrorKind::InvalidRequest,
        "the request's path and this deployment's `model` do not make a valid URL",
    )
}

fn key_header(upstream: &Upstream, endpoint: &Endpoint, is_azure: bool) -> HeaderName {
    match upstream.auth_header.clone().or_else(|| upstream.cloud.as_ref()?.key_header(endpoint)) {
        Some(name) => name,
        None if is_azure => HeaderName::from_static("api-key"),
        None => endpoint.dialect.key_header(),
    }
}

/// The caller's bytes, with the deployment's model in place of the caller's.
fn payload(
    upstream: &Upstream,
    parsed: &ParsedRequest,
    (body, fields): (&Bytes, &RequestFields),
    path_lost_model: bool,
) -> Payload {
    let model = upstream.model_for(parsed);
    let quoted = || serde_json::Value::from(model).to_string();
    let is_expected_in_body = parsed.endpoint.is_model_call()
        && (path_lost_model || (parsed.endpoint.is_text_call() && parsed.endpoint.model.is_none()));
    let (at, text) = match (fields.model_at.clone(), &fields.format) {
        _ if upstream.model.is_none() && !path_lost_model => {
            return Payload::new(body.clone(), parsed.is_replayable);
        }
        (Some(at), Format::Form(_)) => (at, model.to_owned()),
        (Some(at), _) => (at, quoted()),
        (None, Format::Form(form)) if is_expected_in_body => {
            let (at, part) = form.model_part(body, model);
            (at..at, part)
        }
        (None, Format::Json) if is_expected_in_body => {
            // Last, so that it wins over a `"model": null`.
            let end = body.trim_ascii_end().len() - 1;
            let comma = if body[..end].trim_ascii_end().ends_with(b"{") { "" } else { "," };
            (end..end, format!("{comma}\"model\":{}", quoted()))
        }
        (None, _) => return Payload::new(body.clone(), parsed.is_replayable),
    };
    Payload::spliced([body.slice(..at.start), Bytes::from(text), body.slice(at.end..)], parsed.is_replayable)
}
