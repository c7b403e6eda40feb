//! Finishing a Gemini stream that was cut.

use serde_json::{Value, json};

use crate::json::edit::Object;
use crate::resume::{Part, Resume, Transcript, copy, has_any, remove, set};

impl Resume for super::Gemini {
    fn is_plain(&self, request: &Object<'_>) -> bool {
        !request.has("tools")
            && !request.has("cachedContent")
            && matches!(
                request.text("generationConfig.responseMimeType").as_deref(),
                None | Some("text/plain")
            )
            && request.number("generationConfig.candidateCount").is_none_or(|choices| choices <= 1.0)
    }

    fn message(&self, text: &str) -> Value {
        json!({ "role": "model", "parts": [{ "text": text }] })
    }

    fn read(&self, event: &Value) -> (String, Part) {
        let (candidate, mut text, mut kind) = (&event["candidates"][0], String::new(), Part::Nothing);
        for part in candidate["content"]["parts"].as_array().into_iter().flatten() {
            kind = match part["text"].as_str() {
                Some(_) if part["thought"] == true => Part::Pause,
                Some(more) => {
                    text += more;
                    Part::Nothing
                }
                None if has_any(part, &["/functionCall", "/inlineData", "/fileData"]) => {
                    return (text, Part::Foreign);
                }
                None => kind,
            };
        }
        (text, if has_any(candidate, &["/finishReason"]) { Part::Ending } else { kind })
    }

    fn set_text(&self, event: &mut Value, text: &str) {
        remove(event, "usageMetadata");
        set(event, "/candidates", json!([{ "content": self.message(text), "index": 0 }]));
    }

    fn ending(&self, sent: &Transcript, mut event: Value) -> Vec<Value> {
        copy(&mut event, &sent.last_text_event, &["responseId", "modelVersion"]);
        set(&mut event, "/candidates/0/content", self.message(""));
        sent.correct_usage(
            &mut event,
            "/usageMetadata/promptTokenCount",
            "/usageMetadata/candidatesTokenCount",
        );
        vec![event]
    }
}
