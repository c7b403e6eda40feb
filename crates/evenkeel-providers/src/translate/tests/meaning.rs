//! What a request asks for is kept, or the deployment is skipped.

use proptest::prelude::*;

use super::*;

fn user_says(part: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [part]}]})
}

#[test]
fn a_field_that_is_not_known_to_be_a_hint_blocks_wherever_it_stands() {
    let document =
        json!({"type": "document", "source": {"type": "text", "data": "a"}, "citations": {"enabled": true}});
    let prefill = json!([{"role": "user", "content": "hi"}, {"role": "assistant", "content": "{"}]);
    for (from, to, fields, name) in [
        (Chat, Messages, json!({"guided_choice": ["yes", "no"]}), "guided_choice"),
        (Chat, Gemini, json!({"guided_regex": "a+"}), "guided_regex"),
        (Chat, Gemini, json!({"enable_search": true}), "enable_search"),
        (Chat, Gemini, json!({"min_tokens": 50}), "min_tokens"),
        (Chat, Gemini, json!({"max_gen_len": 50}), "max_gen_len"),
        (Chat, Gemini, json!({"allow_fallbacks": false}), "allow_fallbacks"),
        (Gemini, Chat, json!({"promptVersion": 3}), "promptVersion"),
        (Chat, Responses, json!({"logit_bias": {"9642": 100}}), "logit_bias"),
        (Chat, Responses, json!({"extra_body": {"grammar": "root ::= x"}}), "extra_body"),
        (Chat, Gemini, json!({"response_format": {"type": "json_object", "schema": {"a": 1}}}), "schema"),
        (
            Chat,
            Messages,
            json!({"messages": [{"role": "user", "content": "hi", "images": ["AAAA"]}]}),
            "images",
        ),
        (Chat, Messages, json!({"tool_choice": "required"}), "tool_choice"),
        (Messages, Chat, json!({"inference_geo": "us"}), "inference_geo"),
        (Messages, Chat, user_says(document), "citations"),
        (Messages, Chat, user_says(json!({"type": "text", "text": "a", "redact": ["b"]})), "redact"),
        (Messages, Responses, json!({"messages": prefill}), "prefill"),
        (Responses, Chat, json!({"text": {"pattern": "a+"}}), "pattern"),
        (Gemini, Chat, json!({"safetySettings": [{"threshold": "BLOCK_LOW_AND_ABOVE"}]}), "safetySettings"),
        (Gemini, Chat, json!({"toolConfig": {"retrievalConfig": {"languageCode": "no"}}}), "retrievalConfig"),
    ] {
        let (body, drop) = (hello_with(from, fields), [name.to_owned()]);
        assert_eq!(translate(from, &body, target(to)).unwrap_err(), Refusal::Blocked(name.to_owned()));
        assert_eq!(translate(from, &body, Target { drop: &drop, ..target(to) }).unwrap().dropped, drop);
    }
}

#[test]
fn hints_and_a_providers_notes_on_its_own_turn_are_dropped_and_named() {
    let noted =
        json!([{"role": "assistant", "content": "a", "parsed": {"a": 1}}, {"role": "user", "content": "b"}]);
    for (fields, name) in [
        (json!({"min_p": 0.1}), "min_p"),
        (json!({"service_tier": "flex", "logit_bias": {}}), "service_tier"),
        (json!({"chat_template_kwargs": {"enable_thinking": true}}), "chat_template_kwargs"),
        (json!({"messages": noted}), "parsed"),
    ] {
        assert_eq!(translate(Chat, &hello_with(Chat, fields), target(Messages)).unwrap().dropped, [name]);
    }
}

#[test]
fn a_model_that_cannot_be_forced_to_call_a_tool_is_skipped() {
    let fields =
        json!({"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"});
    let refusal =
        translate(Chat, &hello_with(Chat, fields), Target { model: "claude-sonnet-5-5", ..target(Messages) });
    assert_eq!(refusal.unwrap_err(), Refusal::Blocked("tool_choice".into()));
}

#[test]
fn what_the_target_has_no_field_for_is_said_in_words() {
    let mut failed = hello(Messages);
    take_turn(Messages, &mut failed, target(Chat), "c2ln");
    failed["messages"][2]["content"][0]["is_error"] = json!(true);
    let schema =
        json!({"description": "Prices are in cents.", "schema": {"type": "object", "properties": {}}});
    let described =
        hello_with(Chat, json!({"response_format": {"type": "json_schema", "json_schema": schema}}));
    let named = json!({"messages": [{"role": "user", "name": "Ann", "content": "hi"}]});
    for (from, to, body, words) in [
        (Messages, Chat, &failed, r"Error: the tool call failed.\n\ncold"),
        (Messages, Responses, &failed, r"Error: the tool call failed.\n\ncold"),
        (Chat, Messages, &described, "Prices are in cents."),
        (Chat, Gemini, &described, "Prices are in cents."),
        (Chat, Gemini, &named, "Ann: hi"),
    ] {
        let sent = translate(from, body, target(to)).unwrap();
        assert!(sent.body.contains(words) && sent.dropped.is_empty(), "{sent:?}");
    }
}

#[test]
fn a_reply_with_content_that_would_be_lost_fails_and_is_not_asked_for_again() {
    for (to, body) in [
        (Gemini, json!({"candidates": [{"content": {"parts": [{"inlineData": {"data": "AAAA"}}]}}]})),
        (Responses, json!({"output": [{"type": "image_generation_call", "result": "AAAA"}]})),
        (Chat, json!({"choices": [{"message": {"images": [{"image_url": {"url": "data:"}}]}}]})),
        (Chat, json!({"choices": [{"message": {"audio": {"data": "AAAA"}}}]})),
        (Messages, json!({"content": [{"type": "image"}]})),
    ] {
        let from = if to == Chat { Messages } else { Chat };
        let error = reply(&context(from, to), body.to_string().as_bytes()).unwrap_err();
        assert!(
            error.message().contains("would be lost") && !error.is_retryable() && error.allows_fallback()
        );
    }
}

#[test]
fn a_replys_sources_are_listed_after_its_text_or_it_fails() {
    let source = json!({"url": "https://a.example", "title": "A"});
    let chunks = json!({"groundingChunks": [{"web": {"uri": "https://a.example", "title": "A"}}]});
    for (text, expected) in [("Yes.", Some("Yes.\n\nSources:\n[1] A: https://a.example")), ("{}", None)] {
        let message = json!({"content": text, "annotations": [{"url_citation": source}]});
        let part = json!({"type": "text", "text": text, "annotations": [source], "citations": [source]});
        for (to, body) in [
            (Chat, json!({"choices": [{"message": message}], "citations": ["https://a.example"]})),
            (Responses, json!({"status": "completed", "output": [{"type": "message", "content": [part]}]})),
            (Messages, json!({"content": [part]})),
            (
                Gemini,
                json!({"candidates": [{"content": {"parts": [{"text": text}]}, "groundingMetadata": chunks}]}),
            ),
        ] {
            let (from, at) =
                if to == Chat { (Messages, "/content/0/text") } else { (Chat, "/choices/0/message/content") };
            let answer =
                reply(&context(from, to), body.to_string().as_bytes()).ok().map(|answer| parse(&answer));
            assert_eq!(answer.as_ref().and_then(|answer| answer.pointer(at)?.as_str()), expected, "{body}");
        }
    }
    let (mut translator, mut out) = (StreamTranslator::new(context(Messages, Chat)), String::new());
    let mut event = chat_delta(json!({"content": "Yes."}), Some("stop"));
    event["citations"] = json!(["https://a.example"]);
    translator.push(format!("data: {event}\n\ndata: [DONE]\n\n").as_bytes(), &mut out).unwrap();
    assert!(out.contains(r"Sources:\n[1] https://a.example"), "{out}");
}

#[test]
fn gemini_is_held_to_one_call_at_a_time() {
    let fields =
        json!({"tools": [{"type": "function", "function": {"name": "f"}}], "parallel_tool_calls": false});
    let sent = translate(Chat, &hello_with(Chat, fields), target(Gemini)).unwrap();
    let calls = [1, 2].map(|n| json!({"functionCall": {"name": "f", "args": {"n": n}}}));
    let body = json!({"candidates": [{"finishReason": "STOP", "content": {"parts": calls}}]});
    let answer = parse(&reply(&sent.context, body.to_string().as_bytes()).unwrap());
    let calls = answer["choices"][0]["message"]["tool_calls"].as_array().unwrap();
    assert_eq!((calls.len(), &calls[0]["function"]["arguments"]), (1, &json!(r#"{"n":1}"#)));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 256, ..evenkeel_testkit::seeded() })]

    #[test]
    fn text_ends_before_the_first_stop_sequence_however_it_is_split_and_spelt(
        pieces in prop::collection::vec("[ab\n\"🙂]{0,4}", 1..8),
        stop in "[ab\n🙂]{1,3}",
    ) {
        let asked = hello_with(Messages, json!({"stop_sequences": [stop]}));
        let sent = translate(Messages, &asked, Target { model: "gpt-5", ..target(Chat) }).unwrap();
        let (mut translator, mut out) = (StreamTranslator::new(sent.context), String::new());
        for piece in &pieces {
            let event = chat_delta(json!({"content": piece}), None).to_string().replacen('🙂', r"\ud83d\uDE42", 1);
            translator.push(format!("data: {event}\n\n").as_bytes(), &mut out).unwrap();
        }
        translator.push(format!("data: {}\n\n", chat_delta(json!({}), Some("length"))).as_bytes(), &mut out).unwrap();
        translator.finish(&mut out).unwrap();

        let (events, whole) = (data(&out), pieces.concat());
        let text: String = events.iter().filter_map(|event| event["delta"]["text"].as_str()).collect();
        prop_assert_eq!(text, whole.split(&stop).next().unwrap());
        let ending = match whole.contains(&stop) {
            true => json!({"stop_reason": "stop_sequence", "stop_sequence": stop, "stop_details": null, "container": null}),
            false => json!({"stop_reason": "max_tokens", "stop_sequence": null, "stop_details": null, "container": null}),
        };
        prop_assert_eq!(&events[events.len() - 2]["delta"], &ending);
    }
}
