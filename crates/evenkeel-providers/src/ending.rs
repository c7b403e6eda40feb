//! Decides whether an answer is whole, from the answer itself. Documents and streams of every API are judged by the
//! one table here, and the cache, the status and the batch runner all go by the result.

use evenkeel_core::{Error, ErrorKind};
use serde_json::value::RawValue;

use super::json::{Field, is_blank, is_json, is_set, items, members, plain_text, read};

/// Deeper than any API nests its output.
const DEEPEST: usize = 8;

/// How an answer ends. They are in order from best to worst, and an answer with several choices has its worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The model said all that it had to say.
    #[default]
    Whole,
    /// The model stopped normally, with no text, tool call or media. Reasoning alone is no answer.
    Empty,
    /// The cap on output tokens cut it.
    Capped,
    /// The model or a content filter would not go on.
    Refused,
    /// It stopped short for another reason that it states, such as a full context window.
    Unfinished,
    /// The model got its turn wrong, as with a malformed tool call, and may get it right if it is asked again.
    Botched,
    /// The server gave up half way, or the reply cannot be read.
    Broken,
}

impl Ending {
    /// Judges the body of a 2xx that is not a stream, in any API. JSON of an unknown shape is whole.
    pub fn of(body: &[u8]) -> Self {
        super::reply::stated_ending(body).with_content(body)
    }

    /// The table of the reasons that providers give for stopping. Servers have many words of their own for a normal
    /// stop, so one that is not here is taken for that.
    pub(crate) fn of_reason(reason: &str) -> Self {
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(reason));
        match reason {
            "stop" | "end_turn" | "STOP" | "tool_calls" | "tool_use" | "completed" => Self::Whole,
            _ if is_any(CAPPED) => Self::Capped,
            _ if is_any(REFUSED) => Self::Refused,
            _ if is_any(UNFINISHED) => Self::Unfinished,
            _ if is_any(BOTCHED) => Self::Botched,
            _ if is_any(BROKEN) => Self::Broken,
            _ => Self::Whole,
        }
    }

    /// What a field such as `finish_reason` says, unless it is missing or says that the answer goes on.
    pub(super) fn stated(reason: Field<'_>) -> Option<Self> {
        let word = plain_text(reason).unwrap_or_default();
        (is_set(reason) && !matches!(word, "null" | "FINISH_REASON_UNSPECIFIED"))
            .then(|| Self::of_reason(word))
    }

    /// The ending of a Responses or Interactions answer, which has a `status` and gives any reason beside it.
    pub(super) fn of_status(status: Field<'_>, incomplete_details: Field<'_>) -> Self {
        let mut reason = None;
        incomplete_details.inspect(|details| {
            members(details, |name, value| reason = reason.or((name == "reason").then_some(value)));
        });
        match (Self::stated(reason), plain_text(status)) {
            (Some(ending @ (Self::Capped | Self::Refused)), _) => ending,
            (Some(_), _) | (_, Some("incomplete" | "cancelled" | "queued" | "in_progress")) => {
                Self::Unfinished
            }
            (_, Some("failed")) => Self::Broken,
            _ => Self::Whole,
        }
    }

    /// Corrects a normal stop by what is in the answer, which takes a second reading.
    pub(super) fn with_content(self, body: &[u8]) -> Self {
        if self != Self::Whole {
            return self;
        }
        let text = String::from_utf8_lossy(body);
        let Ok(answer) = serde_json::from_str(text.trim_start_matches('\u{feff}')) else { return self };
        match Content::of(answer) {
            Content { is_unfinished: true, .. } => Self::Unfinished,
            Content { has_refusal: true, .. } => Self::Refused,
            Content { is_known_shape: true, has_output: false, .. } => Self::Empty,
            _ => self,
        }
    }
}

const WRONG_SCHEMA: &str = "schema_enforcement_failed";
const RESTRICTED_ACCOUNT: &str = "PUP_LIMITED_DISABLED";

const CAPPED: &[&str] = &["length", "max_tokens", "max_output_tokens", "token_limit"];
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "content_filter", "content_filtered", "refusal", "guardrail_intervened", "sensitive", "error_toxic",
    // Gemini.
    "safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor", "escalation",
    "image_safety", "image_prohibited_content", "image_recitation",
];
#[rustfmt::skip]
const UNFINISHED: &[&str] = &[
    "model_length", "model_context_window_exceeded", "context_length_exceeded", "error_limit", "repetition",
    "server_timeout", "timeout", "time_limit", "cancelled", "user_cancel", "incomplete",
    // Gemini.
    "other", "image_other", "no_image", "too_many_tool_calls", "continuation", "missing_thought_signature",
];
#[rustfmt::skip]
const BOTCHED: &[&str] = &[
    "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "malformed_model_output",
    "malformed_tool_use", WRONG_SCHEMA, RESTRICTED_ACCOUNT,
];
const BROKEN: &[&str] = &["error", "abort", "insufficient_system_resource", "network_error"];

/// The reason, if it is one of those for a turn that the model got wrong.
pub(super) fn botched(reason: Field<'_>) -> Option<&'static str> {
    let reason = plain_text(reason)?;
    BOTCHED.iter().copied().find(|known| known.eq_ignore_ascii_case(reason))
}

/// The reason, if it says that whatever came before it must be thrown away.
pub(super) fn voids_answer(reason: Field<'_>) -> Option<&'static str> {
    botched(reason).filter(|reason| [WRONG_SCHEMA, RESTRICTED_ACCOUNT].contains(reason))
}

/// The failure of an attempt that ended for one of the reasons of a botched turn.
pub fn botched_error(reason: &str) -> Error {
    match reason {
        RESTRICTED_ACCOUNT => {
            Error::new(ErrorKind::Auth, format!("the account is limited or disabled ({reason})"))
        }
        _ => Error::new(
            ErrorKind::InvalidResponse,
            format!("the model gave no answer, and finished with {reason}"),
        ),
    }
}

/// What an answer holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Content {
    pub(super) has_output: bool,
    /// It has a place where output would be.
    is_known_shape: bool,
    has_refusal: bool,
    /// It has half a tool call, or is a turn that the provider has paused.
    is_unfinished: bool,
}

impl Content {
    pub(super) fn of(answer: &RawValue) -> Self {
        let mut content = Self::default();
        content.add(answer, 0);
        content
    }

    fn add(&mut self, value: &RawValue, depth: usize) {
        match value.get().as_bytes().first() {
            _ if depth > DEEPEST => self.has_output = true,
            Some(b'[') => items(value, |item| self.add(item, depth + 1)),
            Some(b'{') => self.add_object(value, depth),
            _ => self.has_output |= !is_blank(Some(value)),
        }
    }

    fn add_object(&mut self, object: &RawValue, depth: usize) {
        let (had_output, mut is_reasoning) = (self.has_output, false);
        members(object, |name, value| {
            let has_something = is_set(Some(value));
            match name {
                "choices" | "function" => self.add(value, depth + 1),
                "candidates" | "output" | "outputs" | "steps" | "message" | "content" | "parts" | "text"
                | "response" | "completion" => {
                    // Any API may have a `message` at its top, to say that all went well.
                    self.is_known_shape |= depth > 0 || name != "message" || value.get().starts_with('{');
                    self.add(value, depth + 1);
                }
                "tool_calls" | "function_call" => {
                    self.has_output |= has_something;
                    self.add(value, depth + 1);
                }
                "arguments" if !is_blank(Some(value)) => {
                    self.is_unfinished |=
                        read::<String>(Some(value)).is_some_and(|json| !is_json(json.as_bytes()));
                }
                "data" => (self.is_known_shape, self.has_output) = (true, self.has_output || has_something),
                "audio"
                | "image"
                | "images"
                | "video"
                | "toolUse"
                | "functionCall"
                | "toolCall"
                | "inlineData"
                | "fileData"
                | "executableCode"
                | "codeExecutionResult"
                | "results"
                | "embeddings" => {
                    self.has_output |= has_something;
                }
                "stop_reason" => {
                    self.is_unfinished |=
                        matches!(plain_text(Some(value)), Some("pause_turn" | "compaction"));
                }
                "refusal" => self.has_refusal |= has_something,
                "thought" => is_reasoning |= has_something,
                "type" if depth > 0 => match plain_text(Some(value)).unwrap_or_default() {
                    "reasoning" | "thinking" | "redacted_thinking" | "thought" => is_reasoning = true,
                    "message" | "model_output" | "text" | "output_text" => {}
                    _ => self.has_output = true,
                },
                _ => {}
            }
        });
        self.has_output &= had_output || !is_reasoning;
    }
}

#[cfg(test)]
mod tests {
    use super::Ending::{self, *};

    #[test]
    fn an_answer_in_any_api_is_judged_by_what_it_says_and_holds() {
        let chat = |message: &str, reason: &str| {
            format!(r#"{{"choices":[{{"message":{{{message}}},"finish_reason":"{reason}"}}]}}"#)
        };
        let call = |arguments: &str| {
            format!(r#""content":null,"tool_calls":[{{"function":{{"arguments":{arguments:?}}}}}]"#)
        };
        for (body, ending) in [
            (&*chat(r#""content":"Hi","refusal":null"#, "stop"), Whole),
            (&chat(r#""content":"Hi""#, "eos_token"), Whole),
            (&chat(&call(r#"{"a":1}"#), "tool_calls"), Whole),
            (&chat(&call(""), "tool_calls"), Whole),
            (&chat(&call(r#"{"a":1"#), "tool_calls"), Unfinished),
            (&chat(r#""content":" \n","reasoning_content":"Hm","tool_calls":[]"#, "stop"), Empty),
            (&chat(r#""content":null,"refusal":"No""#, "stop"), Refused),
            (&chat(r#""content":"H""#, "length"), Capped),
            (&chat(r#""content":"H""#, "model_length"), Unfinished),
            (&chat(r#""content":"H""#, "abort"), Broken),
            (r#"{"choices":[{"text":"a","finish_reason":"stop"},{"finish_reason":"length"}]}"#, Capped),
            (r#"{"status":"completed","output":[{"type":"reasoning","content":[{"text":"Hm"}]}]}"#, Empty),
            (r#"{"status":"completed","output":[{"type":"image_generation_call"}]}"#, Whole),
            (r#"{"status":"incomplete","incomplete_details":{},"output":[]}"#, Unfinished),
            (r#"{"incomplete_details":{"reason":"max_output_tokens"},"output":[]}"#, Capped),
            (r#"{"output":[{"type":"message","content":[{"type":"refusal","refusal":"No"}]}]}"#, Refused),
            (r#"{"type":"message","content":[],"stop_reason":"end_turn"}"#, Empty),
            (r#"{"content":[{"type":"tool_use"}],"stop_reason":"tool_use"}"#, Whole),
            (r#"{"content":[{"text":"{"}],"stop_reason":"schema_enforcement_failed"}"#, Botched),
            (r#"{"candidates":[{"content":{"parts":[{"text":"Hi"},{"text":"Hm","thought":true}]}}]}"#, Whole),
            (r#"{"content":[{"text":"Searching."}],"stop_reason":"pause_turn"}"#, Unfinished),
            (r#"{"candidates":[{"finishReason":"STOP"}]}"#, Empty),
            (r#"{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}"#, Botched),
            (r#"{"promptFeedback":{"blockReason":"OTHER"}}"#, Refused),
            (r#"{"output":{"message":{"content":[{"text":"H"}]}},"stopReason":"max_tokens"}"#, Capped),
            (r#"{"message":{"content":"H"},"done":true,"done_reason":"length"}"#, Capped),
            (r#"{"response":"H","done":false}"#, Unfinished),
            (r#"{"message":{"content":[{"text":"H"}]},"finish_reason":"ERROR"}"#, Broken),
            (r#"{"data":[{"embedding":[0.5]}]}"#, Whole),
            (r#"{"data":[]}"#, Empty),
            (r#"{"scores":[1],"message":""}"#, Whole),
            ("A transcript.", Whole),
        ] {
            assert_eq!(Ending::of(body.as_bytes()), ending, "{body}");
        }
    }
}
