//! The events with which evenkeel ends a stream that has failed.

use super::{Grammar, has_error};
use crate::api::Api;
use crate::framing::sse;
use crate::json::object;
use evenkeel_core::{Error, ErrorKind};

impl dyn Grammar {
    /// The events that end a failed stream: the provider's own if it sent one, and ours unless that makes the
    /// official SDK raise.
    pub fn error_events(&self, error: &Error, message: &str) -> Vec<u8> {
        let theirs = error.reply().and_then(|reply| reply.event.as_deref()).unwrap_or_default();
        // A blocked prompt is an ordinary chunk to Gemini's SDK.
        if let Some(feedback) = self.feedback(error) {
            return if theirs.is_empty() { format!("data: {feedback}\n\n").into() } else { theirs.to_vec() };
        }
        let mut words = theirs.to_vec();
        if !sse::events(theirs).any(|event| self.has_error_form(&event) && has_error(&event.data)) {
            words.extend(self.error_event(error.kind(), message).into_bytes());
        }
        words
    }

    fn feedback(&self, error: &Error) -> Option<serde_json::Value> {
        let is_blocked = self.text_api() == Some(Api::Gemini) && error.kind() == ErrorKind::ContentFiltered;
        let body: serde_json::Value = object(error.body().filter(|_| is_blocked)?).ok()?;
        body.get("promptFeedback").is_some().then_some(body)
    }
}
