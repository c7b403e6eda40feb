//! The list of models, in each provider's form.

use serde_json::{Value, json};

use super::dialect::Dialect;

/// `theirs` with an entry for each of `names` that it lacks. If it is not a list, the result has only those.
pub fn with_models<'a>(dialect: Dialect, theirs: &[u8], names: impl Iterator<Item = &'a str>) -> String {
    let (list_key, id_key, empty) = match dialect {
        Dialect::OpenAi => ("data", "id", json!({ "object": "list", "data": [] })),
        Dialect::Anthropic => ("data", "id", json!({ "data": [], "has_more": false })),
        Dialect::Gemini => ("models", "name", json!({ "models": [] })),
    };
    let mut list = match serde_json::from_slice::<Value>(theirs).unwrap_or_default() {
        // Together's list has no envelope.
        Value::Array(models) => json!({ "object": "list", list_key: models }),
        list if list[list_key].is_array() => list,
        _ => empty,
    };
    let listed = list[list_key].as_array_mut().map(std::mem::take).unwrap_or_default();
    let is_new = |ours: &Value| listed.iter().all(|model| model[id_key] != ours[id_key]);
    // Ours come first, so that the last is still the one that the provider's next page starts after.
    let mut models: Vec<_> = names.map(|name| entry(dialect, name)).filter(is_new).collect();
    models.extend(listed);
    if dialect == Dialect::Anthropic {
        (list["first_id"], list["last_id"]) =
            (json!(models.first().map(|model| &model["id"])), json!(models.last().map(|model| &model["id"])));
    }
    list[list_key] = models.into();
    list.to_string()
}

pub fn entry(dialect: Dialect, name: &str) -> Value {
    match dialect {
        Dialect::OpenAi => json!({ "id": name, "object": "model", "created": 0, "owned_by": "evenkeel" }),
        Dialect::Anthropic => {
            json!({ "id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z" })
        }
        Dialect::Gemini => json!({
            "name": format!("models/{name}"),
            "displayName": name,
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        }),
    }
}
