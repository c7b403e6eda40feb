//! What a provider's batch has used, as its status or its results tell.

use evenkeel_core::Usage;
use serde_json::value::RawValue;

use crate::json::{items, members, object, plain_text, read};
use crate::usage::usage;

/// Deeper than any provider nests an answer in its results.
const DEEPEST: usize = 6;

/// Calls `visit` with the usage of a batch that has ended, or of each answer in a line of results. The model is empty
/// if it is not named.
pub fn each_usage(json: &[u8], visit: &mut dyn FnMut(&str, Usage)) {
    if let Ok(top) = object(json) {
        look_in(top, 0, visit);
    }
}

fn look_in(value: &RawValue, depth: usize, visit: &mut dyn FnMut(&str, Usage)) {
    let (mut stated, mut model, mut is_running, mut inner) = (None, None, false, Vec::new());
    if depth < DEEPEST {
        items(value, |item| look_in(item, depth + 1, visit));
    }
    members(value, |name, value| match name {
        "usage" | "usageMetadata" => stated = usage(Some(value)),
        "model" | "modelVersion" => model = read::<String>(Some(value)),
        "status" => {
            let status = plain_text(Some(value));
            is_running = matches!(status, Some("validating" | "in_progress" | "finalizing" | "cancelling"));
        }
        "result" | "message" | "response" | "body" | "inlinedResponses" if depth < DEEPEST => {
            inner.push(value)
        }
        _ => {}
    });
    match stated {
        Some(usage) if !is_running => visit(model.as_deref().unwrap_or_default(), usage),
        _ => inner.into_iter().for_each(|value| look_in(value, depth + 1, visit)),
    }
}
