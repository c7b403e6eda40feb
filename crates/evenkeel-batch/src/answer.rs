//! What a reply says, in each API's own shape.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The parts of a reply that can hold the answer. Vectors stay unparsed, because they are large.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AnswerSummary<'a> {
    choices: Value,
    output: Value,
    incomplete_details: Value,
    content: Value,
    stop_reason: Value,
    candidates: Value,
    #[serde(rename = "promptFeedback")]
    prompt_feedback: Value,
    #[serde(borrow)]
    data: Option<Vec<Embedding<'a>>>,
    #[serde(skip)]
    whole: &'a [u8],
}

#[derive(Deserialize)]
struct Embedding<'a> {
    #[serde(borrow)]
    embedding: &'a RawValue,
}

impl<'a> AnswerSummary<'a> {
    pub fn read(body: &'a [u8]) -> Self {
        Self { whole: body, ..serde_json::from_slice(body).unwrap_or_default() }
    }

    /// The text. Where there is none, the JSON of the tool calls or vectors, or of a reply of unknown shape.
    pub fn text(&self) -> Cow<'a, str> {
        if let Some(data) = &self.data {
            let vectors: Vec<String> =
                data.iter().map(|one| one.embedding.get().split_whitespace().collect()).collect();
            return vectors.join("\n").into();
        }
        if [&self.choices, &self.output, &self.content, &self.candidates, &self.prompt_feedback]
            .iter()
            .all(|part| part.is_null())
        {
            return String::from_utf8_lossy(self.whole);
        }
        let message = &self.choices[0]["message"];
        let plain = [&message["content"], &message["refusal"], &self.choices[0]["text"]];
        let blocks = self.blocks().filter(|block| block["thought"] != true);
        let pieces = plain.into_iter().chain(blocks.flat_map(|block| [&block["text"], &block["refusal"]]));
        let text: String = pieces.filter_map(Value::as_str).collect();
        if !text.is_empty() {
            return text.into();
        }
        let is_call = |part: &&Value| {
            part["functionCall"].is_object()
                || part["type"]
                    .as_str()
                    .is_some_and(|kind| kind.ends_with("_call") || kind.ends_with("tool_use"))
        };
        let calls =
            items(&self.output).chain(self.blocks()).filter(is_call).chain(items(&message["tool_calls"]));
        calls.map(Value::to_string).collect::<Vec<_>>().join("\n").into()
    }

    /// `cut` by the token cap, `refused`, `empty`, or "" for a sound answer.
    pub fn flaw(&self) -> &'static str {
        let reasons = [
            &self.choices[0]["finish_reason"],
            &self.incomplete_details["reason"],
            &self.stop_reason,
            &self.candidates[0]["finishReason"],
        ];
        match reasons.into_iter().find_map(Value::as_str).unwrap_or_default() {
            "length"
            | "max_output_tokens"
            | "max_tokens"
            | "model_context_window_exceeded"
            | "MAX_TOKENS" => "cut",
            "content_filter" | "refusal" | "SAFETY" | "RECITATION" | "PROHIBITED_CONTENT" | "BLOCKLIST" => {
                "refused"
            }
            _ if self.is_refusal() => "refused",
            _ if self.data.as_ref().map_or_else(|| self.text().trim().is_empty(), Vec::is_empty) => "empty",
            _ => "",
        }
    }

    fn is_refusal(&self) -> bool {
        self.choices[0]["message"]["refusal"].as_str().is_some_and(|text| !text.is_empty())
            || self.prompt_feedback["blockReason"].is_string()
            || self.blocks().any(|block| block["type"] == "refusal")
    }

    fn blocks(&self) -> impl Iterator<Item = &Value> {
        let messages = items(&self.output).filter(|item| item["type"] == "message");
        let lists =
            [&self.choices[0]["message"]["content"], &self.content, &self.candidates[0]["content"]["parts"]];
        lists.into_iter().chain(messages.map(|message| &message["content"])).flat_map(items)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_gives_its_text_and_its_flaw() {
        for (body, text, flaw) in [
            (r#"{"choices":[{"message":{"content":"hi","refusal":null},"finish_reason":"stop"}]}"#, "hi", ""),
            (r#"{"choices":[{"message":{"content":"h"},"finish_reason":"length"}]}"#, "h", "cut"),
            (r#"{"choices":[{"message":{"content":null,"refusal":"no"}}]}"#, "no", "refused"),
            (r#"{"choices":[{"message":{"content":" "},"finish_reason":"stop"}]}"#, " ", "empty"),
            (r#"{"choices":[{"message":{"content":null,"tool_calls":[{"id":"c"}]}}]}"#, r#"{"id":"c"}"#, ""),
            (r#"{"choices":[{"text":"hi"}]}"#, "hi", ""),
            (
                r#"{"output":[{"type":"reasoning","content":[{"text":"hm"}]},{"type":"message","content":[{"text":"hi"}]}]}"#,
                "hi",
                "",
            ),
            (r#"{"output":[],"incomplete_details":{"reason":"max_output_tokens"}}"#, "", "cut"),
            (
                r#"{"output":[{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}"#,
                "no",
                "refused",
            ),
            (
                r#"{"content":[{"thinking":"hm"},{"text":"h"},{"text":"i"}],"stop_reason":"end_turn"}"#,
                "hi",
                "",
            ),
            (r#"{"content":[{"type":"tool_use"}],"stop_reason":"tool_use"}"#, r#"{"type":"tool_use"}"#, ""),
            (r#"{"content":[],"stop_reason":"refusal"}"#, "", "refused"),
            (
                r#"{"candidates":[{"content":{"parts":[{"text":"hm","thought":true},{"text":"hi"}]}}]}"#,
                "hi",
                "",
            ),
            (r#"{"promptFeedback":{"blockReason":"OTHER"}}"#, "", "refused"),
            (r#"{"data":[{"embedding":[0.10, 2]}]}"#, "[0.10,2]", ""),
            (r#"{"results":[1]}"#, r#"{"results":[1]}"#, ""),
        ] {
            let answer = AnswerSummary::read(body.as_bytes());
            assert_eq!((&*answer.text(), answer.flaw()), (text, flaw), "{body}");
        }
    }
}
