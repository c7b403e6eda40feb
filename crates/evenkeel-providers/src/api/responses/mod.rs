//! OpenAI's Responses.

mod echo;
mod events;
mod read_request;
mod reply;
pub(crate) mod resume;
mod signs;
mod stream;
mod strip;
mod write_request;

use super::{Api, Fields, TextApi, openai};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::prompt::Prompt;
use crate::translate::reply::{ReadEvents, WriteEvents};
use crate::translate::request::ReplyOptions;

#[derive(Debug)]
pub(crate) struct Responses;

impl TextApi for Responses {
    fn fields(&self) -> &'static Fields {
        &Fields { api: Api::Responses, history: "input", caps: &["max_output_tokens"], headers: &[] }
    }

    fn path(&self, _: &str, _: bool) -> String {
        "/v1/responses".to_owned()
    }

    fn write_prompt<'a>(&self, prompt: &Prompt<'a>) -> Json<'a> {
        object! {
            "model": prompt.model, "instructions": prompt.system, "input": prompt.text, "max_output_tokens": prompt.cap,
        }
    }

    fn write_schema(&self, schema: &str) -> (&'static str, String) {
        ("text.format", openai::named_schema(schema).with("type", "json_schema").finish())
    }

    fn answers<'a>(&self, reply: Node<'a>) -> Option<Vec<Vec<Node<'a>>>> {
        let parts = |item: Node<'a>| match item.at("type").word() {
            "message" => item.at("content").items().collect(),
            _ => vec![item],
        };
        Some(vec![reply.at("output").given()?.items().flat_map(parts).collect()])
    }

    fn token_count(&self, tokens: u64) -> Option<Json<'static>> {
        Some(object! { "object": "response.input_tokens", "input_tokens": tokens })
    }

    fn event_reader(&self) -> Box<dyn ReadEvents> {
        Box::<events::EventReader>::default()
    }

    fn event_writer(&self, _: ReplyOptions) -> Box<dyn WriteEvents> {
        Box::<events::EventWriter>::default()
    }
}
