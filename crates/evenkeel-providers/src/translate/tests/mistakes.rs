//! Twenty mistakes that other translators have made.

use super::*;

fn to_model(from: Api, fields: Value, to: Api, model: &str) -> (Value, Vec<String>) {
    let sent = translate(from, &hello_with(from, fields), Target { model, ..target(to) }).unwrap();
    (parse(&sent.body), sent.dropped)
}

fn sent(from: Api, fields: Value, to: Api) -> Value {
    to_model(from, fields, to, target(to).model).0
}

/// A conversation in which `by` has signed its reasoning and called a tool.
fn after_turn(from: Api, by: Api) -> Value {
    let mut body = hello(from);
    take_turn(from, &mut body, target(by), "c2ln");
    body
}

fn answered(from: Api, to: Api, body: Value) -> Result<Value, Error> {
    reply(&context(from, to), body.to_string().as_bytes()).map(|reply| parse(&reply))
}

fn tool(name: &str) -> Value {
    json!([{"type": "function", "function": {"name": name, "parameters": {"properties": {"a": {"const": 1}}}}}])
}

#[test]
fn gemini_gets_its_thought_signature_back_or_the_stand_in() {
    let signature =
        |by| sent(Chat, after_turn(Chat, by), Gemini)["contents"][1]["parts"][0]["thoughtSignature"].clone();
    assert_eq!([signature(Gemini), signature(Messages)], ["c2ln", "skip_thought_signature_validator"]);
}

#[test]
fn call_ids_are_made_valid_in_call_and_result_and_restored_for_their_issuer() {
    let ids = |model| {
        let messages = &to_model(Messages, after_turn(Messages, Chat), Chat, model).0["messages"];
        assert_eq!(messages[1]["tool_calls"][0]["id"], messages[2]["tool_call_id"]);
        messages[2]["tool_call_id"].as_str().unwrap().to_owned()
    };
    assert_eq!((ids("mistral-large").len(), &*ids("kimi-k2")), (9, "functions.weather:0"));
}

#[test]
fn long_tool_names_are_shortened_and_restored() {
    let long = "n".repeat(100);
    let sent =
        translate(Messages, &hello_with(Messages, json!({"tools": [{"name": long}]})), target(Chat)).unwrap();
    let short = parse(&sent.body)["tools"][0]["function"]["name"].as_str().unwrap().to_owned();
    let answer =
        reply(&sent.context, tool_reply(Chat, "s").to_string().replace("weather", &short).as_bytes())
            .unwrap();
    assert_eq!((short.len(), &parse(&answer)["content"][1]["name"]), (64, &json!(long)));
}

#[test]
fn claudes_thinking_is_replayed_unchanged_and_manual_thinking_is_off_without_it() {
    let ask = |by| {
        let mut body = after_turn(Chat, by);
        body["reasoning_effort"] = json!("high");
        sent(Chat, body, Messages)
    };
    assert_eq!(ask(Messages)["messages"][1]["content"][0], tool_reply(Messages, "c2ln")["content"][0]);
    assert_eq!((ask(Messages)["thinking"].is_null(), ask(Gemini)["thinking"].is_null()), (false, true));
    let mut native = after_turn(Messages, Gemini);
    native["thinking"] = json!({"type": "enabled", "budget_tokens": 2000});
    assert!(
        !strip(Messages, "claude-sonnet-4-5", native.to_string().as_bytes()).unwrap().contains("thinking")
    );
}

#[test]
fn encrypted_reasoning_goes_to_no_other_deployment_of_the_same_api() {
    let body = after_turn(Messages, Responses);
    let has_it = |deployment| {
        translate(Messages, &body, Target { deployment, ..target(Responses) }).unwrap().body.contains("c2ln")
    };
    assert_eq!((has_it("responses"), has_it("another")), (true, false));
}

#[test]
fn reasoning_content_goes_back_to_the_servers_that_want_it() {
    let back = |model| {
        to_model(Messages, after_turn(Messages, Chat), Chat, model).0["messages"][1]["reasoning_content"]
            .clone()
    };
    assert_eq!([back("deepseek-reasoner"), back("gpt-4o")], [json!("Hm."), Value::Null]);
}

#[test]
fn the_token_cap_is_filled_in_and_leaves_room_beyond_the_thinking_budget() {
    assert_eq!(sent(Chat, json!({}), Messages)["max_tokens"], 32_000);
    assert_eq!(
        sent(Chat, json!({"max_tokens": 4000, "reasoning_effort": "high"}), Messages)["thinking"]["budget_tokens"],
        3000
    );
    assert_eq!(sent(Messages, json!({"max_tokens": 1}), Responses)["max_output_tokens"], 16);
}

#[test]
fn reasoning_controls_suit_the_model() {
    let ask = |to, model| to_model(Chat, json!({"reasoning_effort": "low"}), to, model).0;
    assert_eq!(ask(Messages, "us.anthropic.claude-sonnet-4-20250514-v1:0")["thinking"]["type"], "enabled");
    assert_eq!(
        ask(Messages, "claude-opus-4-7")["thinking"],
        json!({"type": "adaptive", "display": "summarized"})
    );
    assert_eq!(ask(Gemini, "gemini-2.5-flash")["generationConfig"]["thinkingConfig"]["thinkingBudget"], 2048);
    assert_eq!(ask(Gemini, "gemini-3-pro")["generationConfig"]["thinkingConfig"]["thinkingLevel"], "LOW");
}

#[test]
fn sampling_is_clamped_or_dropped_and_never_rescaled() {
    let ask = |model| to_model(Chat, json!({"temperature": 1.5, "top_p": 0.5}), Messages, model);
    assert_eq!(ask("claude-sonnet-4-5").0["temperature"], 1);
    assert_eq!(ask("claude-sonnet-4-5").1, ["top_p"]);
    assert_eq!(ask("claude-opus-4-7").1, ["temperature", "top_p"]);
}

#[test]
fn empty_text_is_left_out() {
    let messages = json!([{"role": "user", "content": "a"}, {"role": "assistant", "content": " \n"}, {"role": "user", "content": "b"}]);
    let texts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b", "cache_control": {"type": "ephemeral"}}]);
    assert_eq!(
        sent(Chat, json!({"messages": messages}), Messages)["messages"],
        json!([{"role": "user", "content": texts}])
    );
}

#[test]
fn results_are_one_turn_in_the_order_of_their_calls() {
    let call = |id| json!({"id": id, "function": {"name": id, "arguments": ""}});
    let result = |id| json!({"role": "tool", "tool_call_id": id, "content": id});
    let messages =
        json!([{"role": "assistant", "tool_calls": [call("a"), call("b")]}, result("b"), result("a")]);
    let response = |id| json!({"functionResponse": {"name": id, "response": {"output": id}}});
    assert_eq!(
        sent(Chat, json!({"messages": messages}), Gemini)["contents"][1]["parts"],
        json!([response("a"), response("b")])
    );
}

#[test]
fn streamed_calls_are_numbered_from_zero_and_never_interleaved() {
    let start = |index, kind| json!({"type": "content_block_start", "index": index, "content_block": {"type": kind, "text": "x", "id": "a", "name": "f"}});
    let (out, _) = stream(
        context(Chat, Messages),
        &[start(0, "text"), start(1, "tool_use"), json!({"type": "message_stop"})],
    );
    assert!(out.contains(r#""tool_calls":[{"function":{"arguments":"{}"},"index":0}]"#), "{out}");

    let piece = |index, text| {
        chat_delta(
            json!({"tool_calls": [{"index": index, "function": {"name": "f", "arguments": text}}]}),
            None,
        )
    };
    let events = [
        piece(0, "{\"a\":"),
        piece(1, "{\"b\":"),
        piece(0, "1}"),
        piece(1, "2}"),
        chat_delta(json!({}), Some("stop")),
    ];
    let events = data(&stream(context(Messages, Chat), &events).0);
    assert_eq!(
        events.iter().filter_map(|event| event["delta"]["partial_json"].as_str()).collect::<String>(),
        r#"{"a":1}{"b":2}"#
    );
}

#[test]
fn finish_reasons_keep_their_meaning_and_an_unknown_one_is_no_success() {
    let finish = |reason| {
        let body = parse(&tool_reply(Gemini, "s").to_string().replace("STOP", reason));
        answered(Chat, Gemini, body).map(|reply| reply["choices"][0]["finish_reason"].clone())
    };
    assert_eq!(
        ["STOP", "SAFETY", "ECLIPSE"].map(|reason| finish(reason).unwrap()),
        ["tool_calls", "content_filter", "length"]
    );
    assert!(finish("MALFORMED_FUNCTION_CALL").is_err());
}

#[test]
fn usage_is_counted_the_way_that_the_caller_counts() {
    let usage = json!({"input_tokens": 25, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 15});
    let chat = answered(Chat, Messages, json!({"content": [], "usage": usage})).unwrap();
    assert_eq!(chat["usage"]["prompt_tokens"], 100);
    assert_eq!(answered(Messages, Chat, chat).unwrap()["usage"]["input_tokens"], 25);
}

#[test]
fn gemini_is_sent_whole_json_schemas() {
    let body = sent(Chat, json!({"tools": tool("f")}), Gemini);
    assert_eq!(
        body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["properties"]["a"]["const"],
        1
    );
}

#[test]
fn strictness_is_explicit_and_output_schemas_suit_the_target() {
    assert_eq!(sent(Chat, json!({"tools": tool("f")}), Responses)["tools"][0]["strict"], false);
    let schema = json!({"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}});
    let format = json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    let (body, dropped) = to_model(Chat, format, Messages, "claude-opus-5-5");
    let closed = json!({"type": "object", "properties": {"minimum": {"type": "integer", "description": "(minimum: 1)"}}, "additionalProperties": false});
    assert_eq!((&body["output_config"]["format"]["schema"], dropped), (&closed, vec!["minimum".to_owned()]));
}

#[test]
fn only_leading_system_messages_are_hoisted() {
    let messages = [("system", "a"), ("user", "b"), ("developer", "c")]
        .map(|(role, text)| json!({"role": role, "content": text}));
    let body = sent(Chat, json!({"messages": messages}), Gemini);
    assert_eq!(body["systemInstruction"]["parts"], json!([{"text": "a"}]));
    assert_eq!(body["contents"][0]["parts"], json!([{"text": "b"}, {"text": "c"}]));
}

#[test]
fn claude_is_asked_to_cache_and_others_are_not() {
    // Bedrock refuses the marker at the top.
    let body = sent(Chat, json!({}), Messages);
    assert_eq!(body["messages"][0]["content"][0]["cache_control"]["type"], "ephemeral");
    assert_eq!(body.get("cache_control"), None);
    let system = json!([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]);
    let (body, dropped) = to_model(Messages, json!({"system": system}), Chat, "m");
    assert!(!body.to_string().contains("cache_control") && dropped == ["cache_control"]);
}

#[test]
fn media_in_tool_results_arrives() {
    let mut body = after_turn(Messages, Chat);
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    body["messages"][2]["content"][0]["content"] = json!([image]);
    assert_eq!(
        sent(Messages, body.clone(), Chat)["messages"][3]["content"][1]["image_url"]["url"],
        "data:image/png;base64,AAAA"
    );
    assert_eq!(sent(Messages, body.clone(), Responses)["input"][2]["output"][0]["type"], "input_image");
    assert_eq!(
        sent(Messages, body, Gemini)["contents"][2]["parts"][0]["functionResponse"]["parts"][0]["inlineData"]
            ["data"],
        "AAAA"
    );
}

#[test]
fn a_request_translated_to_messages_has_no_beta_flag_or_field_for_bedrock_to_refuse() {
    let body = hello_with(Responses, json!({"context_management": [{"type": "compaction"}]}));
    let sent = translate(Responses, &body, target(Messages)).unwrap();
    assert!(
        sent.headers.iter().all(|(name, _)| *name != "anthropic-beta")
            && !sent.body.contains("context_management")
    );
    assert_eq!(sent.dropped, ["context_management"]);
}
