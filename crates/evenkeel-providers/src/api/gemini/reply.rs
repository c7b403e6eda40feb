//! Reads and writes a whole Gemini reply. Each chunk of a stream has the same form.

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::mark::SignedReasoning;
use crate::translate::mark::UNSIGNED;
use crate::translate::reply::{Block, Event, Finish, Head, Kind, Reply, Usage, unusable};
use crate::translate::request::ReplyOptions;
use evenkeel_core::Error;

impl crate::api::Replies for super::Gemini {
    fn read_reply<'a>(&self, body: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        if body.at("candidates").items().next().is_none()
            && !body.at("promptFeedback").at("blockReason").is_set()
        {
            return Err(unusable("it has no candidate"));
        }
        events.extend([Event::Start(read_head(body)), Event::Finish(Finish::Unknown)]);
        read_chunk(body, events)
    }

    fn write_reply<'a>(&self, reply: &'a Reply, options: ReplyOptions) -> Result<Json<'a>, Error> {
        let mut writer = Parts::new(options);
        let parts = reply
            .blocks
            .iter()
            .flat_map(|block| [writer.text(&block.kind, &block.text), writer.close(block)]);
        let parts = parts.flatten().collect();
        Ok(writer.end(reply, parts))
    }
}

pub(super) fn read_head(chunk: Node<'_>) -> Head {
    Head::read(chunk.at("responseId"), chunk.at("modelVersion"), None)
}

pub(super) fn read_chunk<'a>(chunk: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
    if let Some(candidate) = chunk.at("candidates").items().next() {
        candidate.at("content").at("parts").items().for_each(|part| read_part(part, events));
        events.extend(read_finish(candidate.at("finishReason").word())?.map(Event::Finish));
    } else if chunk.at("promptFeedback").at("blockReason").is_set() {
        events.push(Event::Finish(Finish::Filtered));
    }
    let usage = chunk.at("usageMetadata");
    if usage.at("promptTokenCount").or(usage.at("candidatesTokenCount")).is_set() {
        let reasoning = usage.at("thoughtsTokenCount").tokens();
        events.push(Event::Usage(Usage {
            input: usage.at("promptTokenCount").tokens() + usage.at("toolUsePromptTokenCount").tokens(),
            cached: usage.at("cachedContentTokenCount").tokens(),
            cache_written: 0,
            output: usage.at("candidatesTokenCount").tokens() + reasoning,
            reasoning,
        }));
    }
    Ok(())
}

fn read_part<'a>(part: Node<'a>, events: &mut Vec<Event<'a>>) {
    let (text, call, is_thought) =
        (part.at("text").text_or_empty(), part.at("functionCall"), part.at("thought").is_true());
    if is_thought {
        events.push(Event::Reasoning(text.clone()));
    }
    let signature = part.at("thoughtSignature").string_or_empty();
    if !signature.is_empty() && signature != UNSIGNED {
        let id = call.at("id").given().map(Node::string_or_empty);
        events.push(Event::Sealed(SignedReasoning { id, ..SignedReasoning::new(signature) }));
    }
    if call.is_object() {
        // Calls come whole, so one slot serves them all.
        events.extend([
            Event::Call {
                slot: 0,
                id: call.at("id").string_or_empty(),
                name: call.at("name").string_or_empty(),
            },
            Event::Arguments { slot: 0, text: call.at("args").json_text() },
            Event::CallEnd { slot: 0 },
        ]);
    } else if !is_thought {
        for kind in ["inlineData", "fileData"] {
            events.extend(part.at(kind).is_set().then_some(Event::Foreign(kind)));
        }
        events.push(Event::Text(text));
    }
}

fn read_finish(reason: &str) -> Result<Option<Finish>, Error> {
    Ok(Some(match reason {
        "" | "FINISH_REASON_UNSPECIFIED" => return Ok(None),
        "STOP" => Finish::Stop,
        "MAX_TOKENS" => Finish::Length,
        "SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "IMAGE_RECITATION"
        | "ESCALATION"
        | "MODEL_ARMOR" => Finish::Filtered,
        "MALFORMED_FUNCTION_CALL"
        | "MALFORMED_RESPONSE"
        | "UNEXPECTED_TOOL_CALL"
        | "TOO_MANY_TOOL_CALLS"
        | "PUP_LIMITED_DISABLED"
        | "MISSING_THOUGHT_SIGNATURE" => return Err(unusable(&format!("it ended with {reason}"))),
        _ => Finish::Unknown,
    }))
}

/// Turns blocks into parts. As in Gemini's own replies, a signature rides on the part after the reasoning, since
/// many clients leave thoughts out of their history.
#[derive(Debug, Default)]
pub(super) struct Parts {
    shows_reasoning: bool,
    mark: Option<String>,
    has_call: bool,
    has_broken_call: bool,
}

impl Parts {
    pub(super) fn new(options: ReplyOptions) -> Self {
        Self { shows_reasoning: options.shows_reasoning, ..Self::default() }
    }

    pub(super) fn text<'a>(&mut self, kind: &Kind, text: &'a Text<'a>) -> Option<Json<'a>> {
        match kind {
            Kind::Text | Kind::Refusal => {
                Some(object! { "text": text, "thoughtSignature": self.mark.take() })
            }
            Kind::Reasoning(_) if self.shows_reasoning && !text.is_empty() => {
                Some(object! { "text": text, "thought": true })
            }
            _ => None,
        }
    }

    pub(super) fn close<'a>(&mut self, block: &'a Block) -> Option<Json<'a>> {
        match &block.kind {
            Kind::Reasoning(Some(mark)) => self.mark.replace(mark.clone()).map(signature_alone),
            Kind::Call(call) => {
                let args = block.text.as_object();
                self.has_broken_call |= args.is_none();
                let call = object! { "id": &call.id, "name": &call.name, "args": Json::Raw(args?) };
                let is_first = !std::mem::replace(&mut self.has_call, true);
                let signature = self.mark.take().or_else(|| is_first.then(|| UNSIGNED.to_owned()));
                Some(object! { "functionCall": call, "thoughtSignature": signature })
            }
            _ => None,
        }
    }

    /// The last chunk, or the whole reply if `parts` are all of them.
    pub(super) fn end<'a>(&mut self, reply: &'a Reply, mut parts: Vec<Json<'a>>) -> Json<'a> {
        parts.extend(self.mark.take().map(signature_alone));
        if parts.is_empty() {
            parts.push(object! { "text": "" });
        }
        let finish = match reply.finish_with_refusal() {
            Finish::Stop if self.has_broken_call => "MALFORMED_FUNCTION_CALL",
            Finish::Stop => "STOP",
            Finish::Length => "MAX_TOKENS",
            Finish::Filtered => "SAFETY",
            Finish::Unknown => "OTHER",
        };
        let usage = reply.usage;
        let thoughts = usage.reasoning.min(usage.output);
        let usage = object! {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": (usage.cached > 0).then_some(usage.cached),
            "candidatesTokenCount": usage.output - thoughts,
            "thoughtsTokenCount": (thoughts > 0).then_some(thoughts),
            "totalTokenCount": usage.input + usage.output,
        };
        write_chunk(reply, parts, Some(finish)).with("usageMetadata", usage)
    }
}

fn signature_alone<'a>(mark: String) -> Json<'a> {
    object! { "text": "", "thoughtSignature": mark }
}

pub(super) fn write_chunk<'a>(
    reply: &'a Reply,
    parts: Vec<Json<'a>>,
    finish: Option<&'static str>,
) -> Json<'a> {
    let content = object! { "role": "model", "parts": parts };
    object! {
        "candidates": vec![object! { "content": content, "finishReason": finish, "index": Json::raw("0") }],
        "modelVersion": &reply.head.model,
        "responseId": &reply.head.id,
    }
}
