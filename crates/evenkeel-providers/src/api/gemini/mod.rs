//! Google's generateContent.

mod events;
mod read_request;
mod reply;
mod resume;
mod schema;
mod stream;
mod strip;
mod write_request;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Api, Fields, TextApi};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::prompt::Prompt;
use crate::translate::reply::{ReadEvents, WriteEvents};
use crate::translate::request::ReplyOptions;

#[derive(Debug)]
pub(crate) struct Gemini;

impl TextApi for Gemini {
    fn fields(&self) -> &'static Fields {
        &Fields {
            api: Api::Gemini,
            history: "contents",
            caps: &["generationConfig.maxOutputTokens"],
            headers: &[],
        }
    }

    /// The model's name may be the caller's, so it is encoded to stay one segment of the path.
    fn path(&self, model: &str, streams: bool) -> String {
        const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
        let name = utf8_percent_encode(model.trim_start_matches("models/"), ENCODED);
        let verb = if streams { "streamGenerateContent?alt=sse" } else { "generateContent" };
        format!("/v1beta/models/{name}:{verb}")
    }

    fn write_prompt<'a>(&self, prompt: &Prompt<'a>) -> Json<'a> {
        let content = |text: &'a str| object! { "parts": vec![object! { "text": text }] };
        object! {
            "systemInstruction": prompt.system.map(content),
            "contents": vec![content(prompt.text).with("role", "user")],
            "generationConfig": object! { "maxOutputTokens": prompt.cap }.unless_empty(),
        }
    }

    fn write_schema(&self, schema: &str) -> (&'static str, String) {
        ("generationConfig.responseJsonSchema", schema.to_owned())
    }

    fn answers<'a>(&self, reply: Node<'a>) -> Option<Vec<Vec<Node<'a>>>> {
        let parts = |candidate: Node<'a>| {
            candidate.at("content").at("parts").items().filter(|part| !part.at("thought").is_true()).collect()
        };
        Some(reply.at("candidates").or(reply.at("promptFeedback")).given()?.items().map(parts).collect())
    }

    fn token_count(&self, tokens: u64) -> Option<Json<'static>> {
        Some(object! { "totalTokens": tokens })
    }

    fn event_reader(&self) -> Box<dyn ReadEvents> {
        Box::<events::EventReader>::default()
    }

    fn event_writer(&self, options: ReplyOptions) -> Box<dyn WriteEvents> {
        Box::new(events::EventWriter(reply::Parts::new(options)))
    }
}
