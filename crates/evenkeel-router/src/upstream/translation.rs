//! Translation for one deployment.

use std::cell::Cell;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::Upstream;
use super::headers::{DROPPED, TRANSLATED};
use crate::ParsedRequest;
use crate::inbound::request::invalid;
use crate::memory::{UNCOUNTED_REPLY, UNCOUNTED_REQUEST};
use crate::resources::Resources;
use evenkeel_core::Error;
use evenkeel_providers::endpoint::{Api, Endpoint, Purpose};
use evenkeel_providers::request::{RequestFields, peek};
use evenkeel_providers::translate::{self, Context, Incoming, LeftOut, Target};

pub(crate) use evenkeel_providers::translate::StreamTranslator;

/// The caller's headers that mean the same in every API.
const NEUTRAL_HEADERS: [&str; 5] = ["baggage", "traceparent", "tracestate", "user-agent", "x-request-id"];

/// A larger body may take more than a few milliseconds to translate.
const LONG_TRANSLATION: usize = 256 << 10;

/// What is needed to send one translated request, and to translate what comes back.
pub(crate) struct Translation {
    caller: Api,
    context: Arc<Context>,
    headers: &'static [(&'static str, &'static str)],
    dropped: Vec<String>,
}

/// The API of a request for an answer or a token count, unless it is a call that no other API has.
fn api_of(parsed: &ParsedRequest) -> Option<Api> {
    let (endpoint, path): (&Endpoint, _) = (&parsed.endpoint, parsed.uri.path().trim_end_matches('/'));
    let has_counterpart = match (endpoint.purpose, endpoint.text_api()) {
        (Purpose::Generate, Some(Api::Chat)) => path.ends_with("chat/completions"),
        (Purpose::Generate, Some(Api::Responses)) => !path.ends_with("/compact"),
        (Purpose::Generate, Some(Api::Messages | Api::Gemini)) | (Purpose::Inspect, _) => true,
        _ => false,
    };
    endpoint.api.filter(|_| has_counterpart)
}

pub(crate) fn can_translate(parsed: &ParsedRequest) -> bool {
    api_of(parsed).is_some()
}

/// Whether a signature is one of the marks that translated replies leave, which any deployment can be sent.
pub(crate) fn is_mark(value: &[u8]) -> bool {
    value.starts_with(translate::mark::MARK.as_bytes())
}

/// Whether we know how to take the reasoning out of this request.
pub(crate) fn can_strip(parsed: &ParsedRequest) -> bool {
    let endpoint = &parsed.endpoint;
    endpoint.api.is_some() && (endpoint.text_api().is_some() || endpoint.purpose == Purpose::Inspect)
}

/// A request that is not translated, after something has been taken out of its history.
pub(crate) struct Stripped {
    pub(crate) body: Bytes,
    pub(crate) fields: RequestFields,
    /// More than our own marks has gone.
    pub(crate) has_lost_reasoning: bool,
}

/// Takes out our marks, and the reasoning whose signature or id `is_foreign`. `None` if there is none.
pub(crate) async fn strip(
    parsed: &ParsedRequest,
    model: &str,
    is_foreign: impl Fn(&str) -> bool + Send + 'static,
    resources: &Resources,
) -> Result<Option<Stripped>, Error> {
    let (Some(api), model) = (parsed.endpoint.api.filter(|_| can_strip(parsed)), model.to_owned()) else {
        return Ok(None);
    };
    let strip = move |body: &[u8]| {
        let has_lost = Cell::new(false);
        let is_lost = |seal: &str| {
            let is_lost = is_foreign(seal);
            has_lost.set(has_lost.get() || is_lost);
            is_lost
        };
        match translate::strip(api, &model, body, &is_lost) {
            Some(stripped) => {
                Ok((Some((peek(stripped.as_bytes()).map_err(invalid)?, has_lost.get())), stripped))
            }
            None => Ok((None, String::new())),
        }
    };
    let (found, body) = rewrite(parsed.body.clone(), resources, strip).await?;
    Ok(found.map(|(fields, has_lost_reasoning)| Stripped { body, fields, has_lost_reasoning }))
}

/// Makes a new body from a request's. The memory for the work is set aside first, and the new body keeps its share.
async fn rewrite<T: Send + 'static>(
    body: Bytes,
    resources: &Resources,
    work: impl FnOnce(&[u8]) -> Result<(T, String), Error> + Send + 'static,
) -> Result<(T, Bytes), Error> {
    if body.len() <= UNCOUNTED_REQUEST {
        return work(&body).map(|(about, new)| (about, new.into()));
    }
    let (is_long, measured) = (body.len() > LONG_TRANSLATION, body.clone());
    let needs = resources.run(is_long, move || translate::memory_needed(&measured)).await?;
    let hold = resources.memory.reserve(needs, body.len()).await?;
    resources.run(is_long, move || work(&body).map(|(about, new)| (about, hold.attach(new.into())))).await?
}

/// The reply to a call that counts tokens, from our own estimate.
pub(crate) fn count_tokens(parsed: &ParsedRequest) -> Option<String> {
    translate::count_tokens(api_of(parsed)?, &parsed.body)
}

impl Translation {
    /// Returns it with the path and the body to send, or says why this deployment cannot take the request. One that
    /// serves the request's own API gets it in that, which is how we come to cut its text at stop sequences.
    pub(crate) async fn new(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        left_out: LeftOut,
        resources: &Resources,
    ) -> Result<(Self, Uri, Bytes), Error> {
        let settings = &upstream.translation;
        let api = if upstream.translates(parsed) { settings.api } else { parsed.endpoint.api };
        let (caller, api) = (api_of(parsed).zip(api))
            .ok_or_else(|| invalid("this call has no counterpart in the deployment's API"))?;
        let (deployment, model) = (upstream.target.name.clone(), upstream.model_for(parsed).to_owned());
        let base_model = upstream.base_model.clone();
        let (max_output_tokens, drop) = (settings.max_output_tokens, settings.drop.clone());
        let (path_streams, alt_sse, takes_prefill) =
            (parsed.endpoint.streams, parsed.wants_events, parsed.is_resumption);
        let date = upstream.target.env.date().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let translate = move |body: &[u8]| {
            let incoming = Incoming { api: caller, body, path_streams, alt_sse, date };
            let target = Target {
                api,
                deployment: &deployment,
                model: &model,
                base_model: base_model.as_deref(),
                max_output_tokens,
                drop: &drop,
                takes_prefill,
                left_out,
            };
            let mut translated =
                translate::request(incoming, target).map_err(|refusal| invalid(refusal.to_string()))?;
            let body = std::mem::take(&mut translated.body);
            Ok((translated, body))
        };
        let (translated, body) = rewrite(parsed.body.clone(), resources, translate).await?;
        let uri = translated.path.parse().map_err(|_| invalid("the model's name cannot be put in a URL"))?;
        let (context, headers, dropped) = (translated.context, translated.headers, translated.dropped);
        Ok((Self { caller, context, headers, dropped }, uri, body))
    }

    pub(crate) fn request_headers(&self, asked: &HeaderMap) -> HeaderMap {
        let kept = asked.iter().filter(|(name, _)| NEUTRAL_HEADERS.contains(&name.as_str()));
        let needed = self
            .headers
            .iter()
            .chain(&[("content-type", "application/json"), ("accept-encoding", "identity")]);
        let needed =
            needed.map(|&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        kept.map(|(name, value)| (name.clone(), value.clone())).chain(needed).collect()
    }

    /// Says in a reply's headers that it is translated, and what was left out of its request.
    pub(crate) fn label(&self, headers: &mut HeaderMap, content_type: &'static str) {
        headers.remove(CONTENT_ENCODING);
        headers.remove(DROPPED);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        for (name, text) in [(TRANSLATED, self.context.direction()), (DROPPED, self.dropped.join(","))] {
            if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
                headers.insert(name, value);
            }
        }
    }

    /// The answer is paid for, so its translation is counted but never refused.
    pub(crate) async fn reply(&self, body: Bytes, resources: &Resources) -> Result<Bytes, Error> {
        if body.len() <= UNCOUNTED_REPLY {
            return translate::reply(&self.context, &body).map(Bytes::from);
        }
        let (context, mut hold) = (self.context.clone(), resources.memory.hold());
        let translate = move || {
            // It is gathered, and then written.
            hold.set(2 * body.len());
            translate::reply(&context, &body).map(|reply| hold.attach(reply.into()))
        };
        resources.run(true, translate).await?
    }

    pub(crate) fn stream(&self) -> Box<StreamTranslator> {
        Box::new(StreamTranslator::new(self.context.clone()))
    }

    /// Puts the provider's reply to a failed call in the caller's envelope.
    pub(crate) fn error(&self, error: Error) -> Error {
        let Some(reply) = error.reply() else { return error };
        let ((status, body), mut headers) = (translate::error(self.caller, &error), reply.headers.clone());
        self.label(&mut headers, "application/json");
        error.with_status(status).with_reply(headers, body.into())
    }
}
