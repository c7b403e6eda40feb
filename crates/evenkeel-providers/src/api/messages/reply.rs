//! Reads and writes a whole Messages reply, and the parts that its stream shares.

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::translate::mark::SignedReasoning;
use crate::translate::reply::{Event, Finish, Head, Kind, Reply, ToolCall, Usage, unusable};
use crate::translate::request::ReplyOptions;
use evenkeel_core::Error;

impl crate::api::Replies for super::Messages {
    fn read_reply<'a>(&self, body: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        if !body.at("content").is_list() {
            return Err(unusable("it has no content"));
        }
        events.push(Event::Start(Head::read(body.at("id"), body.at("model"), None)));
        for (slot, block) in (0..).zip(body.at("content").items()) {
            let seal = read_block(slot, block, events);
            events.extend(seal.map(Event::Sealed));
        }
        events.extend(read_finish(body.at("stop_reason")));
        events.push(Event::Usage(read_usage(body.at("usage"), Usage::default())));
        Ok(())
    }

    fn write_reply<'a>(&self, reply: &'a Reply, _: ReplyOptions) -> Result<Json<'a>, Error> {
        let mut content = Vec::new();
        for block in &reply.blocks {
            content.push(match &block.kind {
            Kind::Text | Kind::Refusal => write_text((&block.text).into()),
            Kind::Reasoning(mark) => {
                object! { "type": "thinking", "thinking": &block.text, "signature": write_signature(mark) }
            }
            Kind::Call(call) => match block.text.as_object() {
                Some(input) => write_call(call, Json::Raw(input)),
                // The stop reason says that the answer was cut short, and half a call cannot be written.
                None if reply.finish() != Finish::Stop => continue,
                None => return Err(unusable("a tool call's arguments are not a JSON object")),
            },
        });
        }
        Ok(write_head(reply)
            .with("content", content)
            .with("stop_reason", write_finish(reply))
            .with("stop_sequence", write_stop_sequence(reply)))
    }
}

/// Reads a block, or the start of one. For thinking it gives the seal, which a stream goes on to fill.
pub(super) fn read_block<'a>(
    slot: u64,
    block: Node<'a>,
    events: &mut Vec<Event<'a>>,
) -> Option<SignedReasoning> {
    match block.at("type").word() {
        "text" => events.push(Event::Text(block.at("text").text_or_empty())),
        "thinking" => {
            events.push(Event::Reasoning(block.at("thinking").text_or_empty()));
            let text = Some(block.at("thinking").string_or_empty());
            return Some(SignedReasoning {
                text,
                ..SignedReasoning::new(block.at("signature").string_or_empty())
            });
        }
        "redacted_thinking" => return Some(SignedReasoning::new(block.at("data").string_or_empty())),
        "tool_use" => {
            let (id, name) = (block.at("id").string_or_empty(), block.at("name").string_or_empty());
            events.push(Event::Call { slot, id, name });
            if block.at("input").members().next().is_some() {
                events.push(Event::Arguments { slot, text: block.at("input").json_text() });
            }
        }
        // How a provider's own tools arrived at the answer is no part of it.
        kind if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") || kind == "fallback" => {}
        kind => events.push(Event::Foreign(kind)),
    }
    None
}

pub(super) fn read_finish<'a>(reason: Node<'_>) -> Option<Event<'a>> {
    Some(Event::Finish(match reason.given()?.word() {
        "end_turn" | "stop_sequence" | "tool_use" => Finish::Stop,
        "max_tokens" | "model_context_window_exceeded" => Finish::Length,
        "refusal" => Finish::Filtered,
        _ => Finish::Unknown,
    }))
}

/// A count that `usage` leaves out, or gives as zero, stays as it was `before`.
pub(super) fn read_usage(usage: Node<'_>, before: Usage) -> Usage {
    let count =
        |count: Node<'_>, before: u64| Some(count.tokens()).filter(|count| *count > 0).unwrap_or(before);
    let cached = count(usage.at("cache_read_input_tokens"), before.cached);
    let cache_written = count(usage.at("cache_creation_input_tokens"), before.cache_written);
    Usage {
        input: count(usage.at("input_tokens"), uncached(before)) + cached + cache_written,
        cached,
        cache_written,
        output: count(usage.at("output_tokens"), before.output),
        reasoning: count(usage.at("output_tokens_details").at("thinking_tokens"), before.reasoning),
    }
}

fn uncached(usage: Usage) -> u64 {
    usage.input.saturating_sub(usage.cached + usage.cache_written)
}

/// Reasoning that nobody signed is marked too, since Anthropic would refuse it.
pub(super) fn write_signature(mark: &Option<String>) -> Json<'_> {
    mark.as_ref().map_or_else(|| SignedReasoning::default().write().into(), Json::from)
}

pub(super) fn write_text(text: Json<'_>) -> Json<'_> {
    object! { "type": "text", "text": text, "citations": Json::NULL }
}

pub(super) fn write_call<'a>(call: &'a ToolCall, input: Json<'a>) -> Json<'a> {
    let caller = Json::raw(r#"{"type":"direct"}"#);
    object! { "type": "tool_use", "id": &call.id, "name": &call.name, "input": input, "caller": caller }
}

/// A message that has just begun.
pub(super) fn write_head(reply: &Reply) -> Json<'_> {
    object! {
        "id": format!("msg_{}", reply.head.id),
        "type": "message",
        "role": "assistant",
        "model": &reply.head.model,
        "content": Json::EMPTY_LIST,
        "stop_reason": Json::NULL,
        "stop_sequence": Json::NULL,
        "stop_details": Json::NULL,
        "container": Json::NULL,
        "usage": write_usage(reply.usage)
            .with("cache_creation", Json::NULL)
            .with("inference_geo", Json::NULL)
            .with("service_tier", Json::NULL),
    }
}

pub(super) fn write_finish(reply: &Reply) -> &'static str {
    match reply.finish_with_refusal() {
        Finish::Stop if reply.has_calls() => "tool_use",
        Finish::Stop if reply.stop_sequence.is_some() => "stop_sequence",
        Finish::Stop => "end_turn",
        Finish::Length | Finish::Unknown => "max_tokens",
        Finish::Filtered => "refusal",
    }
}

pub(super) fn write_stop_sequence(reply: &Reply) -> Json<'_> {
    reply.stop_sequence.as_ref().map_or(Json::NULL, Json::from)
}

pub(super) fn write_usage(usage: Usage) -> Json<'static> {
    let details = (usage.reasoning > 0).then(|| object! { "thinking_tokens": usage.reasoning });
    object! {
        "input_tokens": uncached(usage),
        "cache_creation_input_tokens": usage.cache_written,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.output,
        "output_tokens_details": Json::from(details).or_null(),
        "server_tool_use": Json::NULL,
    }
}
