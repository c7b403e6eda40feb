//! Anthropic's Messages.

mod events;
mod read_request;
mod reply;
mod resume;
mod signs;
mod stream;
pub(crate) mod strip;
mod write_request;

use super::{Api, Fields, TextApi};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::prompt::Prompt;
use crate::translate::reply::{ReadEvents, WriteEvents};
use crate::translate::request::ReplyOptions;

#[derive(Debug)]
pub(crate) struct Messages;

impl TextApi for Messages {
    fn fields(&self) -> &'static Fields {
        &Fields {
            api: Api::Messages,
            history: "messages",
            caps: &["max_tokens"],
            // Later versions refuse sampling settings, even for the models that take them.
            headers: &[("anthropic-version", "2023-06-01")],
        }
    }

    fn path(&self, _: &str, _: bool) -> String {
        "/v1/messages".to_owned()
    }

    fn write_prompt<'a>(&self, prompt: &Prompt<'a>) -> Json<'a> {
        let messages = vec![object! { "content": prompt.text, "role": "user" }];
        object! { "model": prompt.model, "system": prompt.system, "messages": messages, "max_tokens": prompt.cap }
    }

    fn write_schema(&self, schema: &str) -> (&'static str, String) {
        let schema =
            write_request::STRICT.apply(schema).map_or(Json::raw(schema), |strict| Json::raw(strict.schema));
        ("output_config.format", object! { "type": "json_schema", "schema": schema }.finish())
    }

    fn answers<'a>(&self, reply: Node<'a>) -> Option<Vec<Vec<Node<'a>>>> {
        Some(vec![reply.at("content").given()?.items().collect()])
    }

    fn token_count(&self, tokens: u64) -> Option<Json<'static>> {
        Some(object! { "input_tokens": tokens })
    }

    fn event_reader(&self) -> Box<dyn ReadEvents> {
        Box::<events::EventReader>::default()
    }

    fn event_writer(&self, _: ReplyOptions) -> Box<dyn WriteEvents> {
        Box::new(events::EventWriter)
    }
}
