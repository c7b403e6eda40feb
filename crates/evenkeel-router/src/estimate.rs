//! What a request would use, found without sending it.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel_core::spend::dollars;
use evenkeel_core::usage::Tier;
use evenkeel_core::{Error, Usage};
use http::Request;

use crate::{ParsedRequest, Router};

/// What a request would use at the first deployment that would take it.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// That deployment's name.
    pub deployment: Arc<str>,
    /// Its API, if it is one that a deployment can list.
    pub api: Option<super::Api>,
    /// The model that it asks for.
    pub model: Option<String>,
    /// The estimated input, and a typical answer within the cap.
    pub typical: Usage,
    /// The request's own cap on the output.
    pub output_cap: Option<u64>,
    /// The cost of `typical` in US dollars, if the price is known.
    pub typical_cost: Option<f64>,
    /// The cost of the input and the whole cap.
    pub declared_cost: Option<f64>,
    /// Whether those costs are of the flex tier, which a batch does not halve again.
    pub is_flex: bool,
    /// Whether it has no side effects.
    pub is_replayable: bool,
    /// Whether it asks for a stream.
    pub streams: bool,
    /// Whether it is a call to a model.
    pub is_model_call: bool,
    /// Whether any deployment that could take it would be sent the caller's key.
    pub forwards_key: bool,
}

impl Router {
    /// Reads and routes `request` as [`Router::call`] would, and sends nothing.
    #[doc(hidden)]
    pub fn estimate(&self, mut request: Request<Bytes>) -> Result<Estimate, Error> {
        let options = request.extensions_mut().remove().unwrap_or_default();
        let mut parsed = ParsedRequest::unrecorded(request, options)?;
        parsed.route = self.table.route_for(&parsed)?;
        let candidates = self.table.candidates(&parsed)?;
        let scope = self.table.upstreams[candidates[0]].scope(&parsed);
        let cost = |mut usage: Usage| {
            usage.extras.tier = parsed.peek.is_flex.then_some(Tier::Flex);
            scope.cost(usage).map(dollars)
        };
        Ok(Estimate {
            deployment: scope.target.name.clone(),
            api: parsed.endpoint.api,
            model: parsed.model().map(Into::into),
            typical: parsed.size.typical(),
            output_cap: parsed.size.output_cap,
            typical_cost: cost(parsed.size.typical()),
            declared_cost: cost(parsed.size.declared()),
            is_flex: parsed.peek.is_flex,
            is_replayable: parsed.is_replayable,
            streams: parsed.streams,
            is_model_call: parsed.endpoint.is_model_call(),
            forwards_key: candidates.iter().any(|&index| self.table.upstreams[index].forwards_key()),
        })
    }
}
