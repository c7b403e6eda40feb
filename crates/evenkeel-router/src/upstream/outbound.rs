//! The request that one deployment is sent. It is made when the deployment's turn comes, and freed when that is over.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use parking_lot::Mutex;

use super::cloud::{CloudCall, CloudUpstream, PlainCall};
use super::key::callers_key;
use super::repairs::Repairs;
use super::translation::{self, Stripped, Translation};
use super::{Upstream, headers};
use crate::inbound::request::invalid;
use crate::resources::Resources;
use crate::{ParsedRequest, Payload, Table};
use evenkeel_core::Error;
use evenkeel_core::pipeline::Size;
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::{Endpoint, Purpose};
use evenkeel_providers::repair::{Draft, Lesson, Repair, first_guess};
use evenkeel_providers::request::{Format, RequestFields};
use evenkeel_providers::resume::mark;
use evenkeel_providers::translate::LeftOut;

/// The most names that repairs add to `x-evenkeel-dropped`.
const MOST_NAMES: usize = 48;

/// The deployment's side of a request. Its reply is read by this, and never by the caller's endpoint.
pub(crate) struct Outbound {
    pub(crate) endpoint: Endpoint,
    /// Whether a stream comes as server-sent events.
    pub(crate) wants_events: bool,
    /// As this deployment's quota counts it.
    pub(crate) size: Size,
    pub(crate) translation: Option<Arc<Translation>>,
    pub(crate) cloud: Option<Box<CloudCall>>,
    /// Whether we wrote it, so that a refusal may be our fault and not the caller's.
    pub(super) is_ours: bool,
    /// Those that refusals of this request have led to.
    pub(super) repairs: Repairs,
    /// What it lacks of the caller's request, besides what translation has left out.
    dropped: Vec<String>,
    /// What `anthropic-beta` has, if that is not what the caller sent.
    betas: Option<Vec<String>>,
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
    repairs: Repairs,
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
        table: &Table,
    ) -> Result<Arc<Outbound>, Error> {
        let repairs = {
            let made = &self.0.lock()[index];
            if let Some(in_use) = made.outbound.upgrade() {
                return Ok(in_use);
            }
            made.repairs.clone()
        };
        Ok(self.keep(index, Outbound::new(upstream, parsed, repairs, table).await?))
    }

    /// Later attempts at this deployment are sent this one, or one with the same repairs.
    pub(super) fn keep(&self, index: usize, outbound: Outbound) -> Arc<Outbound> {
        let outbound = Arc::new(outbound);
        let (translation, repairs) = (outbound.translation.clone(), outbound.repairs.clone());
        self.0.lock()[index] = Made { outbound: Arc::downgrade(&outbound), translation, repairs };
        outbound
    }

    pub(crate) fn translation(&self, index: usize) -> Option<Arc<Translation>> {
        self.0.lock()[index].translation.clone()
    }
}

impl Outbound {
    pub(super) async fn new(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        repairs: Repairs,
        table: &Table,
    ) -> Result<Self, Error> {
        let mut left_out = LeftOut { reasoning: repairs.drops_reasoning, stops: false };
        loop {
            let mut outbound = Self::unrepaired(upstream, parsed, left_out, table).await?;
            if !outbound.is_ours {
                return Ok(Self { repairs, ..outbound });
            }
            let guesses = outbound.guesses(upstream, parsed)?;
            let lessons = table.runtime.lessons.of(upstream, parsed, &outbound.endpoint);
            let must_cut =
                outbound.repair(&guesses, &lessons, &repairs, (upstream, parsed), &table.resources)?;
            if !must_cut || left_out.stops {
                return Ok(Self { repairs, ..outbound });
            }
            left_out.stops = true;
        }
    }

    /// What the table of models says must change, where a model replaces one of another kind in the same API.
    fn guesses(&self, upstream: &Upstream, parsed: &ParsedRequest) -> Result<Vec<Repair>, Error> {
        let (asked, model) = (parsed.model().unwrap_or_default(), upstream.model_for(parsed));
        let is_replaced =
            self.translation.is_none() && asked != model && parsed.endpoint.purpose == Purpose::Generate;
        match parsed.endpoint.api.filter(|_| is_replaced && translation::can_translate(parsed)) {
            Some(api) => first_guess(api, asked, upstream.base_model_for(parsed), &parsed.body)
                .map_err(|refusal| invalid(refusal.to_string())),
            None => Ok(Vec::new()),
        }
    }

    /// Makes the changes that were guessed, remembered and just learned, in that order. True if one of them is to
    /// leave out the stop sequences.
    fn repair(
        &mut self,
        guesses: &[Repair],
        lessons: &[Lesson],
        repairs: &Repairs,
        (upstream, parsed): (&Upstream, &ParsedRequest),
        resources: &Resources,
    ) -> Result<bool, Error> {
        if guesses.is_empty() && lessons.is_empty() && repairs.lessons.is_empty() {
            return Ok(false);
        }
        let body = self.body(resources)?;
        let Some(mut draft) = self.draft(&body, upstream, parsed) else { return Ok(false) };
        let mut must_cut = false;
        let mut apply = |draft: &mut Draft<'_>, repair: &Repair| {
            must_cut |= draft.apply(repair) && *repair == Repair::CutAtStops
        };
        guesses.iter().for_each(|repair| apply(&mut draft, repair));
        for lesson in lessons {
            if lesson.holds_for(&draft) {
                apply(&mut draft, &lesson.repair);
            }
        }
        repairs.lessons.iter().for_each(|lesson| apply(&mut draft, &lesson.repair));
        if !draft.changed.is_empty() {
            self.payload.set_pieces(draft.body.splice(&body), &resources.memory)?;
            self.dropped.append(&mut draft.changed);
            self.betas = Some(draft.betas);
        }
        Ok(must_cut)
    }

    /// The body in one piece.
    pub(super) fn body(&self, resources: &Resources) -> Result<Bytes, Error> {
        self.payload.joined(&resources.memory)
    }

    pub(super) fn draft<'b>(
        &self,
        body: &'b [u8],
        upstream: &Upstream,
        parsed: &ParsedRequest,
    ) -> Option<Draft<'b>> {
        Draft::new(self.endpoint.text_api(), body, &self.headers(upstream, parsed))
    }

    pub(super) fn sends_same_as(&self, other: &Self) -> bool {
        let bytes = |outbound: &Self| outbound.payload.pieces.clone().into_iter().flatten();
        self.betas == other.betas && bytes(self).eq(bytes(other))
    }

    /// Adds to a reply's `x-evenkeel-dropped` what its request lacked.
    pub(super) fn name_dropped(&self, headers: &mut HeaderMap) {
        if self.dropped.is_empty() {
            return;
        }
        let known = headers.get(headers::DROPPED).and_then(|names| names.to_str().ok()).unwrap_or_default();
        let mut names: Vec<_> = known.split_terminator(',').collect();
        for name in self.dropped.iter().take(MOST_NAMES) {
            if !names.contains(&&**name) {
                names.push(name);
            }
        }
        if let Ok(names) = HeaderValue::try_from(names.join(",")) {
            headers.insert(headers::DROPPED, names);
        }
    }

    async fn unrepaired(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        left_out: LeftOut,
        table: &Table,
    ) -> Result<Self, Error> {
        let (resources, foreign) = (&table.resources, table.foreign_reasoning(parsed, upstream));
        let (mut plain, mut body) = if upstream.translates(parsed) || left_out.stops {
            let (mut translated, body) =
                Box::pin(Self::translated(upstream, parsed, left_out, resources)).await?;
            translated.dropped.extend((!foreign.is_empty()).then(|| "reasoning".to_owned()));
            translated.dropped.extend(left_out.stops.then(|| "stop".to_owned()));
            (translated, body)
        } else if parsed.peek.may_have_marks || left_out.reasoning || !foreign.is_empty() {
            let is_foreign = move |seal: &str| left_out.reasoning || foreign.contains(seal.as_bytes());
            let stripped =
                Box::pin(translation::strip(parsed, upstream.base_model_for(parsed), is_foreign, resources))
                    .await?;
            Self::passed_through(upstream, parsed, stripped)?
        } else {
            Self::passed_through(upstream, parsed, None)?
        };
        if let Some(way) = upstream.resume_with.filter(|_| parsed.is_resumption) {
            let marked =
                plain.endpoint.text_api().and_then(|api| mark(api, &plain.payload.clone().into_bytes(), way));
            let lost = || invalid("the unfinished answer cannot be sent in this API");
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
        stripped: Option<Stripped>,
    ) -> Result<(Self, Option<Bytes>), Error> {
        let endpoint = parsed.endpoint.clone();
        let address = upstream.base_url.join(
            &parsed.uri,
            &endpoint,
            upstream.model.as_deref(),
            upstream.forwards_key(),
        );
        let address = address.ok_or_else(no_url)?;
        let lost =
            stripped.as_ref().filter(|stripped| stripped.has_lost_reasoning).map(|_| "reasoning".to_owned());
        let is_replaced = upstream.model_for(parsed) != parsed.model().unwrap_or_default();
        let (payload, body) = match stripped {
            None => (payload(upstream, parsed, (&parsed.body, &parsed.peek), address.lost_model), None),
            Some(Stripped { body, fields, .. }) => {
                (payload(upstream, parsed, (&body, &fields), address.lost_model), Some(body))
            }
        };
        let outbound = Self {
            key_header: key_header(upstream, &endpoint, address.is_azure),
            endpoint,
            wants_events: parsed.wants_events,
            size: parsed.size,
            translation: None,
            is_ours: is_replaced || parsed.is_resumption || parsed.options.only_step.is_some(),
            repairs: Repairs::default(),
            dropped: Vec::from_iter(lost),
            betas: None,
            cloud: None,
            uri: address.uri,
            payload,
        };
        Ok((outbound, body))
    }

    async fn translated(
        upstream: &Upstream,
        parsed: &ParsedRequest,
        left_out: LeftOut,
        resources: &Resources,
    ) -> Result<(Self, Option<Bytes>), Error> {
        let (translation, path, body) = Translation::new(upstream, parsed, left_out, resources).await?;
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
            is_ours: true,
            repairs: Repairs::default(),
            dropped: Vec::new(),
            betas: None,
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
        if let Some(pieces) = call.body.take() {
            self.payload.set_pieces(pieces, &resources.memory)?;
        }
        self.is_ours |= call.uri.is_some() || !call.dropped.is_empty();
        self.dropped.append(&mut call.dropped);
        self.betas = call.betas.take();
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
        if let Some(betas) = &self.betas {
            headers.remove("anthropic-beta");
            if let Some(list) = HeaderValue::try_from(betas.join(",")).ok().filter(|list| !list.is_empty()) {
                headers.insert("anthropic-beta", list);
            }
        }
        headers
    }
}

fn no_url() -> Error {
    invalid("the request's path and this deployment's `model` do not make a valid URL")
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
