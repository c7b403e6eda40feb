//! Reads and writes a whole Responses reply, and the parts that its stream shares.

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::mark::{MARK, SignedReasoning, digest};
use crate::translate::reply::{Block, Event, Finish, Head, Kind, Reply, Usage, unusable};
use crate::translate::request::ReplyOptions;
use evenkeel_core::Error;

/// Stands between the parts of a reasoning summary.
pub(super) const BLANK_LINE: &str = "\\n\\n";

impl crate::api::Replies for super::Responses {
    fn read_reply<'a>(&self, body: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        if !body.at("output").is_list() {
            return Err(unusable("it has no output"));
        }
        events.push(Event::Start(read_head(body)));
        read_output(body, events);
        read_ending(body, body.at("status").word(), events)
    }

    fn write_reply<'a>(&self, reply: &'a Reply, _: ReplyOptions) -> Result<Json<'a>, Error> {
        Ok(write_response(reply))
    }
}

pub(super) fn read_head(response: Node<'_>) -> Head {
    Head::read(response.at("id"), response.at("model"), response.at("created_at").as_count())
}

pub(super) fn read_output<'a>(response: Node<'a>, events: &mut Vec<Event<'a>>) {
    for (slot, item) in (0..).zip(response.at("output").items()) {
        events.extend(read_opening(slot, item));
        read_contents(slot, item, events);
        events.extend(read_seal(item));
    }
}

/// What is known of an item as it begins.
pub(super) fn read_opening<'a>(slot: u64, item: Node<'_>) -> Option<Event<'a>> {
    match item.at("type").word() {
        "function_call" => Some(Event::Call {
            slot,
            id: item.at("call_id").string_or_empty(),
            name: item.at("name").string_or_empty(),
        }),
        "message" => Some(Event::Message { is_commentary: item.at("phase").word() == "commentary" }),
        _ => None,
    }
}

/// What a stream sends of an item in deltas.
pub(super) fn read_contents<'a>(slot: u64, item: Node<'a>, events: &mut Vec<Event<'a>>) {
    match item.at("type").word() {
        "function_call" => events.push(Event::Arguments { slot, text: item.at("arguments").json_text() }),
        "message" => events.extend(item.at("content").items().map(|part| match part.at("refusal").given() {
            Some(refusal) => Event::Refusal(refusal.text_or_empty()),
            None if part.at("text").is_set() => Event::Text(part.at("text").text_or_empty()),
            None => Event::Foreign(part.at("type").word()),
        })),
        "reasoning" => {
            let parts = item.at("summary").items().chain(item.at("content").items());
            let texts = parts.flat_map(|part| [Text::escaped(BLANK_LINE), part.at("text").text_or_empty()]);
            events.extend(texts.skip(1).map(Event::Reasoning));
        }
        // How a provider's own tools arrived at the answer is no part of it.
        "web_search_call"
        | "file_search_call"
        | "code_interpreter_call"
        | "mcp_call"
        | "mcp_list_tools"
        | "tool_search_call"
        | "tool_search_output" => {}
        kind => events.push(Event::Foreign(kind)),
    }
}

pub(super) fn read_seal<'a>(item: Node<'_>) -> Option<Event<'a>> {
    let signature = item.at("encrypted_content").string_or_empty();
    let id = item.at("id").given().map(Node::string_or_empty);
    (item.at("type").word() == "reasoning" && !signature.is_empty())
        .then(|| Event::Sealed(SignedReasoning { id, ..SignedReasoning::new(signature) }))
}

pub(super) fn read_ending(
    response: Node<'_>,
    status: &str,
    events: &mut Vec<Event<'_>>,
) -> Result<(), Error> {
    events.push(Event::Finish(match (status, response.at("incomplete_details").at("reason").word()) {
        ("failed", _) => return Err(unusable("it has failed")),
        (_, "max_output_tokens" | "max_tokens") => Finish::Length,
        (_, "content_filter") => Finish::Filtered,
        ("completed" | "", "") => Finish::Stop,
        _ => Finish::Unknown,
    }));
    let usage = response.at("usage");
    events.push(Event::Usage(Usage {
        input: usage.at("input_tokens").tokens(),
        cached: usage.at("input_tokens_details").at("cached_tokens").tokens(),
        cache_written: usage.at("input_tokens_details").at("cache_write_tokens").tokens(),
        output: usage.at("output_tokens").tokens(),
        reasoning: usage.at("output_tokens_details").at("reasoning_tokens").tokens(),
    }));
    Ok(())
}

pub(super) fn write_response(reply: &Reply) -> Json<'_> {
    let (finish, usage) = (reply.finish(), reply.usage);
    let details = match finish {
        Finish::Stop => Json::NULL,
        // The schema wants a reason, and this is the one that the other APIs are given.
        Finish::Length | Finish::Unknown => object! { "reason": "max_output_tokens" },
        Finish::Filtered => object! { "reason": "content_filter" },
    };
    let usage = object! {
        "input_tokens": usage.input,
        "input_tokens_details": object! { "cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written },
        "output_tokens": usage.output,
        "output_tokens_details": object! { "reasoning_tokens": usage.reasoning },
        "total_tokens": usage.input + usage.output,
    };
    let output = (0..reply.blocks.len()).map(|index| write_item(reply, index, item_id(reply, index), true));
    write_head(reply)
        .with("status", if finish == Finish::Stop { "completed" } else { "incomplete" })
        .with("incomplete_details", details)
        .with("output", Json::list(output))
        .with("usage", usage)
}

/// A response that has just begun.
pub(super) fn write_head(reply: &Reply) -> Json<'_> {
    let own = object! {
        "id": format!("resp_{}", reply.head.id),
        "object": "response",
        "created_at": reply.head.created,
        "model": &reply.head.model,
        "status": "in_progress",
        "error": Json::NULL,
        "incomplete_details": Json::NULL,
        "output": Json::EMPTY_LIST,
        "completed_at": Json::NULL,
        "usage": Json::NULL,
    };
    reply.echo.iter().fold(own, |head, (name, value)| head.with(name, Json::raw(&**value)))
}

/// The id is marked, because a provider of this API would look for it in its store.
pub(super) fn item_id(reply: &Reply, index: usize) -> String {
    let prefix = match &reply.blocks[index].kind {
        Kind::Text | Kind::Refusal => "msg",
        Kind::Reasoning(_) => "rs",
        Kind::Call(call) if call.is_free_form => "ctc",
        Kind::Call(_) => "fc",
    };
    format!("{prefix}_{MARK}{}{index}", digest(&[&reply.head.id], 20))
}

/// An item when it is done, or else as it begins.
pub(super) fn write_item(reply: &Reply, index: usize, id: String, is_done: bool) -> Json<'_> {
    let block = &reply.blocks[index];
    let is_cut_short =
        index + 1 == reply.blocks.len() && reply.finish.is_some_and(|finish| finish != Finish::Stop);
    let status = match (is_done, is_cut_short) {
        (false, _) => "in_progress",
        (true, true) => "incomplete",
        (true, false) => "completed",
    };
    let parts = Json::list((is_done && !block.text.is_empty()).then(|| write_part(block, true)));
    match &block.kind {
        Kind::Text | Kind::Refusal => {
            object! { "type": "message", "id": id, "role": "assistant", "status": status, "content": parts }
        }
        Kind::Reasoning(mark) => {
            let mark = is_done.then(|| mark.clone().unwrap_or_else(|| SignedReasoning::default().write()));
            object! { "type": "reasoning", "id": id, "summary": parts, "encrypted_content": mark }
        }
        Kind::Call(call) => {
            let (kind, field) = if call.is_free_form {
                ("custom_tool_call", "input")
            } else {
                ("function_call", "arguments")
            };
            object! {
                "type": kind,
                "id": id,
                "status": status,
                "call_id": &call.id,
                "name": &call.name,
                "namespace": call.namespace.as_ref(),
                field: if is_done { Json::from(&block.text) } else { "".into() },
            }
        }
    }
}

pub(super) fn write_part(block: &Block, is_done: bool) -> Json<'_> {
    let text = if is_done { Json::from(&block.text) } else { "".into() };
    match block.kind {
        Kind::Refusal => object! { "type": "refusal", "refusal": text },
        Kind::Reasoning(_) => object! { "type": "summary_text", "text": text },
        _ => {
            object! { "type": "output_text", "text": text, "annotations": Json::EMPTY_LIST, "logprobs": Json::EMPTY_LIST }
        }
    }
}
