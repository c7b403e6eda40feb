//! Takes our marks and other deployments' reasoning out of a Gemini request that passes through.

use super::read_request::{field, one_or_more};
use crate::api::{IsForeign, Strip};
use crate::json::build::Json;
use crate::json::node::Node;
use crate::translate::mark::UNSIGNED;
use crate::translate::models::Model;

/// Call ids stay as they are, since this API takes any.
impl Strip for super::Gemini {
    fn strip<'a>(&self, body: Node<'a>, _: &Model, is_foreign: IsForeign<'_>) -> Option<Json<'a>> {
        let is_signed_elsewhere = |part: Node<'_>| is_foreign(field(part, "thoughtSignature"));
        let has_any = |content: Node<'_>| one_or_more(content.at("parts")).any(is_signed_elsewhere);
        let contents = body.at("contents");
        one_or_more(contents).find(|content| has_any(*content))?;

        let contents = one_or_more(contents).map(|content| {
            if !has_any(content) {
                return content.into();
            }
            let parts = Json::list(one_or_more(content.at("parts")).map(|part| {
                let is_call = field(part, "functionCall").is_set();
                if !is_signed_elsewhere(part) {
                    part.into()
                } else if is_call || !part.at("text").word().is_empty() {
                    let unsigned = Json::copy(part).with("thought_signature", Json::Absent);
                    unsigned.with("thoughtSignature", is_call.then_some(UNSIGNED))
                } else {
                    Json::Absent
                }
            }));
            if parts.is_empty() { Json::Absent } else { Json::copy(content).with("parts", parts) }
        });
        Some(Json::copy(body).with("contents", Json::written(contents)))
    }
}
