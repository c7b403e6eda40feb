//! What a reply says, as one cell.

use evenkeel_providers::prompt::answers;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Embeddings<'a> {
    #[serde(borrow)]
    data: Vec<Embedding<'a>>,
}

#[derive(Deserialize)]
struct Embedding<'a> {
    #[serde(borrow)]
    embedding: &'a RawValue,
}

/// The text, or a list of the texts if several were asked for. Where there is none, the JSON of the tool calls or
/// vectors, or of a reply of unknown shape.
pub fn text(reply: &[u8]) -> String {
    match answers(reply) {
        Some(several) if several.len() > 1 => Value::from(several).to_string(),
        Some(one) => one.concat(),
        None => vectors(reply).unwrap_or_else(|| String::from_utf8_lossy(reply).into()),
    }
}

fn vectors(reply: &[u8]) -> Option<String> {
    let Embeddings { data } = serde_json::from_slice(reply).ok()?;
    let vectors: Vec<String> =
        data.iter().map(|one| one.embedding.get().split_whitespace().collect()).collect();
    Some(vectors.join("\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_api_gives_its_text() {
        for (body, text) in [
            (r#"{"choices":[{"message":{"content":"hi","refusal":null},"finish_reason":"stop"}]}"#, "hi"),
            (r#"{"choices":[{"message":{"content":null,"refusal":"no"}}]}"#, "no"),
            (
                r#"{"choices":[{"message":{"content":null,"tool_calls":[{"function":{}}]}}]}"#,
                r#"{"function":{}}"#,
            ),
            (r#"{"choices":[{"text":"hi"},{"text":"ho"}]}"#, r#"["hi","ho"]"#),
            (
                r#"{"output":[{"type":"reasoning","content":[{"text":"hm"}]},{"type":"message","content":[{"text":"hi"}]}]}"#,
                "hi",
            ),
            (r#"{"output":[{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}"#, "no"),
            (r#"{"content":[{"thinking":"hm"},{"text":"h"},{"text":"i"}],"stop_reason":"end_turn"}"#, "hi"),
            (r#"{"content":[{"type":"tool_use"}],"stop_reason":"tool_use"}"#, r#"{"type":"tool_use"}"#),
            (r#"{"candidates":[{"content":{"parts":[{"text":"hm","thought":true},{"text":"hi"}]}}]}"#, "hi"),
            (r#"{"promptFeedback":{"blockReason":"OTHER"}}"#, ""),
            (r#"{"data":[{"embedding":[0.10, 2]}]}"#, "[0.10,2]"),
            (r#"{"results":[1]}"#, r#"{"results":[1]}"#),
        ] {
            assert_eq!(super::text(body.as_bytes()), text, "{body}");
        }
    }
}
