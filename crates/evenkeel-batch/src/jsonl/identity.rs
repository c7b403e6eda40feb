//! What makes two requests in Batch JSONL the same.

use evenkeel_queue::store::{Identity, Key, Line};
use evenkeel_tables::json::Members;
use serde_json::Value;
use serde_json::value::RawValue;

/// As deep as `Value` reads.
const MAX_DEPTH: usize = 128;

/// A row's own earlier result comes first, because a file may ask the same thing twice on purpose.
pub fn of(job: &str, line: &Line) -> Identity {
    // How the JSON is laid out makes no difference, but for the order in which a schema has the model write.
    let mut sorted = serde_json::from_slice::<Value>(&line.body).ok();
    let mut order = Vec::new();
    if let (Some(_), Ok(json)) = (&sorted, serde_json::from_slice(&line.body)) {
        list_properties(json, MAX_DEPTH, &mut order);
    }
    let unordered = |sorted: &Option<Value>| {
        let text = sorted.as_ref().map(Value::to_string);
        Key::of([job.as_bytes(), line.url.as_bytes(), text.as_ref().map_or(&line.body, String::as_bytes)])
    };
    let ordered = |unordered: Key| match order.is_empty() {
        true => unordered,
        false => Key::of([&unordered.bytes()[..]].into_iter().chain(order.iter().map(String::as_bytes))),
    };
    let own = |request: Key| Key::of([&request.bytes(), line.custom_id.as_bytes()]);

    // Version 1 of the store left out the order, and took in the service tier.
    let former = unordered(&sorted);
    let tier = sorted.as_mut().and_then(|body| body.as_object_mut()?.remove("service_tier"));
    let request = ordered(if tier.is_some() { unordered(&sorted) } else { former });
    let mut aliases = vec![request];
    if former != request {
        aliases.extend([own(former), former]);
    }
    let variant = tier.map_or(0, |tier| Key::of([tier.to_string().as_bytes()]).number());
    Identity { key: own(request), aliases, variant }
}

/// Adds the names in each `properties` object, as they were written.
fn list_properties(json: &RawValue, depth: usize, names: &mut Vec<String>) {
    if depth == 0 || !json.get().contains("\"properties\"") {
        return;
    }
    for item in serde_json::from_str::<Vec<&RawValue>>(json.get()).unwrap_or_default() {
        list_properties(item, depth - 1, names);
    }
    let Ok(Members(mut members)) = Members::parse(json.get()) else { return };
    members.sort_by(|a, b| a.0.cmp(&b.0));
    for (key, value) in members {
        if key == "properties"
            && let Ok(Members(properties)) = Members::parse(value.get())
        {
            names.extend(properties.into_iter().map(|(name, _)| name));
        }
        list_properties(value, depth - 1, names);
    }
}
