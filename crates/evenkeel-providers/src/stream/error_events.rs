//! What evenkeel itself writes into a stream: keep-alives, and the events that report a failure.

use super::{Grammar, has_error};
use crate::dialect::Dialect;
use crate::framing::sse;
use crate::json::object;
use evenkeel_core::{Error, ErrorKind};

impl Grammar {
    /// Bytes that keep a connection busy, and that the SDK skips. Gemini's would try to parse a comment.
    pub fn keep_alive(self) -> &'static [u8] {
        if self == Self::Gemini { b"\n\n" } else { b": keep-alive\n\n" }
    }

    /// The events that end a failed stream: the provider's own if it sent one, and ours unless that makes the
    /// official SDK raise.
    pub fn error_events(self, error: &Error, message: &str) -> Vec<u8> {
        let theirs = error.reply().and_then(|reply| reply.event.as_deref()).unwrap_or_default();
        // A blocked prompt is an ordinary chunk to Gemini's SDK.
        if let Some(feedback) = self.feedback(error) {
            return if theirs.is_empty() { format!("data: {feedback}\n\n").into() } else { theirs.to_vec() };
        }
        let mut words = theirs.to_vec();
        if !sse::events(theirs).any(|event| self.raises(&event)) {
            words.extend(self.error_event(error, message).into_bytes());
        }
        words
    }

    fn feedback(self, error: &Error) -> Option<serde_json::Value> {
        let is_blocked = self == Self::Gemini && error.kind() == ErrorKind::ContentFiltered;
        let body: serde_json::Value = object(error.body().filter(|_| is_blocked)?).ok()?;
        body.get("promptFeedback").is_some().then_some(body)
    }

    fn raises(self, event: &sse::Event<'_>) -> bool {
        let is_in_form = match self {
            Self::Messages | Self::Interactions => event.name == b"error",
            Self::Gemini => event.data.starts_with(br#"{"error":"#),
            Self::Chat | Self::Responses | Self::Media => event.data.starts_with(b"{"),
        };
        is_in_form && has_error(&event.data)
    }

    fn error_event(self, error: &Error, message: &str) -> String {
        let kind = error.kind();
        let envelope = |dialect: Dialect| dialect.envelope(kind.status(), kind.as_str(), message);
        match self {
            Self::Interactions => {
                let error = serde_json::json!({"code": kind.as_str(), "message": message});
                format!("event: error\ndata: {{\"event_type\":\"error\",\"error\":{error}}}\n\n")
            }
            Self::Chat | Self::Media => format!("data: {}\n\n", envelope(Dialect::OpenAi)),
            Self::Gemini => format!("data: {}\n\n", envelope(Dialect::Gemini)),
            Self::Messages => format!("event: error\ndata: {}\n\n", envelope(Dialect::Anthropic)),
            // Both the documented flat form and the nested one that the SDK raises on.
            Self::Responses => {
                let (text, nested) = (serde_json::Value::from(message), envelope(Dialect::OpenAi));
                let flat = format!(
                    r#""type":"error","code":"{kind}","message":{text},"param":null,"sequence_number":0"#
                );
                format!("event: error\ndata: {{{flat},{}\n\n", &nested[1..])
            }
        }
    }
}
