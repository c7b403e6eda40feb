//! What is written for one model, where another of the same API would be sent something else.

use super::*;

/// What `model` is sent at `pointer`, for a Chat request with these fields.
fn sent(to: Api, model: &str, fields: Value, pointer: &str) -> Value {
    let sent = translate(Chat, &hello_with(Chat, fields), Target { model, ..target(to) }).unwrap();
    parse(&sent.body).pointer(pointer).cloned().unwrap_or_default()
}

fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters, "strict": true}})
}

fn output(property: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"a": property}, "required": ["a"]});
    json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}})
}

#[test]
fn each_model_is_sent_what_it_takes() {
    let effort = |level: &str| json!({"reasoning_effort": level});
    let tools = |count, parameters: Value| json!({"tools": Value::from_iter((0..count).map(|n| tool(&format!("t{n}"), parameters.clone())))});
    let closed = json!({"type": "object", "properties": {}});
    let optional = json!({"type": "object", "properties": {"a": {}, "b": {}}});
    let tree = json!({"type": "object", "properties": {"child": {"$ref": "#"}}});
    let union = json!({"oneOf": [{"$ref": "#/$defs/A"}, {"properties": {"kind": {"const": 2}, "b": {}}, "required": ["kind", "b"]}],
                       "$defs": {"A": {"properties": {"kind": {"const": 1}}, "required": ["kind"]}}});
    let broken_off = json!({"messages": [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}, {"role": "user", "content": "Stop."}]});
    for (to, model, fields, pointer, wanted) in [
        (Responses, "gpt-6.2-sol", effort("none"), "/reasoning/effort", json!("low")),
        (Chat, "gpt-6-sol", effort("max"), "/reasoning_effort", json!("xhigh")),
        (Chat, "deepseek-flash", effort("none"), "/thinking/type", json!("disabled")),
        (Messages, "claude-sonnet-5-5", effort("none"), "/thinking/type", json!("between_tools")),
        (Messages, "claude-opus-5-6", effort("none"), "/output_config/effort", json!("low")),
        (Messages, "house-model", json!({"temperature": 0.5}), "/temperature", json!(0.5)),
        (Messages, "house-model", json!({}), "/messages/0/content/0/cache_control/type", json!("ephemeral")),
        (Chat, "mistral-large-latest", json!({"seed": 7}), "/random_seed", json!(7)),
        (Chat, "deepseek-flash", output(json!({})), "/response_format", json!({"type": "json_object"})),
        (
            Responses,
            "gpt-6-sol",
            json!({"response_format": {"type": "json_object"}}),
            "/input/0/content/0/text",
            json!("Reply in JSON."),
        ),
        (
            Messages,
            "claude-opus-5",
            output(json!({"oneOf": [{}]})),
            "/output_config/format/schema/properties/a",
            json!({"anyOf": [{}]}),
        ),
        (Messages, "claude-opus-5", tools(21, closed.clone()), "/tools/19/strict", json!(true)),
        (Messages, "claude-opus-5", tools(21, closed.clone()), "/tools/20/strict", Value::Null),
        (Messages, "claude-opus-5-6", tools(21, closed), "/tools/20/strict", json!(true)),
        (Messages, "claude-opus-5", tools(13, optional), "/tools/12/strict", Value::Null),
        (Messages, "claude-opus-5", tools(1, tree), "/tools/0/strict", Value::Null),
        (
            Chat,
            "m",
            tools(1, json!({"type": "object"})),
            "/tools/0/function/parameters/properties",
            json!({}),
        ),
        (Chat, "m", tools(1, union.clone()), "/tools/0/function/parameters/required", json!(["kind"])),
        (
            Chat,
            "m",
            tools(1, union),
            "/tools/0/function/parameters/properties/kind",
            json!({"anyOf": [{"const": 1}, {"const": 2}]}),
        ),
        (Messages, "m", broken_off, "/messages/1/content/0/tool_use_id", json!("c")),
    ] {
        assert_eq!(sent(to, model, fields, pointer), wanted, "{model} {pointer}");
    }
}

#[test]
fn claudes_thinking_goes_to_any_claude_until_its_system_text_changes() {
    let claude = |deployment| Target { deployment, model: "claude-opus-5-5", ..target(Messages) };
    let mut body = json!({"messages": [{"role": "system", "content": "It is 10:00."}, {"role": "user", "content": "hi"}]});
    take_turn(Chat, &mut body, claude("anthropic"), "SIGNED");
    assert!(translate(Chat, &body, claude("bedrock")).unwrap().body.contains("SIGNED"));
    body["messages"][0]["content"] = "It is 10:01.".into();
    assert!(!translate(Chat, &body, claude("anthropic")).unwrap().body.contains("SIGNED"));
}
