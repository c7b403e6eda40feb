//! Finishing a Responses stream that was cut. Its last events repeat the whole answer, so they are written anew.

use serde_json::{Value, json};

use crate::json::edit::Object;
use crate::resume::{Part, Resume, Transcript, copy, set, text_at};

/// What the caller has been told of the response so far.
#[derive(Default)]
pub(crate) struct Response {
    pub(crate) sequence_number: Option<u64>,
    opening: Value,
    finished_items: Vec<Value>,
    /// Where the open item's text starts in the transcript's.
    item_start: usize,
}

const MOST_ITEMS: usize = 4096;

impl Resume for super::Responses {
    fn is_plain(&self, request: &Object<'_>) -> bool {
        !["tools", "previous_response_id", "prompt"].iter().any(|name| request.has(name))
            && matches!(request.get("text.format.type"), None | Some("\"text\""))
    }

    /// llama.cpp needs the `type`, which OpenAI lets a caller leave out.
    fn message(&self, text: &str) -> Value {
        json!({ "type": "message", "role": "assistant", "content": text })
    }

    fn read(&self, event: &Value) -> (String, Part) {
        let is_first_part = event["content_index"].as_u64().is_none_or(|index| index == 0);
        let part = match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta" if is_first_part => {
                return (text_at(event, "/delta"), Part::Nothing);
            }
            "response.completed" | "response.incomplete" => Part::Ending,
            "response.output_item.added" => match event["item"]["type"].as_str() {
                Some("message" | "reasoning") => Part::Pause,
                _ => Part::Foreign,
            },
            name if name.starts_with("response.reasoning") || name.ends_with(".done") => Part::Pause,
            name if name.ends_with(".delta") || name.contains(".annotation") => Part::Foreign,
            _ => Part::Nothing,
        };
        (String::new(), part)
    }

    fn note(&self, sent: &mut Transcript, event: &Value) {
        let response = &mut sent.response;
        response.sequence_number = event["sequence_number"].as_u64().or(response.sequence_number);
        match event["type"].as_str() {
            Some("response.created") => response.opening = event["response"].clone(),
            Some("response.output_item.added") => response.item_start = sent.text.len(),
            Some("response.output_item.done") if response.finished_items.len() < MOST_ITEMS => {
                response.finished_items.push(event["item"].clone());
            }
            _ => {}
        }
    }

    fn set_text(&self, event: &mut Value, text: &str) {
        set(event, "/delta", text);
        set(event, "/logprobs", json!([]));
    }

    fn ending(&self, sent: &Transcript, mut event: Value) -> Vec<Value> {
        let (last, text) = (&sent.last_text_event, &sent.text[sent.response.item_start..]);
        let part = json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] });
        let status = if event["type"] == "response.completed" { "completed" } else { "incomplete" };
        let item = json!({ "id": last["item_id"], "type": "message", "role": "assistant", "status": status, "content": [part] });
        let mut events = vec![
            json!({ "type": "response.output_text.done", "text": text, "logprobs": [] }),
            json!({ "type": "response.content_part.done", "part": part }),
            json!({ "type": "response.output_item.done", "item": item }),
        ];
        events[..2].iter_mut().for_each(|event| copy(event, last, &["item_id", "content_index"]));
        events.iter_mut().for_each(|event| copy(event, last, &["output_index"]));

        if let Some(response) = event.get_mut("response") {
            copy(response, &sent.response.opening, &["id", "created_at", "model", "max_output_tokens"]);
            set(response, "/output", [&sent.response.finished_items[..], &[item]].concat());
            sent.correct_usage(response, "/usage/input_tokens", "/usage/output_tokens");
        }
        events.push(event);
        events
    }
}
