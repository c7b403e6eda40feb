//! The reader of refusals: whatever an error says, the request keeps its meaning, and its cap never rises or goes.
#![no_main]

use evenkeel_core::Error;
use evenkeel_providers::endpoint::Api;
use evenkeel_providers::repair::{Draft, diagnose, refuses_reasoning};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, said @ ..] = data else { return };
    // Chance would seldom make an envelope, so half of the inputs are put in one.
    let text = String::from_utf8_lossy(said);
    let (param, message) = text.split_once('\0').unwrap_or(("", &text));
    let wrapped = json!({"error": {"message": message, "param": param}}).to_string();
    let body = if choice % 2 == 0 { said } else { wrapped.as_bytes() };
    let error = Error::from_response(StatusCode::BAD_REQUEST, &HeaderMap::new(), body);
    refuses_reasoning(&error);

    let meaning = json!({
        "model": "m", "messages": [{"role": "user", "content": "hi"}], "input": "hi", "n": 2, "stream": true,
        "tools": [{"name": "seed", "input_schema": {"properties": {"cache_control": {}, "temperature": {}}}}],
        "tool_choice": "required", "parallel_tool_calls": false, "response_format": {"type": "json_object"},
        "text": {"format": {}}, "inference_geo": "us", "logit_bias": {"1": 1}, "stop": ["END"],
    });
    let (api, hints) = match choice / 2 % 3 {
        0 => (
            Api::Chat,
            json!({"max_tokens": 9000, "temperature": 0.5, "top_p": 1, "seed": 7, "store": false, "reasoning_effort": "xhigh", "service_tier": "flex"}),
        ),
        1 => (
            Api::Messages,
            json!({"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 2000}, "cache_control": {}, "anthropic_beta": ["b-2026"]}),
        ),
        _ => (
            Api::Gemini,
            json!({"generationConfig": {"maxOutputTokens": 9000, "topK": 5, "thinkingConfig": {"thinkingBudget": 0, "thinkingLevel": "LOW"}}}),
        ),
    };
    let mut request = meaning.clone();
    request.as_object_mut().unwrap().extend(hints.as_object().unwrap().clone());
    let request = request.to_string();
    let headers =
        HeaderMap::from_iter([("anthropic-beta".parse().unwrap(), HeaderValue::from_static("a-2026"))]);
    let mut draft = Draft::new(Some(api), request.as_bytes(), &headers).unwrap();
    diagnose(&error, &mut draft);

    let repaired: Value = serde_json::from_str(&draft.body.finish()).unwrap();
    for (name, value) in meaning.as_object().unwrap() {
        assert_eq!(&repaired[name], value);
    }
    let caps =
        ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];
    let caps: Vec<_> = caps.iter().filter_map(|pointer| repaired.pointer(pointer)?.as_u64()).collect();
    assert!(matches!(caps[..], [1..=9000]), "{repaired}");
    assert!(HeaderValue::try_from(draft.changed.join(",")).is_ok());
});
