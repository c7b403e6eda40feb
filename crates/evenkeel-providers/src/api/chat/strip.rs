//! Takes our marks and other deployments' reasoning out of a Chat Completions request that passes through.

use super::write_request::NO_REASONING;
use crate::api::{IsForeign, Strip};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::translate::ids::CallIds;
use crate::translate::mark::{UNSIGNED, is_mark};
use crate::translate::models::Model;

impl Strip for super::Chat {
    fn strip<'a>(&self, body: Node<'a>, model: &Model, is_foreign: IsForeign<'_>) -> Option<Json<'a>> {
        let has_foreign_reasoning = |message: Node<'_>| {
            message
                .at("reasoning_details")
                .items()
                .any(|one| is_foreign(one.at("data")) || is_foreign(one.at("signature")))
        };
        let is_signed_elsewhere =
            |call: Node<'_>| is_foreign(call.at("extra_content").at("google").at("thought_signature"));
        let has_foreign_call = |message: Node<'_>| {
            message.at("tool_calls").items().any(|call| is_mark(call.at("id")) || is_signed_elsewhere(call))
        };
        let messages = body.at("messages");
        messages.items().find(|message| has_foreign_reasoning(*message) || has_foreign_call(*message))?;

        let mut ids = CallIds::new(model.ids);
        let messages = messages.items().map(|message| {
            if let Some(id) = message.at("tool_call_id").given() {
                return Json::copy(message).with("tool_call_id", ids.for_result(&id.string_or_empty()));
            }
            let mut stripped = Json::copy(message);
            if has_foreign_reasoning(message) {
                stripped = stripped.with("reasoning_details", Json::Absent);
                if !model.wants_reasoning_back {
                    stripped = stripped.with("reasoning_content", Json::Absent);
                }
            }
            if message.at("tool_calls").is_list() {
                let calls = message.at("tool_calls").items();
                let calls = calls.map(|call| {
                    let stripped =
                        Json::copy(call).with("id", ids.for_call(&call.at("id").string_or_empty()));
                    let unsigned = || object! { "google": object! { "thought_signature": UNSIGNED } };
                    if is_signed_elsewhere(call) {
                        stripped.with("extra_content", unsigned())
                    } else {
                        stripped
                    }
                });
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
