//! Takes our marks out of a Chat Completions request that passes through.

use super::write_request::NO_REASONING;
use crate::json::build::Json;
use crate::json::node::Node;
use crate::translate::ids::CallIds;
use crate::translate::mark::is_mark;
use crate::translate::models::Model;

impl crate::api::Strip for super::Chat {
    fn strip<'a>(&self, body: Node<'a>, model: &Model) -> Option<Json<'a>> {
        let has_our_reasoning =
            |message: Node<'_>| message.at("reasoning_details").items().any(|one| is_mark(one.at("data")));
        let has_our_call =
            |message: Node<'_>| message.at("tool_calls").items().any(|call| is_mark(call.at("id")));
        let messages = body.at("messages");
        messages.items().find(|message| has_our_reasoning(*message) || has_our_call(*message))?;

        let mut ids = CallIds::new(model.ids);
        let messages = messages.items().map(|message| {
            if let Some(id) = message.at("tool_call_id").given() {
                return Json::copy(message).with("tool_call_id", ids.for_result(&id.string_or_empty()));
            }
            let mut stripped = Json::copy(message);
            if has_our_reasoning(message) {
                stripped = stripped.with("reasoning_details", Json::Absent);
                if !model.wants_reasoning_back {
                    stripped = stripped.with("reasoning_content", Json::Absent);
                }
            }
            if message.at("tool_calls").is_list() {
                let calls = message.at("tool_calls").items();
                let calls = calls
                    .map(|call| Json::copy(call).with("id", ids.for_call(&call.at("id").string_or_empty())));
                stripped = stripped.with("tool_calls", Json::list(calls));
                if model.wants_reasoning_back && !message.at("reasoning_content").is_set() {
                    stripped = stripped.with("reasoning_content", NO_REASONING);
                }
            }
            stripped
        });
        Some(Json::copy(body).with("messages", Json::written(messages)))
    }
}
