//! Which deployments may take a request. A fallback must never be silently wrong.

use std::sync::Arc;

use http::Method;

use super::affinity::AffinityTable;
use crate::pipeline::Env;
use crate::provider::endpoint::{Api, Purpose, after_version};
use crate::provider::request::Format;
use crate::provider::stored::{State, named_in};
use crate::router::cache::Store;
use crate::router::inbound::decompress::Unpacker;
use crate::router::upstream::Upstream;
use crate::router::upstream::translation::is_mark;
use crate::router::{ParsedRequest, Route};
use crate::{Error, ErrorKind};

pub(crate) struct Table {
    pub(crate) upstreams: Vec<Upstream>,
    pub(crate) routes: Vec<Route>,
    /// For each route, its deployments' places in `upstreams`.
    pub(crate) members: Vec<Vec<usize>>,
    pub(crate) cache: Option<Arc<Store>>,
    pub(crate) affinities: AffinityTable,
    pub(crate) unpacker: Unpacker,
    pub(crate) env: Env,
}

impl Table {
    pub(crate) fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.upstreams.iter().find(|upstream| upstream.name() == name)
    }

    pub(crate) fn route_for(&self, parsed: &ParsedRequest) -> Result<usize, Error> {
        let named = |model: &str| self.routes.iter().position(|route| route.model == model);
        // A model list or a file names no model, and must still go somewhere.
        let first = (parsed.model().is_none() && !parsed.endpoint.is_text_call()).then_some(0);
        parsed.model().and_then(named).or_else(|| named("*")).or(first).ok_or_else(|| {
            let known: Vec<_> = self.routes.iter().map(|route| &route.model).collect();
            let message = format!(
                "no route serves the model {:?}; the routes are {known:?}",
                parsed.model().unwrap_or_default()
            );
            Error::new(ErrorKind::ModelNotFound, message)
        })
    }

    pub(crate) fn candidates(&self, parsed: &ParsedRequest) -> Result<Vec<usize>, Error> {
        let mut candidates = self.members[parsed.route].clone();
        let is_native = |index: &usize| self.upstreams[*index].serves(&parsed.endpoint);
        // Tokens are counted by a deployment that can, if there is one.
        let may_translate = parsed.endpoint.purpose != Purpose::Inspect || !candidates.iter().any(is_native);
        candidates
            .retain(|index| is_native(index) || (may_translate && self.upstreams[*index].translates(parsed)));
        let Some(&first) = candidates.first() else {
            let message = format!(
                "no deployment of the route {:?} serves this API; add it to one's `apis`, or set `translate_to`",
                self.routes[parsed.route].model
            );
            return Err(Error::new(ErrorKind::ModelNotFound, message));
        };
        // Vectors from two models cannot be compared.
        let embeds = |model: &str| model.contains("embed");
        let may_embed = parsed.endpoint.purpose == Purpose::Media
            && (parsed.model().is_some_and(embeds) || embeds(self.upstreams[first].model_for(parsed)));
        if parsed.endpoint.purpose == Purpose::Embed || may_embed {
            candidates.retain(|&index| {
                self.upstreams[index].model_for(parsed) == self.upstreams[first].model_for(parsed)
            });
        }
        if self.upstreams.len() > 1 {
            self.keep_to_maker(parsed, &mut candidates);
        }
        candidates.retain(|&index| self.upstreams[index].allows_key_for(parsed));
        if candidates.is_empty() {
            let message = format!(
                "This deployment's API key is not allowed for {}. To allow it, add the path to `allow_paths`.",
                parsed.uri.path()
            );
            return Err(Error::new(ErrorKind::Auth, message).with_status(403));
        }
        if parsed.options.holds_client_key
            && candidates.iter().any(|&index| self.upstreams[index].forwards_key())
        {
            let message =
                "this route forwards the caller's key, so the client key must come in `x-evenkeel-key`";
            return Err(Error::new(ErrorKind::Auth, message));
        }
        Ok(candidates)
    }

    /// Sends stored or sealed state only to the deployment that made it. Deployments that translate stay, because
    /// translation leaves out reasoning that is not theirs, and refuses any other state.
    fn keep_to_maker(&self, parsed: &ParsedRequest, candidates: &mut Vec<usize>) {
        let is_native = |index: &usize| self.upstreams[*index].serves(&parsed.endpoint);
        let Some(first) = candidates.iter().position(is_native) else { return };
        let Some((maker, is_only_signed)) = self.maker_of_stored_state(parsed, candidates) else { return };
        let maker = maker.unwrap_or(candidates[first]);
        // Anthropic, Bedrock and Vertex all accept the signatures of Claude's thinking.
        let is_claude = |index: usize| self.upstreams[index].model_for(parsed).contains("claude");
        let is_portable = is_only_signed && parsed.endpoint.api == Some(Api::Messages) && is_claude(maker);
        candidates
            .retain(|index| *index != maker && (!is_native(index) || (is_portable && is_claude(*index))));
        candidates.insert(first, maker);
    }

    /// `Some` if the request names stored state: where that was made if it is known, and whether it is all signatures.
    fn maker_of_stored_state(
        &self,
        parsed: &ParsedRequest,
        candidates: &[usize],
    ) -> Option<(Option<usize>, bool)> {
        let affinity = |state, value: &[u8]| {
            let name = self.affinities.maker(state, value)?;
            // A model call stays within its route, whose deployments serve the model that was asked for.
            let index = self.upstreams.iter().position(|upstream| upstream.name() == &*name);
            index.filter(|index| !parsed.endpoint.is_model_call() || candidates.contains(index))
        };
        if parsed.endpoint.purpose == Purpose::Other {
            let path = after_version(parsed.uri.path());
            let known = path.split(['/', ':']).find_map(|part| affinity(State::Stored, part.as_bytes()));
            if parsed.method != Method::POST || known.is_some() || path.contains(|c: char| c.is_ascii_digit())
            {
                return Some((known, false));
            }
        }
        let mut named = if parsed.peek.format == Format::Json { named_in(&parsed.body) } else { Vec::new() };
        named.retain(|(_, value)| !is_mark(value));
        // What cannot be read elsewhere decides before a signature does, and the newest turn before older ones.
        let newest = |is_signed: bool| {
            let mut named = named.iter().rev().filter(|(state, _)| (*state == State::Signed) == is_signed);
            named.find_map(|&(state, value)| affinity(state, value))
        };
        let known = newest(false).or_else(|| newest(true));
        let is_only_signed = named.iter().all(|(state, _)| *state == State::Signed);
        (known.is_some() || !is_only_signed).then_some((known, is_only_signed))
    }
}
