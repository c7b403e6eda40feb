//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::openai::{CREATED, SERVER_ERROR};
use super::{Answer, Dialect, typed_event};

const PREAMBLE_EVENTS: u32 = 4;

pub struct Responses;

impl Dialect for Responses {
    fn whole(&self, answer: &Answer<'_>) -> String {
        finished(answer).to_string()
    }

    fn preamble(&self, answer: &Answer<'_>) -> String {
        let started = json!({"response": response(answer, "in_progress")});
        numbered(
            0,
            [
                ("response.created", started.clone()),
                ("response.in_progress", started),
                (
                    "response.output_item.added",
                    json!({"output_index": 0, "item": item(answer, "in_progress", &[])}),
                ),
                ("response.content_part.added", in_part(answer, "part", part(""))),
            ],
        )
    }

    fn delta(&self, answer: &Answer<'_>, index: u32, text: &str) -> String {
        let fields = in_part(answer, "delta", text.into());
        numbered(PREAMBLE_EVENTS + index, [("response.output_text.delta", fields)])
    }

    fn end(&self, answer: &Answer<'_>, deltas: u32) -> String {
        let (response, text) = (finished(answer), answer.text());
        let last = if answer.fate.capped { "response.incomplete" } else { "response.completed" };
        numbered(
            PREAMBLE_EVENTS + deltas,
            [
                ("response.output_text.done", in_part(answer, "text", text.as_str().into())),
                ("response.content_part.done", in_part(answer, "part", part(&text))),
                ("response.output_item.done", json!({"output_index": 0, "item": response["output"][0]})),
                (last, json!({"response": response})),
            ],
        )
    }

    fn error_event(&self, answer: &Answer<'_>) -> String {
        let mut failed = response(answer, "failed");
        failed["error"] = json!({"code": "server_error", "message": SERVER_ERROR});
        let error =
            json!({"type": "server_error", "code": "server_error", "message": SERVER_ERROR, "param": null});
        numbered(
            PREAMBLE_EVENTS,
            [("error", json!({"error": error})), ("response.failed", json!({"response": failed}))],
        )
    }
}

fn numbered<const N: usize>(first: u32, events: [(&str, Value); N]) -> String {
    let numbered = events.into_iter().zip(first..).map(|((name, fields), number)| {
        let object = fields.to_string();
        typed_event(name, format_args!(r#","sequence_number":{number},{}"#, &object[1..object.len() - 1]))
    });
    numbered.collect()
}

fn response(answer: &Answer<'_>, status: &str) -> Value {
    json!({
        "id": format!("resp_{:x}", answer.fate.id), "object": "response", "created_at": CREATED, "status": status,
        "model": answer.ask.model.parse::<Value>().unwrap_or_default(), "output": [], "error": null,
        "incomplete_details": null, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": null,
    })
}

fn finished(answer: &Answer<'_>) -> Value {
    let status = if answer.fate.capped { "incomplete" } else { "completed" };
    let (input, output, total) = answer.usage();
    let mut response = response(answer, status);
    response["output"] = json!([item(answer, status, &[part(&answer.text())])]);
    response["usage"] = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": total,
    });
    if answer.fate.capped {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    response
}

fn item(answer: &Answer<'_>, status: &str, content: &[Value]) -> Value {
    json!({"id": item_id(answer), "type": "message", "role": "assistant", "status": status, "content": content})
}

fn item_id(answer: &Answer<'_>) -> String {
    format!("msg_{:x}", answer.fate.id)
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

/// The fields of an event about the answer's one text part.
fn in_part(answer: &Answer<'_>, key: &str, value: Value) -> Value {
    json!({"item_id": item_id(answer), "output_index": 0, "content_index": 0, "logprobs": [], key: value})
}
