//! Which deployments may take a request. A fallback must never be silently wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use http::Method;

use super::model_list::model_looked_up;
use super::routes::{ResolvedRoute, Routes};
use crate::ParsedRequest;
use crate::cache::CacheStore;
use crate::resources::Resources;
use crate::response::report::Reporter;
use crate::runtime::Runtime;
use crate::upstream::Upstream;
use crate::upstream::translation::{can_strip, is_mark};
use evenkeel_core::error::{Culprit, blame};
use evenkeel_core::pipeline::{Client, Env};
use evenkeel_core::spend::Ledger;
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::{Api, Purpose, after_version};
use evenkeel_providers::request::Format;
use evenkeel_providers::stored::State;

pub(crate) struct Table {
    /// The deployments, and after them a copy for each model that a route's step names.
    pub(crate) upstreams: Vec<Upstream>,
    /// Each deployment's place in `upstreams`.
    pub(crate) places: BTreeMap<Arc<str>, usize>,
    pub(crate) routes: Routes,
    pub(crate) clients: BTreeMap<Arc<str>, Arc<Client>>,
    pub(crate) cache: Option<Arc<CacheStore>>,
    pub(crate) ledger: Ledger,
    /// Whether each day's usage goes into the ledger.
    pub(crate) records_usage: bool,
    pub(crate) resources: Resources,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) env: Env,
    pub(crate) reporter: Option<Reporter>,
}

impl Table {
    pub(crate) fn deployments(&self) -> &[Upstream] {
        &self.upstreams[..self.places.len()]
    }

    pub(crate) fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.places.get(name).map(|&index| &self.upstreams[index])
    }

    pub(crate) fn route_for(&self, parsed: &ParsedRequest) -> Result<usize, Error> {
        let may_use = |route: &ResolvedRoute| {
            parsed.context.client.as_ref().is_none_or(|client| client.may_use(&route.name))
        };
        let known = || {
            self.routes.all.iter().filter(|route| may_use(route)).map(|route| &route.name).collect::<Vec<_>>()
        };
        let found = match parsed.model() {
            Some(model) => self.routes.serving(model),
            None if parsed.endpoint.is_text_call() => self.routes.named("*"),
            // A model list or a file names no model, and must still go somewhere.
            None => (model_looked_up(parsed).and_then(|model| self.routes.serving(model)))
                .or_else(|| self.routes.named("*"))
                .or_else(|| self.routes.all.iter().position(may_use)),
        };
        let Some(index) = found else {
            let model = parsed.model().unwrap_or_default();
            let message = format!("no route serves the model {model:?}; the routes are {:?}", known());
            return Err(Error::new(ErrorKind::ModelNotFound, message));
        };
        let route = &self.routes.all[index];
        if may_use(route) {
            return Ok(index);
        }
        let message =
            format!("this client may not use the route {:?}; its `routes` are {:?}", route.name, known());
        Err(blame(Error::new(ErrorKind::Auth, message).with_status(403), Culprit::Client))
    }

    /// The route's deployments that `accepts` lets through, in order, with each pool's members chosen.
    fn members(&self, parsed: &ParsedRequest, accepts: impl Fn(&Upstream) -> bool) -> Vec<usize> {
        let accepts = |upstream: &Upstream| {
            accepts(upstream) && (!parsed.is_resumption || upstream.resume_with.is_some())
        };
        let mut members = Vec::new();
        for step in &self.routes.all[parsed.route].steps {
            match &step.pool {
                Some(pool) => members.extend(pool.choose(&self.upstreams, parsed, accepts)),
                None => members.extend(step.members.iter().filter(|&&index| accepts(&self.upstreams[index]))),
            }
        }
        members
    }

    pub(crate) fn candidates(&self, parsed: &ParsedRequest) -> Result<Vec<usize>, Error> {
        // Tokens are counted by a deployment that can, if there is one.
        let mut candidates = match parsed.endpoint.purpose {
            Purpose::Inspect => self.members(parsed, |upstream| upstream.serves(&parsed.endpoint)),
            _ => Vec::new(),
        };
        if candidates.is_empty() {
            candidates = self.members(parsed, |upstream| upstream.takes(parsed));
        }
        let Some(&first) = candidates.first() else {
            let message = format!(
                "no deployment of the route {:?} serves this API; add it to one's `apis`, or set `translate_to`",
                self.routes.all[parsed.route].name
            );
            return Err(Error::new(ErrorKind::ModelNotFound, message));
        };
        // Vectors from two models cannot be compared.
        let embeds = |model: &str| model.contains("embed");
        let may_embed = parsed.endpoint.purpose == Purpose::Media
            && (parsed.model().is_some_and(embeds) || embeds(self.upstreams[first].model_for(parsed)));
        if parsed.endpoint.purpose == Purpose::Embed || may_embed {
            // The route's own order says which model is meant, whichever member of a pool is chosen.
            let mut members = self.routes.all[parsed.route].members();
            let meant = members.find(|&index| self.upstreams[index].serves(&parsed.endpoint));
            let model = self.upstreams[meant.unwrap_or(first)].model_for(parsed);
            candidates = self.members(parsed, |upstream| {
                upstream.serves(&parsed.endpoint) && upstream.model_for(parsed) == model
            });
        }
        if self.upstreams.len() > 1 {
            self.keep_to_maker(parsed, &mut candidates);
        }
        if parsed.options.is_stranger {
            candidates.retain(|&index| !self.upstreams[index].holds_key);
            if candidates.is_empty() {
                let message = "a proxy has relayed this call, and a stored API key is lent only to local programs; \
                               to let others use it, set `client_keys_env` under [server]";
                return Err(Error::new(ErrorKind::Auth, message).with_status(403));
            }
        }
        candidates
            .retain(|&index| self.upstreams[index].allows_key_for(parsed) || self.polls_own_response(parsed));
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

    /// Sends stored state only to the deployment that made it, and reasoning there first. Deployments that translate
    /// stay, because translation leaves out reasoning that is not theirs, and refuses any other state.
    fn keep_to_maker(&self, parsed: &ParsedRequest, candidates: &mut Vec<usize>) {
        let is_native = |index: &usize| self.upstreams[*index].serves(&parsed.endpoint);
        let Some(first) = candidates.iter().position(is_native) else { return };
        let Some((maker, is_only_reasoning)) = self.maker_of_stored_state(parsed, candidates) else { return };
        let maker = maker.unwrap_or(candidates[first]);
        let may_move = is_only_reasoning && can_strip(parsed);
        candidates.retain(|index| *index != maker && (may_move || !is_native(index)));
        candidates.insert(first, maker);
    }

    /// The signatures and ids of the request's reasoning that are known to be no good at `upstream`.
    pub(crate) fn foreign_reasoning(&self, parsed: &ParsedRequest, upstream: &Upstream) -> BTreeSet<Bytes> {
        if self.upstreams.len() == 1 || !can_strip(parsed) {
            return BTreeSet::new();
        }
        // Anthropic, Bedrock and Vertex all accept the signatures of Claude's thinking.
        let is_claude = |upstream: &Upstream| {
            parsed.endpoint.api == Some(Api::Messages)
                && upstream.serves(&parsed.endpoint)
                && (upstream.cloud.is_some() || upstream.base_model_for(parsed).contains("claude"))
        };
        let is_portable_from = |name: &str| {
            let on_route =
                self.routes.all[parsed.route].by_deployment.get(name).map(|&index| &self.upstreams[index]);
            is_claude(upstream) && on_route.or_else(|| self.upstream(name)).is_none_or(is_claude)
        };
        let is_foreign = |(state, value): &&(State, Bytes)| {
            let maker = self.runtime.affinities.maker(*state, value);
            maker.is_some_and(|name| &*name != upstream.name() && !is_portable_from(&name))
        };
        let reasoning =
            || parsed.named().iter().filter(|(state, value)| state.is_reasoning() && !is_mark(value));
        // A session that has never moved needs only these two looks.
        if !reasoning().take(1).chain(reasoning().next_back()).any(|named| is_foreign(&named)) {
            return BTreeSet::new();
        }
        reasoning().filter(is_foreign).map(|(_, value)| value.clone()).collect()
    }

    /// The deployment of that name, if it is in one of the route's pools and serves the request.
    fn pool_member(&self, parsed: &ParsedRequest, name: &str) -> Option<usize> {
        let route = &self.routes.all[parsed.route];
        let index = *route.by_deployment.get(name)?;
        let is_pooled = route.steps[*route.step_of.get(&index)?].pool.is_some();
        (is_pooled && self.upstreams[index].serves(&parsed.endpoint)).then_some(index)
    }

    /// `Some` if the request names stored state: where that was made if it is known, and whether it is all reasoning.
    fn maker_of_stored_state(
        &self,
        parsed: &ParsedRequest,
        candidates: &[usize],
    ) -> Option<(Option<usize>, bool)> {
        let affinity = |state, value: &[u8]| {
            let name = self.runtime.affinities.maker(state, value)?;
            // A model call stays within its route, whose deployments serve the model that was asked for.
            if !parsed.endpoint.is_model_call() {
                return self.places.get(&name).copied();
            }
            let chosen = candidates.iter().copied().find(|&index| self.upstreams[index].name() == &*name);
            chosen.or_else(|| self.pool_member(parsed, &name))
        };
        if parsed.endpoint.purpose == Purpose::Other {
            let path = after_version(parsed.uri.path());
            let known = path.split(['/', ':']).find_map(|part| affinity(State::Stored, part.as_bytes()));
            if parsed.method != Method::POST || known.is_some() || path.contains(|c: char| c.is_ascii_digit())
            {
                return Some((known, false));
            }
        }
        let named = if parsed.peek.format == Format::Json { parsed.named() } else { &[] };
        let named = || named.iter().filter(|(_, value)| !is_mark(value));
        // What cannot be read elsewhere decides before a signature does, and the newest turn before older ones.
        let newest = |is_signed: bool| {
            let mut named = named().rev().filter(|(state, _)| state.may_travel() == is_signed);
            named.find_map(|(state, value)| affinity(*state, value))
        };
        let known = newest(false).or_else(|| newest(true));
        let may_travel = named().all(|(state, _)| state.may_travel());
        (known.is_some() || !may_travel).then(|| (known, named().all(|(state, _)| state.is_reasoning())))
    }
}
