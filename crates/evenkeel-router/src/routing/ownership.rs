//! What a client stores at a provider is its own. Clients share the account of a stored key, so the provider cannot
//! keep them apart, and the router does: it refuses a request that names another's, and leaves that out of lists.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Method, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::affinity::key;
use super::table::Table;
use crate::answer::{ProviderResponse, RouteFailure};
use crate::upstream::document::DocumentReader;
use crate::{Body, ParsedRequest, Router};
use evenkeel_core::error::{Culprit, blame};
use evenkeel_core::secrets::{blank, blank_headers};
use evenkeel_core::spend::Origin;
use evenkeel_core::spend::store::LASTING_DAYS;
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::{Api, Purpose, after_version};
use evenkeel_providers::stored::listing::{Page, id_of, source_of};
use evenkeel_providers::stored::{
    State, fine_tuned_in, ids_in_form, ids_in_path, ids_in_query, is_about_stored, is_fine_tuned, results_in,
};

/// A batch's input file has at most 50,000 requests, each of which may name a few files.
const MOST_IDS: usize = 500_000;
/// The most pages of nothing but other clients' things that one request for a list passes over.
const MOST_PAGES: usize = 1000;
/// How long a reply waits for its ids to be written, so that the next request finds them at any replica.
const WRITE_PATIENCE: Duration = Duration::from_millis(100);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// What a request's client is called in the record. A caller who is no client is the operator, and may use anything.
pub(super) fn owner(parsed: &ParsedRequest) -> Option<String> {
    (parsed.options.client != 0).then(|| format!("{:016x}", parsed.options.client))
}

fn is_anothers(origin: &Origin, client: Option<&str>) -> bool {
    origin.owner.as_deref().zip(client).is_some_and(|(owner, client)| owner != client)
}

/// The keys of the stored things that a request names in its path, its query or its body, sorted.
pub(super) fn ids_named(parsed: &ParsedRequest) -> Vec<u128> {
    let (endpoint, path) = (&parsed.endpoint, parsed.uri.path());
    let mut ids = if is_about_stored(endpoint, path) { ids_in_path(path) } else { Vec::new() };
    ids.extend(parsed.uri.query().into_iter().flat_map(ids_in_query));
    if parsed.options.client != 0 {
        ids.extend(fine_tuned_in(path, parsed.model()));
    }
    let in_body = parsed.named().iter().filter(|(state, _)| state.is_id()).map(|(_, value)| &value[..]);
    let ids = ids.iter().map(String::as_bytes).chain(in_body).chain(ids_in_form(&parsed.peek, &parsed.body));
    let mut keys: Vec<_> = ids.filter_map(|id| key(State::Stored, id)).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn names_only_reasoning(parsed: &ParsedRequest) -> bool {
    parsed.endpoint.is_model_call() && parsed.named().iter().all(|(state, _)| *state != State::Stored)
}

/// The response that a request fetches or cancels, if that is all that it does.
fn response_polled(parsed: &ParsedRequest) -> Option<u128> {
    let rest = after_version(parsed.uri.path()).strip_prefix("responses/")?;
    let id = match parsed.method {
        Method::GET => rest,
        Method::POST => rest.strip_suffix("/cancel")?,
        _ => return None,
    };
    key(State::Stored, id.as_bytes()).filter(|_| !id.contains(['/', '%']))
}

impl Table {
    /// Whether it matters to this request who made a thing, or where.
    pub(super) fn needs_origins(&self, parsed: &ParsedRequest) -> bool {
        parsed.options.client != 0 || self.upstreams.len() > 1
    }

    /// The ids that must be [checked](Self::check_owners) before the request is routed.
    pub(crate) fn ids_to_check(&self, parsed: &ParsedRequest) -> Vec<u128> {
        if self.needs_origins(parsed) {
            return ids_named(parsed);
        }
        let needs_proof = parsed.endpoint.polls_job && !self.upstreams[0].allows_key_for(parsed);
        needs_proof.then(|| response_polled(parsed)).flatten().into_iter().collect()
    }

    /// Refuses a request that names what another client stored. Routing then finds the origins in memory.
    pub(crate) async fn check_owners(&self, parsed: &ParsedRequest, ids: Vec<u128>) -> Result<(), Error> {
        let refusal =
            |message: String| blame(Error::new(ErrorKind::InvalidRequest, message), Culprit::Client);
        if ids.len() > MOST_IDS {
            return Err(refusal(format!("the request names over {MOST_IDS} stored things; split it")));
        }
        let client = owner(parsed);
        let origins = match self.origins(&ids).await {
            // With no client to keep out, the record would only have steered the request. That is worth a refusal only
            // if another replica may know better.
            Err(_)
                if client.is_none()
                    && (names_only_reasoning(parsed) || !self.ledger.is_shared_by_fleet()) =>
            {
                return Ok(());
            }
            origins => origins?,
        };
        if origins.iter().flatten().any(|origin| is_anothers(origin, client.as_deref())) {
            let message =
                "the request names a response, file or other stored thing that belongs to another client";
            return Err(refusal(message.into()).with_status(404));
        }
        Ok(())
    }

    /// Whether the request fetches or cancels a response that its own client made.
    pub(super) fn polls_own_response(&self, parsed: &ParsedRequest) -> bool {
        let origin = response_polled(parsed).and_then(|id| self.runtime.affinities.origin(id));
        origin.is_some_and(|origin| owner(parsed).is_none_or(|client| origin.owner == Some(client.into())))
    }

    /// The origin of each of `ids`, from memory or else from the ledger.
    async fn origins(&self, ids: &[u128]) -> Result<Vec<Option<Origin>>, Error> {
        let mut origins: Vec<_> = ids.iter().map(|&id| self.runtime.affinities.origin(id)).collect();
        let unknown: Vec<_> = (0..ids.len()).filter(|&place| origins[place].is_none()).collect();
        if unknown.is_empty() {
            return Ok(origins);
        }
        let asked: Vec<_> = unknown.iter().map(|&place| ids[place]).collect();
        let found = self.ledger.origins(&asked).await.map_err(|cause| {
            let message = format!("the record of who stored what cannot be read: {cause}");
            blame(Error::new(ErrorKind::Overloaded, message).with_status(503), Culprit::Host)
        })?;
        for (place, origin) in unknown.into_iter().zip(found) {
            origin.iter().for_each(|origin| self.runtime.affinities.learn(ids[place], origin.clone()));
            origins[place] = origin;
        }
        Ok(origins)
    }

    /// Whether `client` may see each of `things`. What a job has put out is noted as its maker's.
    async fn review(
        &self,
        things: &[&[u8]],
        client: Option<&str>,
        are_models: bool,
    ) -> Result<Vec<bool>, Error> {
        let (mut ids, mut places) = (Vec::new(), Vec::new());
        for (place, thing) in things.iter().enumerate() {
            let may_be_owned = |id: &String| !are_models || is_fine_tuned(id.as_bytes());
            for id in [id_of(thing), source_of(thing)].into_iter().flatten().filter(may_be_owned) {
                ids.extend(key(State::Stored, id.as_bytes()));
                places.resize(ids.len(), place);
            }
        }
        let mut is_visible = vec![true; things.len()];
        let origins = match self.origins(&ids).await {
            Err(_) if client.is_none() => return Ok(is_visible),
            origins => origins?,
        };
        for (place, origin) in places.into_iter().zip(origins) {
            let Some(origin) = origin else { continue };
            is_visible[place] &= !is_anothers(&origin, client);
            for id in results_in(things[place]).into_iter().filter_map(|id| key(State::Stored, id)) {
                self.runtime.affinities.record(id, origin.clone(), &self.ledger, LASTING_DAYS);
            }
        }
        Ok(is_visible)
    }

    /// Whether the answer may list or make stored things, and so goes through [`Router::answer_about_stored`].
    pub(crate) fn guards_answer(&self, parsed: &ParsedRequest) -> bool {
        let endpoint = &parsed.endpoint;
        let may_store = endpoint.api == Some(Api::Responses) || endpoint.starts_job;
        let lists_models = endpoint.purpose == Purpose::ListModels && parsed.options.client != 0;
        (may_store && self.needs_origins(parsed))
            || lists_models
            || is_about_stored(endpoint, parsed.uri.path())
    }
}

impl Router {
    pub(crate) async fn answer_about_stored(
        &self,
        parsed: Box<ParsedRequest>,
    ) -> Result<ProviderResponse, RouteFailure> {
        if parsed.options.client != 0
            && parsed.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
        {
            let message = "the ids in a compressed body cannot be checked; send this request uncompressed";
            return Err(Error::new(ErrorKind::InvalidRequest, message).with_status(415).into());
        }
        let last = parsed.uri.path().trim_end_matches('/').rsplit(['/', ':']).next();
        let is_download = matches!(last, Some("content" | "download" | "results"));
        let has_own_account = self.table.upstreams[parsed.candidates[0]].forwards_key();
        let (is_model_call, needs_origins) =
            (parsed.endpoint.is_model_call(), self.table.needs_origins(&parsed));
        let is_read = needs_origins && parsed.method == Method::GET && !is_download && !has_own_account;
        let ProviderResponse { mut head, mut body } = match is_read {
            true => self.read_stored(parsed).await?,
            false => self.answer(parsed).await?,
        };
        if !is_model_call {
            // A job's error comes in a success, and so does an upload's address, which repeats the request's query.
            blank_headers(&mut head.headers);
            body = body.as_whole().map(|whole| blank(whole.clone())).map_or(body, Body::from);
        }
        if needs_origins {
            let _ = timeout(WRITE_PATIENCE, self.table.ledger.flush()).await;
        }
        Ok(ProviderResponse { head, body })
    }

    /// Reads a thing or a list. SDKs take an empty page for the end, so one that has been emptied is passed over.
    async fn read_stored(&self, mut parsed: Box<ParsedRequest>) -> Result<ProviderResponse, RouteFailure> {
        let (client, are_models) = (owner(&parsed), !is_about_stored(&parsed.endpoint, parsed.uri.path()));
        for _ in 0..MOST_PAGES {
            let mut next = copy(&parsed)?;
            let ProviderResponse { head, body } = self.answer(parsed).await?;
            let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
            if kind.is_some_and(|kind| !kind.trim().to_ascii_lowercase().ends_with("/json")) {
                return Ok(ProviderResponse { head, body });
            }
            let json = DocumentReader::of_reply(body, &self.table.resources).whole().await?;
            if client.is_some() && str::from_utf8(&json).is_err() {
                let message = "the provider's reply is not text, so what it lists cannot be checked";
                return Err(Error::new(ErrorKind::InvalidResponse, message).into());
            }
            let Some(page) = Page::read(&json) else {
                self.table.review(&[&json], None, are_models).await?;
                return Ok(ProviderResponse { head, body: json.into() });
            };
            let things: Vec<_> = page.items.iter().map(|item| item.get().as_bytes()).collect();
            let is_visible = self.table.review(&things, client.as_deref(), are_models).await?;
            let kept: Vec<_> = page
                .items
                .iter()
                .zip(is_visible)
                .filter_map(|(&item, is_kept)| is_kept.then_some(item))
                .collect();
            if kept.len() == things.len() {
                return Ok(ProviderResponse { head, body: json.clone().into() });
            }
            if !(kept.is_empty() && turn(&mut next, &page)) {
                return Ok(ProviderResponse {
                    head,
                    body: page.with_only(&kept).map_err(Error::other)?.into(),
                });
            }
            // The next page needs the place under the client's `concurrency` that this one had.
            drop(next.context.permit.lock().take());
            parsed = next;
        }
        let message =
            format!("{MOST_PAGES} pages in a row held only other clients' things; ask for larger pages");
        Err(Error::new(ErrorKind::InvalidRequest, message).into())
    }
}

/// Another GET like `parsed`, on the same route.
fn copy(parsed: &ParsedRequest) -> Result<Box<ParsedRequest>, Error> {
    let mut request = Request::new(Bytes::new());
    *request.uri_mut() = parsed.uri.clone();
    *request.headers_mut() = parsed.headers.clone();
    let call = (parsed.endpoint.clone(), parsed.options.clone());
    let mut copy = ParsedRequest::unrouted(request, call, parsed.arrived, parsed.context.clone())?;
    copy.route = parsed.route;
    copy.overrides = parsed.overrides;
    copy.candidates = parsed.candidates.clone();
    Ok(copy)
}

/// Makes the request that was answered with `page` ask for the next one. False if there is none.
fn turn(parsed: &mut ParsedRequest, page: &Page<'_>) -> bool {
    let query = parsed.uri.query().unwrap_or_default();
    let Some((name, value)) = page.next(parsed.endpoint.dialect, query) else { return false };
    let cursor = format!("{name}={}", utf8_percent_encode(&value, ESCAPED));
    let others = query.split('&').filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(name));
    let target = format!("{}?{}", parsed.uri.path(), others.chain([&*cursor]).collect::<Vec<_>>().join("&"));
    target.parse().ok().filter(|uri| *uri != parsed.uri).map(|uri| parsed.uri = uri).is_some()
}
