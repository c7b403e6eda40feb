//! Reads and writes a whole Chat Completions reply, and the parts that its stream shares.

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::translate::mark::SignedReasoning;
use crate::translate::reply::{Block, Event, Finish, Head, Kind, Reply, ToolCall, Usage, unusable};
use crate::translate::request::ReplyOptions;
use evenkeel_core::Error;

impl crate::api::Replies for super::Chat {
    fn read_reply<'a>(&self, body: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        let choice = body.at("choices").items().next().filter(|choice| choice.at("message").is_object());
        let choice = choice.ok_or_else(|| unusable("it has no message"))?;
        events.push(Event::Start(read_head(body)));
        read_texts(choice.at("message"), events);
        for (slot, call) in (0..).zip(choice.at("message").at("tool_calls").items()) {
            read_call(slot, call, events);
            events.push(Event::Arguments { slot, text: call.at("function").at("arguments").json_text() });
        }
        events.extend(read_finish(choice)?);
        events.extend(read_usage(body.at("usage")));
        Ok(())
    }

    fn write_reply<'a>(&self, reply: &'a Reply, _: ReplyOptions) -> Result<Json<'a>, Error> {
        let joined = |is_wanted: fn(&Kind) -> bool| {
            let blocks = reply.blocks.iter().filter(|block| is_wanted(&block.kind) && !block.text.is_empty());
            Json::Pieces(blocks.map(|block| block.text.as_escaped()).collect())
        };
        let calls = reply.blocks.iter().map(|block| match &block.kind {
            Kind::Call(call) => write_call(call, (&block.text).into()),
            _ => Json::Absent,
        });
        let (content, refusal) = (joined(|kind| *kind == Kind::Text), joined(|kind| *kind == Kind::Refusal));
        let message = object! {
            "role": "assistant",
            "content": if reply.has_calls() || !refusal.is_empty() { content.or_null() } else { content },
            "refusal": refusal.or_null(),
            "reasoning_content": joined(|kind| matches!(kind, Kind::Reasoning(_))).unless_empty(),
            "reasoning_details": Json::list((0..reply.blocks.len()).map(|index| detail(&reply.blocks, index))).unless_empty(),
            "tool_calls": Json::list(calls).unless_empty(),
        };
        let choice = object! { "index": 0_u64, "message": message, "logprobs": Json::NULL, "finish_reason": write_finish(reply) };
        Ok(write_head(reply, "chat.completion")
            .with("choices", vec![choice])
            .with("usage", write_usage(reply.usage)))
    }
}

pub(super) fn read_head(body: Node<'_>) -> Head {
    Head::read(body.at("id"), body.at("model"), body.at("created").as_count())
}

/// Reads all but the tool calls of a message or a delta.
pub(super) fn read_texts<'a>(message: Node<'a>, events: &mut Vec<Event<'a>>) {
    let reasoning = [message.at("reasoning_content"), message.at("reasoning")].map(Node::text_or_empty);
    events.extend(reasoning.into_iter().find(|text| !text.is_empty()).map(Event::Reasoning));
    let content = message.at("content");
    events.push(Event::Text(content.text_or_empty()));
    // Mistral's reasoning models send a list of parts.
    for part in content.items() {
        events.extend(
            part.at("thinking").items().map(|inner| Event::Reasoning(inner.at("text").text_or_empty())),
        );
        events.push(match part.at("type").word() {
            "" | "text" | "thinking" | "reference" => Event::Text(part.at("text").text_or_empty()),
            kind => Event::Foreign(kind),
        });
    }
    for name in ["audio", "images", "function_call"] {
        let field = message.at(name);
        if field.items().next().is_some() || field.members().any(|(_, value)| !value.word().is_empty()) {
            events.push(Event::Foreign(name));
        }
    }
    events.push(Event::Refusal(message.at("refusal").text_or_empty()));
}

pub(super) fn read_call(slot: u64, call: Node<'_>, events: &mut Vec<Event<'_>>) {
    // Gemini signs its calls in this API too.
    if let Some(signature) = call.at("extra_content").at("google").at("thought_signature").given() {
        events.push(Event::Sealed(SignedReasoning::new(signature.string_or_empty())));
    }
    let (id, name) = (call.at("id").string_or_empty(), call.at("function").at("name").string_or_empty());
    events.push(Event::Call { slot, id, name });
}

pub(super) fn read_finish<'a>(choice: Node<'_>) -> Result<Option<Event<'a>>, Error> {
    Ok(Some(Event::Finish(match &*choice.at("finish_reason").word().to_ascii_lowercase() {
        "" | "null" => return Ok(None),
        "error" | "abort" | "insufficient_system_resource" | "network_error" => {
            return Err(unusable("the server gave up half way"));
        }
        "stop" | "tool_calls" | "function_call" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => {
            Finish::Stop
        }
        "length" | "max_tokens" | "model_length" => Finish::Length,
        "content_filter" | "sensitive" | "refusal" => Finish::Filtered,
        _ => Finish::Unknown,
    })))
}

pub(super) fn read_usage<'a>(usage: Node<'_>) -> Option<Event<'a>> {
    let details = usage.given()?.at("prompt_tokens_details");
    let (input, output) = (usage.at("prompt_tokens").tokens(), usage.at("completion_tokens").tokens());
    Some(Event::Usage(Usage {
        input,
        cached: details.at("cached_tokens").or(usage.at("prompt_cache_hit_tokens")).tokens(),
        cache_written: details.at("cache_write_tokens").tokens(),
        // Some servers count reasoning only in the total.
        output: output.max(usage.at("total_tokens").tokens().saturating_sub(input)),
        reasoning: usage.at("completion_tokens_details").at("reasoning_tokens").tokens(),
    }))
}

/// This API has no field for signed reasoning. Our mark goes in OpenRouter's, which many clients send back.
pub(super) fn detail(blocks: &[Block], index: usize) -> Option<Json<'_>> {
    let Kind::Reasoning(mark) = &blocks[index].kind else { return None };
    let before =
        |is_wanted: fn(&Kind) -> bool| blocks[..index].iter().filter(|block| is_wanted(&block.kind)).count();
    let place = before(|kind| matches!(kind, Kind::Reasoning(_)));
    Some(object! {
        "index": place,
        "type": "reasoning.encrypted",
        "data": mark.clone().unwrap_or_else(|| SignedReasoning::default().write()),
        "after_calls": (place < index).then(|| before(|kind| matches!(kind, Kind::Call(_)))),
    })
}

pub(super) fn write_head<'a>(reply: &'a Reply, object: &'static str) -> Json<'a> {
    object! { "id": &reply.head.id, "object": object, "created": reply.head.created, "model": &reply.head.model }
}

pub(super) fn write_call<'a>(call: &'a ToolCall, text: Json<'a>) -> Json<'a> {
    let (kind, field) = call_fields(call);
    object! { "id": &call.id, "type": kind, kind: object! { "name": &call.name, field: text } }
}

pub(super) fn call_fields(call: &ToolCall) -> (&'static str, &'static str) {
    if call.is_free_form { ("custom", "input") } else { ("function", "arguments") }
}

pub(super) fn write_finish(reply: &Reply) -> &'static str {
    match reply.finish() {
        Finish::Stop if reply.has_calls() => "tool_calls",
        Finish::Stop => "stop",
        Finish::Length | Finish::Unknown => "length",
        Finish::Filtered => "content_filter",
    }
}

pub(super) fn write_usage(usage: Usage) -> Json<'static> {
    object! {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": object! { "cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written },
        "completion_tokens_details": object! { "reasoning_tokens": usage.reasoning },
    }
}
