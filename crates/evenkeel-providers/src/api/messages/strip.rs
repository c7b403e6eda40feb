//! Takes our marks and other deployments' reasoning out of a Messages request that passes through.

use crate::api::{IsForeign, Strip};
use crate::json::build::Json;
use crate::json::node::{Document, Node, count_values};
use crate::translate::ids::CallIds;
use crate::translate::mark::is_mark;
use crate::translate::models::Model;

impl Strip for super::Messages {
    fn strip<'a>(&self, body: Node<'a>, model: &Model, is_foreign: IsForeign<'_>) -> Option<Json<'a>> {
        let is_foreign_thinking = |block: Node<'_>| match block.at("type").word() {
            "thinking" => is_foreign(block.at("signature")),
            "redacted_thinking" => is_foreign(block.at("data")),
            _ => false,
        };
        let messages = body.at("messages");
        messages
            .items()
            .flat_map(blocks)
            .find(|block| is_foreign_thinking(*block) || is_mark(block.at("id")))?;

        let mut ids = CallIds::new(model.ids);
        let stripped = messages.items().map(|message| {
            if !message.at("content").is_list() {
                return message.into();
            }
            let content = Json::list(blocks(message).map(|block| {
                match block.at("type").word() {
                    _ if is_foreign_thinking(block) => Json::Absent,
                    "tool_use" => {
                        Json::copy(block).with("id", ids.for_call(&block.at("id").string_or_empty()))
                    }
                    "tool_result" => Json::copy(block)
                        .with("tool_use_id", ids.for_result(&block.at("tool_use_id").string_or_empty())),
                    _ => block.into(),
                }
            }));
            if content.is_empty() { Json::Absent } else { Json::copy(message).with("content", content) }
        });
        let mut stripped = Json::copy(body).with("messages", Json::written(stripped));
        if body.at("thinking").at("type").word() == "enabled"
            && !tool_loop_opens_with_thinking(messages, &is_foreign_thinking)
        {
            stripped = stripped.with("thinking", Json::Absent);
            // An edit that clears thinking is refused when thinking is off.
            let management = body.at("context_management");
            if management.at("edits").is_list() {
                let edits = management
                    .at("edits")
                    .items()
                    .filter(|edit| !edit.at("type").word().starts_with("clear_thinking"));
                let management = Json::copy(management).with("edits", Json::list(edits).unless_empty());
                stripped = stripped.with("context_management", management.unless_empty());
            }
        }
        Some(stripped)
    }
}

fn blocks(message: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    message.at("content").items()
}

/// Whether a history, in JSON, can go on with manual thinking. One that is too large to look through is taken not to.
pub(crate) fn allows_manual_thinking(messages: &str) -> bool {
    const MOST_VALUES: usize = 100_000;
    let allows = |messages: Node<'_>| {
        let is_prefilled = messages.items().last().is_some_and(|last| last.at("role").word() == "assistant");
        !is_prefilled && tool_loop_opens_with_thinking(messages, &|_| false)
    };
    count_values(messages.as_bytes()) <= MOST_VALUES
        && Document::parse(messages.as_bytes()).is_ok_and(|document| allows(document.root()))
}

/// Whether manual thinking can stay on: either no tool loop is under way, or the provider's own thinking opens it.
fn tool_loop_opens_with_thinking(messages: Node<'_>, is_foreign: IsForeign<'_>) -> bool {
    let is_theirs = |block: Node<'_>| block.at("type").word().ends_with("thinking") && !is_foreign(block);
    let (mut opens, mut has_results) = (None, false);
    for message in messages.items() {
        match message.at("role").word() {
            "assistant" => (opens, has_results) = (opens.or(Some(blocks(message).any(is_theirs))), false),
            "user" => {
                // Text that follows results, before the assistant answers, belongs to the same turn.
                has_results |= blocks(message).any(|block| block.at("type").word() == "tool_result");
                opens = opens.filter(|_| has_results);
            }
            _ => {}
        }
    }
    opens.unwrap_or(true)
}
