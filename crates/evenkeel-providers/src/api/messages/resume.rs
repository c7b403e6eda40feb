//! Finishing a Messages stream that was cut.

use serde_json::{Value, json};

use crate::json::edit::Object;
use crate::resume::{Part, Resume, Transcript, has_any, set, text_at};

impl Resume for super::Messages {
    fn is_plain(&self, request: &Object<'_>) -> bool {
        !["tools", "output_format", "output_config.format"].iter().any(|path| request.has(path))
    }

    fn read(&self, event: &Value) -> (String, Part) {
        let kind = event["delta"]["type"].as_str().or(event["content_block"]["type"].as_str());
        let part = match (event["type"].as_str().unwrap_or_default(), kind.unwrap_or_default()) {
            ("content_block_delta", "text_delta") => return (text_at(event, "/delta/text"), Part::Nothing),
            ("message_delta" | "message_stop", _) => Part::Ending,
            ("content_block_start", "text") if has_any(event, &["/content_block/text"]) => Part::Foreign,
            ("content_block_start", "text" | "thinking" | "redacted_thinking")
            | ("content_block_delta", "thinking_delta" | "signature_delta")
            | ("content_block_stop", _) => Part::Pause,
            ("content_block_start" | "content_block_delta", _) => Part::Foreign,
            _ => Part::Nothing,
        };
        (String::new(), part)
    }

    fn set_text(&self, event: &mut Value, text: &str) {
        set(event, "/delta/text", text);
    }

    fn ending(&self, sent: &Transcript, mut event: Value) -> Vec<Value> {
        if event["type"] != "message_delta" {
            return vec![event];
        }
        sent.correct_usage(&mut event, "/usage/input_tokens", "/usage/output_tokens");
        vec![json!({ "type": "content_block_stop", "index": sent.last_text_event["index"] }), event]
    }
}
