//! What makes two requests in Batch JSONL the same.

use evenkeel_queue::store::{Key, Line};
use evenkeel_tables::json::Members;
use serde_json::Value;
use serde_json::value::RawValue;

/// As deep as `Value` reads.
const MAX_DEPTH: usize = 128;

/// The hashes under which a row's result is kept, and then those that only version 1 of the store used.
///
/// A row's own earlier result comes first, because a file may ask the same thing twice on purpose.
pub fn keys(job: &str, line: &Line) -> Vec<Key> {
    // How the JSON is laid out makes no difference, but for the order in which a schema has the model write.
    let (mut body, mut order) = (line.body.to_vec(), Vec::new());
    if let Ok(sorted) = serde_json::from_slice::<Value>(&line.body) {
        body = sorted.to_string().into();
        if let Ok(json) = serde_json::from_slice(&line.body) {
            list_properties(json, MAX_DEPTH, &mut order);
        }
    }
    let unordered = Key::of([job.as_bytes(), line.url.as_bytes(), &body]);
    let ordered = Key::of([&unordered.bytes()[..]].into_iter().chain(order.iter().map(String::as_bytes)));
    let requests = (!order.is_empty()).then_some(ordered).into_iter().chain([unordered]);
    requests.flat_map(|request| [Key::of([&request.bytes(), line.custom_id.as_bytes()]), request]).collect()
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
