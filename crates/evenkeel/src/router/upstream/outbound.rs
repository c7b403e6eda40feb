//! The request that one deployment is sent. It is made when the deployment's turn first comes.

use bytes::Bytes;
use http::{HeaderName, Request, Uri};

use super::{Upstream, headers};
use crate::pipeline::{Sent, Size};
use crate::provider::endpoint::Endpoint;
use crate::provider::request::Format;
use crate::router::{ParsedRequest, Payload};
use crate::{Error, ErrorKind};

/// The deployment's side of a request. Its reply is read by this, and never by the caller's endpoint.
pub(crate) struct Outbound {
    pub(crate) endpoint: Endpoint,
    /// Whether a stream comes as server-sent events.
    pub(crate) wants_events: bool,
    /// As this deployment's quota counts it.
    pub(crate) size: Size,
    uri: Uri,
    key_header: HeaderName,
    payload: Payload,
}

impl Outbound {
    pub(crate) fn new(upstream: &Upstream, parsed: &ParsedRequest) -> Result<Self, Error> {
        let endpoint = parsed.endpoint.clone();
        let address = upstream.base_url.join(
            &parsed.uri,
            &endpoint,
            upstream.model.as_deref(),
            upstream.forwards_key(),
        );
        let address = address.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidRequest,
                "the request's path and this deployment's `model` do not make a valid URL",
            )
        })?;
        let key_header = match &upstream.auth_header {
            Some(name) => name.clone(),
            None if address.is_azure => HeaderName::from_static("api-key"),
            None => endpoint.dialect.key_header(),
        };
        let payload = payload(upstream, parsed, address.lost_model);
        Ok(Self {
            endpoint,
            wants_events: parsed.wants_events,
            size: parsed.size,
            uri: address.uri,
            key_header,
            payload,
        })
    }

    /// The request for one attempt, with the credentials as they are now.
    pub(crate) async fn request(
        &self,
        upstream: &Upstream,
        parsed: &ParsedRequest,
        sent: &Sent,
    ) -> Request<Payload> {
        upstream.refresh_key().await;
        let mut headers = headers::for_provider(&parsed.headers, upstream.forwards_key());
        if let Some(key) = upstream.key.value(&self.key_header) {
            headers.insert(&self.key_header, key);
        }
        for (name, value) in &upstream.headers {
            headers.insert(name, value.clone());
        }
        let mut request = Request::new(self.payload.clone());
        request.body_mut().connect_timeout = sent.connect_timeout;
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (parsed.method.clone(), self.uri.clone(), headers);
        request
    }
}

/// The caller's bytes, with the deployment's model in place of the caller's.
fn payload(upstream: &Upstream, parsed: &ParsedRequest, path_lost_model: bool) -> Payload {
    let body = &parsed.body;
    let model = upstream.model_for(parsed);
    let quoted = || serde_json::Value::from(model).to_string();
    let is_expected_in_body = parsed.endpoint.is_model_call()
        && (path_lost_model || (parsed.endpoint.is_text_call() && parsed.endpoint.model.is_none()));
    let (at, text) = match (parsed.peek.model_at.clone(), &parsed.peek.format) {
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
