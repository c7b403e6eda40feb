//! Tests of translation through its facade, and what they share.

mod conversation;
mod likeness;
mod meaning;
mod mistakes;
mod models;
mod properties;
mod sizes;

use serde_json::{Value, json};

use super::*;
use Api::{Chat, Gemini, Messages, Responses};

const DATE: u64 = 1_800_000_000;
const APIS: [Api; 4] = [Chat, Responses, Messages, Gemini];

fn target(api: Api) -> Target<'static> {
    let model = match api {
        Messages => "claude-sonnet-4-5",
        Gemini => "gemini-3-flash-preview",
        _ => "house-model",
    };
    Target {
        api,
        deployment: api.as_str(),
        model,
        max_output_tokens: None,
        drop: &[],
        takes_prefill: false,
        base_model: None,
        left_out: LeftOut::default(),
    }
}

fn translate(api: Api, body: &Value, target: Target<'_>) -> Result<Translated, Refusal> {
    request(
        Incoming { api, body: body.to_string().as_bytes(), path_streams: false, alt_sse: true, date: DATE },
        target,
    )
}

fn strip(api: Api, model: &str, body: &[u8]) -> Option<String> {
    super::strip(api, model, body, &|_| false)
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn history_field(api: Api) -> &'static str {
    api.text().unwrap().fields().history
}

fn hello(api: Api) -> Value {
    match api {
        Gemini => json!({"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}),
        _ => json!({history_field(api): [{"role": "user", "content": "hi"}]}),
    }
}

fn hello_with(api: Api, fields: Value) -> Value {
    let mut body = hello(api);
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

fn context(from: Api, to: Api) -> Arc<Context> {
    translate(from, &hello(from), target(to)).unwrap().context
}

/// A provider's reply that reasons, signs its reasoning with `signature`, and calls `weather`.
fn tool_reply(api: Api, signature: &str) -> Value {
    match api {
        Chat => {
            json!({"choices": [{"finish_reason": "tool_calls", "message": {"reasoning_content": "Hm.", "tool_calls": [
            {"id": "functions.weather:0", "function": {"name": "weather", "arguments": "{\"city\":\"Oslo\"}"},
             "extra_content": {"google": {"thought_signature": signature}}}]}}]})
        }
        Responses => json!({"status": "completed", "output": [
            {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": signature},
            {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{\"city\":\"Oslo\"}"}]}),
        Messages => json!({"stop_reason": "tool_use", "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": signature},
            {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}]}),
        _ => {
            json!({"candidates": [{"finishReason": "STOP", "content": {"parts": [{"text": "Hm.", "thought": true},
            {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": signature}]}}]})
        }
    }
}

/// Adds a reply that ends in a call to the history, as an SDK's user would, and then the call's result.
fn answer_call(api: Api, body: &mut Value, reply: &Value) {
    let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
    let history = body[history_field(api)].as_array_mut().unwrap();
    match api {
        Chat => {
            let message = &reply["choices"][0]["message"];
            let result = json!({"role": "tool", "tool_call_id": last(&message["tool_calls"])["id"], "content": "cold"});
            history.extend([message.clone(), result]);
        }
        Responses => {
            history.extend(reply["output"].as_array().unwrap().clone());
            history.push(json!({"type": "function_call_output", "call_id": last(&reply["output"])["call_id"], "output": "cold"}));
        }
        Messages => {
            let result = json!({"type": "tool_result", "tool_use_id": last(&reply["content"])["id"], "content": "cold"});
            history.extend([
                json!({"role": "assistant", "content": reply["content"]}),
                json!({"role": "user", "content": [result]}),
            ]);
        }
        _ => {
            let result = json!({"functionResponse": {"name": "weather", "response": {"output": "cold"}}});
            history.extend([
                reply["candidates"][0]["content"].clone(),
                json!({"role": "user", "parts": [result]}),
            ]);
        }
    }
}

/// One turn of a tool loop, served by `to`. Gives what `to` was sent.
fn take_turn(from: Api, body: &mut Value, to: Target<'_>, signature: &str) -> String {
    let sent = translate(from, body, to).unwrap();
    let answer = reply(&sent.context, tool_reply(to.api, signature).to_string().as_bytes()).unwrap();
    answer_call(from, body, &parse(&answer));
    sent.body
}

fn stream(context: Arc<Context>, events: &[Value]) -> (String, Result<(), Error>) {
    let (mut translator, mut out) = (StreamTranslator::new(context), String::new());
    let result = events
        .iter()
        .try_for_each(|event| translator.push(format!("data: {event}\n\n").as_bytes(), &mut out));
    let result = result.and_then(|()| translator.finish(&mut out));
    (out, result)
}

fn data(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

fn chat_delta(delta: Value, finish: Option<&str>) -> Value {
    json!({"choices": [{"delta": delta, "finish_reason": finish}]})
}
