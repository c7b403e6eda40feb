//! Anthropic's Messages and Gemini's API below a Vertex project and location.

use super::{CloudCall, PlainCall, betas, claude};
use evenkeel_core::Error;
use evenkeel_providers::endpoint::Purpose;

const VERSION: &str = "vertex-2023-10-16";

/// As Anthropic's own Vertex client sends it: `stream` stays in the body, and the betas in their header.
pub(super) fn raw_predict(call: &PlainCall<'_>) -> Result<CloudCall, Error> {
    let mut body = call.members()?;
    let mut dropped = claude::fit("Vertex", &mut body)?;
    let betas = Some(betas::sift(call, betas::may_be_elsewhere, Vec::new(), &mut body, &mut dropped));
    let version = call.later_version(&body);
    body.set("anthropic_version", version.as_deref().unwrap_or(VERSION));
    let last = if call.endpoint.purpose == Purpose::Inspect {
        body.set("model", call.model);
        "count-tokens:rawPredict".to_owned()
    } else {
        body.remove("model");
        format!("{}:{}", call.model_segment()?, if call.streams { "streamRawPredict" } else { "rawPredict" })
    };
    let uri = call.below(&format!("/publishers/anthropic/models/{last}"), call.base_url.query())?;
    Ok(CloudCall {
        uri: Some(uri),
        body: Some(body.splice(call.body)),
        dropped,
        betas,
        ..CloudCall::default()
    })
}

/// Only the path differs from Gemini's own. A tuned model's `endpoints/ID` is Vertex's path already.
pub(super) fn gemini(call: &PlainCall<'_>) -> Result<CloudCall, Error> {
    let uri = call.uri.path().rsplit_once("/models/").map(|(_, model_and_verb)| {
        call.below(&format!("/publishers/google/models/{model_and_verb}"), call.uri.query())
    });
    Ok(CloudCall { uri: uri.transpose()?, ..CloudCall::default() })
}
