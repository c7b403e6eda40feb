//! Takes our marks and other deployments' reasoning out of a Responses request that passes through.

use crate::api::{IsForeign, Strip};
use crate::json::build::Json;
use crate::json::node::Node;
use crate::translate::ids::CallIds;
use crate::translate::mark::{MARK, is_mark};
use crate::translate::models::Model;

impl Strip for super::Responses {
    fn strip<'a>(&self, body: Node<'a>, model: &Model, is_foreign: IsForeign<'_>) -> Option<Json<'a>> {
        let is_ours = |item: Node<'_>| item.at("id").word().contains(MARK);
        let is_foreign_reasoning = |item: Node<'_>| {
            item.at("type").word() == "reasoning"
                && (is_ours(item) || is_foreign(item.at("encrypted_content")) || is_foreign(item.at("id")))
        };
        let input = body.at("input");
        input
            .items()
            .find(|item| is_ours(*item) || is_foreign_reasoning(*item) || is_mark(item.at("call_id")))?;

        let mut ids = CallIds::new(model.ids);
        // An item that has its id is refused without the reasoning that led to it.
        let mut has_lost_reasoning = false;
        let input = input.items().map(|item| {
            let (kind, call_id) = (item.at("type").word(), item.at("call_id"));
            let mut stripped = Json::copy(item);
            match kind {
                "reasoning" => {
                    has_lost_reasoning = is_foreign_reasoning(item);
                    return if has_lost_reasoning { Json::Absent } else { stripped };
                }
                // Nothing can stand in for it, so the provider is left to say that it is not stored.
                "item_reference" => {}
                // These are known by their ids.
                "" | "compaction" | "image_generation_call" | "mcp_approval_request"
                    if !item.at("role").is_set() => {}
                _ if is_ours(item) || has_lost_reasoning => stripped = stripped.with("id", Json::Absent),
                _ => {}
            }
            match kind {
                "function_call" | "custom_tool_call" => {
                    stripped.with("call_id", ids.for_call(&call_id.string_or_empty()))
                }
                _ if call_id.is_set() => stripped.with("call_id", ids.for_result(&call_id.string_or_empty())),
                _ => stripped,
            }
        });
        Some(Json::copy(body).with("input", Json::written(input)))
    }
}
