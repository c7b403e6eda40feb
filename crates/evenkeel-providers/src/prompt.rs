//! One prompt and its answer in any API, for code that makes requests of its own.

use crate::api::Api;
use crate::json::node::{Document, Node};
use crate::translate::models::Model;

pub struct Prompt<'a> {
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub text: &'a str,
    /// The most tokens in the answer.
    pub cap: Option<u64>,
}

impl Prompt<'_> {
    /// The JSON of the request, to be sent to [`path`].
    pub fn request(&self, api: Api) -> String {
        let embedding = || crate::json::build::object! { "model": self.model, "input": self.text };
        api.text().map_or_else(embedding, |api| api.write_prompt(self)).finish()
    }
}

/// Where a request for a whole answer goes.
pub fn path(api: Api, model: &str) -> String {
    api.text().map_or_else(|| "/v1/embeddings".to_owned(), |api| api.path(model, false))
}

/// The path and the JSON of the field that asks for an answer that fits `schema`. The answer must still be checked.
pub fn schema_field(api: Api, schema: &str) -> Option<(&'static str, String)> {
    Some(api.text()?.write_schema(schema))
}

/// The highest token cap that `model` takes, if that is known.
pub fn highest_cap(api: Api, model: &str) -> Option<u64> {
    model.to_lowercase().contains("claude").then(|| Model::of(api, model).most_tokens)
}

/// The text of each answer in a reply, or where it has none, the JSON of its tool calls, one to a line. `None` if the
/// reply is in no API that answers with text.
pub fn answers(reply: &[u8]) -> Option<Vec<String>> {
    let reply = Document::parse(reply).ok()?;
    let answers = Api::ALL.iter().find_map(|api| api.text()?.answers(reply.root()))?;
    Some(answers.iter().map(|parts| text_of(parts)).collect())
}

fn text_of(parts: &[Node<'_>]) -> String {
    let texts = parts.iter().flat_map(|&part| [part, part.at("text"), part.at("refusal")]);
    let text: String = texts.map(Node::string_or_empty).collect();
    if !text.is_empty() {
        return text;
    }
    let is_call = |part: &&Node<'_>| {
        let kind = part.at("type").word();
        part.at("functionCall").or(part.at("function")).or(part.at("custom")).is_set()
            || kind.ends_with("_call")
            || kind.ends_with("tool_use")
    };
    let compact = |call: &Node<'_>| {
        serde_json::from_str::<serde_json::Value>(call.raw()).unwrap_or_default().to_string()
    };
    parts.iter().filter(is_call).map(compact).collect::<Vec<_>>().join("\n")
}
