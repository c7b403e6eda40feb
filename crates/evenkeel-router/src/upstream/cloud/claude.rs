//! What Claude on a cloud does not take of a Messages request. Anything else is learned from its refusals.

use super::invalid;
use evenkeel_core::Error;
use evenkeel_providers::json::edit::Object;

/// Opens Claude Code's first system block. The clouds refuse it as a reserved word.
pub(super) const BILLING_HEADER: &str = "x-anthropic-billing-header";

/// Hints that only Anthropic's own API has.
const LACKING: [&str; 5] = [
    "diagnostics",
    "service_tier",
    "system.*.cache_control.scope",
    "tools.*.cache_control.scope",
    "messages.*.content.*.cache_control.scope",
];
/// Where the files of a message and of a tool's result say how they are given.
const SOURCES: [&str; 2] = ["messages.*.content.*.source.type", "messages.*.content.*.content.*.source.type"];

/// Fits a request to Bedrock's or Vertex's own form, and returns what was left out.
pub(super) fn fit(cloud: &str, body: &mut Object<'_>) -> Result<Vec<String>, Error> {
    // It is a promise about where the prompt goes, which here the deployment's region decides.
    if body.text("inference_geo").is_some_and(|place| place != "global") {
        return Err(invalid(format!("{cloud} cannot take a request with `inference_geo`")));
    }
    body.remove("inference_geo");
    let has_link = body.get("messages").is_some_and(|messages| messages.contains("\"url\""));
    if has_link && SOURCES.iter().any(|path| body.find(path, &|kind| kind == "\"url\"").is_some()) {
        return Err(invalid(format!(
            "{cloud} takes an image or a document only in base64, and not by its URL"
        )));
    }
    let mut dropped = Vec::from_iter(drop_billing_block(body));
    dropped.extend(LACKING.into_iter().filter(|path| body.remove(path)).map(str::to_owned));
    Ok(dropped)
}

/// Returns its name if the request had it.
pub(super) fn drop_billing_block(body: &mut Object<'_>) -> Option<String> {
    let is_billing = |text: &str| text.trim_start_matches('"').starts_with(BILLING_HEADER);
    let system = body.get("system").filter(|system| system.contains(BILLING_HEADER))?;
    if is_billing(system) {
        match body.text("system")?.split_once('\n') {
            Some((_, rest)) => body.set("system", rest),
            None => _ = body.remove("system"),
        }
    } else {
        body.find("system.*.text", &is_billing)?;
        body.retain("system", |block| {
            !Object::read(block.as_bytes()).is_some_and(|block| block.get("text").is_some_and(is_billing))
        });
    }
    Some(BILLING_HEADER.to_owned())
}
