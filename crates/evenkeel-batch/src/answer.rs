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
    content: Value,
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

    /// The text, or a list of the texts if several were asked for. Where there is none, the JSON of the tool calls or vectors, or of a reply of unknown shape.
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
        match items(&self.choices).count().max(items(&self.candidates).count()) {
            0 | 1 => self.text_of(0).into(),
            count => Value::from_iter((0..count).map(|choice| self.text_of(choice))).to_string().into(),
        }
    }

    fn text_of(&self, choice: usize) -> String {
        let message = &self.choices[choice]["message"];
        let plain = [&message["content"], &message["refusal"], &self.choices[choice]["text"]];
        let blocks = self.blocks(choice).filter(|block| block["thought"] != true);
        let pieces = plain.into_iter().chain(blocks.flat_map(|block| [&block["text"], &block["refusal"]]));
        let text: String = pieces.filter_map(Value::as_str).collect();
        if !text.is_empty() {
            return text;
        }
        let is_call = |part: &&Value| {
            part["functionCall"].is_object()
                || part["type"]
                    .as_str()
                    .is_some_and(|kind| kind.ends_with("_call") || kind.ends_with("tool_use"))
        };
        let calls = items(&self.output)
            .chain(self.blocks(choice))
            .filter(is_call)
            .chain(items(&message["tool_calls"]));
        calls.map(Value::to_string).collect::<Vec<_>>().join("\n")
    }

    fn blocks(&self, choice: usize) -> impl Iterator<Item = &Value> {
        let messages = items(&self.output).filter(|item| item["type"] == "message");
        let lists = [
            &self.choices[choice]["message"]["content"],
            &self.content,
            &self.candidates[choice]["content"]["parts"],
        ];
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
    fn each_api_gives_its_text() {
        for (body, text) in [
            (r#"{"choices":[{"message":{"content":"hi","refusal":null},"finish_reason":"stop"}]}"#, "hi"),
            (r#"{"choices":[{"message":{"content":null,"refusal":"no"}}]}"#, "no"),
            (r#"{"choices":[{"message":{"content":null,"tool_calls":[{"id":"c"}]}}]}"#, r#"{"id":"c"}"#),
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
            assert_eq!(AnswerSummary::read(body.as_bytes()).text(), text, "{body}");
        }
    }
}
