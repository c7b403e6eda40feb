//! OpenAI's Chat Completions, and the many servers that copy it.

mod events;
mod read_request;
mod reply;
mod resume;
mod stream;
mod strip;
mod write_request;

use super::{Api, Fields, TextApi, openai};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::prompt::Prompt;
use crate::translate::models::Model;
use crate::translate::reply::{ReadEvents, WriteEvents};
use crate::translate::request::ReplyOptions;

#[derive(Debug)]
pub(crate) struct Chat;

impl TextApi for Chat {
    fn fields(&self) -> &'static Fields {
        &Fields {
            api: Api::Chat,
            history: "messages",
            caps: &["max_tokens", "max_completion_tokens"],
            headers: &[],
        }
    }

    fn path(&self, _: &str, _: bool) -> String {
        "/v1/chat/completions".to_owned()
    }

    fn write_prompt<'a>(&self, prompt: &Prompt<'a>) -> Json<'a> {
        let system = prompt.system.map(|system| object! { "content": system, "role": "system" });
        let messages = vec![system.into(), object! { "content": prompt.text, "role": "user" }];
        let cap_field = Model::of(Api::Chat, prompt.model).cap_field;
        object! { "model": prompt.model, "messages": messages, cap_field: prompt.cap }
    }

    fn write_schema(&self, schema: &str) -> (&'static str, String) {
        (
            "response_format",
            object! { "type": "json_schema", "json_schema": openai::named_schema(schema) }.finish(),
        )
    }

    fn answers<'a>(&self, reply: Node<'a>) -> Option<Vec<Vec<Node<'a>>>> {
        let parts = |choice: Node<'a>| {
            let (message, content) = (choice.at("message"), choice.at("message").at("content"));
            let texts = [choice.at("text"), content, message.at("refusal")];
            texts.into_iter().chain(content.items()).chain(message.at("tool_calls").items()).collect()
        };
        Some(reply.at("choices").given()?.items().map(parts).collect())
    }

    fn token_count(&self, _: u64) -> Option<Json<'static>> {
        None
    }

    fn event_reader(&self) -> Box<dyn ReadEvents> {
        Box::<events::EventReader>::default()
    }

    fn event_writer(&self, options: ReplyOptions) -> Box<dyn WriteEvents> {
        Box::new(events::EventWriter::new(options))
    }
}
