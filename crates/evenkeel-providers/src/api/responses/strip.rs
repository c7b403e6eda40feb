//! Takes our marks out of a Responses request that passes through.

use crate::json::build::Json;
use crate::json::node::Node;
use crate::translate::ids::CallIds;
use crate::translate::mark::{MARK, is_mark};
use crate::translate::models::Model;

impl crate::api::Strip for super::Responses {
    fn strip<'a>(&self, body: Node<'a>, model: &Model) -> Option<Json<'a>> {
        let is_ours =
            |item: Node<'_>| item.at("id").word().contains(MARK) || is_mark(item.at("encrypted_content"));
        let input = body.at("input");
        input.items().find(|item| is_ours(*item) || is_mark(item.at("call_id")))?;

        let mut ids = CallIds::new(model.ids);
        let input = input.items().map(|item| {
            let (kind, call_id) = (item.at("type").word(), item.at("call_id"));
            let mut stripped = Json::copy(item);
            match kind {
                "reasoning" if is_ours(item) => return Json::Absent,
                // Nothing can stand in for it, so the provider is left to say that it is not stored.
                "item_reference" => {}
                _ if is_ours(item) => stripped = stripped.with("id", Json::Absent),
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
