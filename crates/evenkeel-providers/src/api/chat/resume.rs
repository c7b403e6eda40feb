//! Finishing a Chat stream that was cut.

use serde_json::{Value, json};

use crate::json::edit::Object;
use crate::resume::{Part, Resume, Transcript, copy, has_any, remove, set, text_at};

impl Resume for super::Chat {
    fn is_plain(&self, request: &Object<'_>) -> bool {
        // The last six are how llama.cpp, vLLM and SGLang take a format, which would start again from its beginning.
        let others = "tools functions audio logprobs web_search_options grammar json_schema guided_json \
                      structured_outputs regex ebnf";
        !others.split(' ').any(|name| request.has(name))
            && matches!(request.get("response_format.type"), None | Some("\"text\""))
            && request.number("n").is_none_or(|choices| choices <= 1.0)
    }

    fn read(&self, event: &Value) -> (String, Part) {
        let choice = &event["choices"][0];
        let (delta, text) = (&choice["delta"], text_at(choice, "/delta/content"));
        let has_finished = has_any(choice, &["/finish_reason"]) && choice["finish_reason"] != "null";
        let others = ["/tool_calls", "/function_call", "/refusal", "/audio", "/images", "/content/0"];
        let part = if has_any(delta, &others) {
            Part::Foreign
        } else if has_finished || (choice.is_null() && has_any(event, &["/usage"])) {
            Part::Ending
        } else if text.is_empty()
            && has_any(delta, &["/reasoning", "/reasoning_content", "/reasoning_details"])
        {
            Part::Pause
        } else {
            Part::Nothing
        };
        (text, part)
    }

    fn set_text(&self, event: &mut Value, text: &str) {
        remove(event, "usage");
        set(event, "/choices", json!([{ "index": 0, "delta": { "content": text }, "finish_reason": null }]));
    }

    fn ending(&self, sent: &Transcript, mut event: Value) -> Vec<Value> {
        copy(&mut event, &sent.last_text_event, &["id", "created", "model"]);
        set(&mut event, "/choices/0/delta", json!({}));
        sent.correct_usage(&mut event, "/usage/prompt_tokens", "/usage/completion_tokens");
        vec![event]
    }
}
