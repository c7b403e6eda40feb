//! Whole conversations, refusals and the ends of streams.

use super::*;

#[test]
fn a_conversation_changes_api_at_every_turn_and_comes_back() {
    for from in APIS {
        let (mut body, mut issued) = (hello(from), Vec::<(Api, String)>::new());
        let mut before: [Vec<Value>; 4] = Default::default();
        for (turn, to) in APIS.into_iter().filter(|to| *to != from).cycle().take(9).enumerate() {
            let signature = format!("signed+/{turn}=");
            let sent = take_turn(from, &mut body, target(to), &signature);
            assert!(!sent.contains(mark::MARK), "{sent}");
            assert_eq!(sent.matches("cold").count(), turn);
            for (issuer, signature) in &issued {
                assert_eq!(sent.contains(signature), *issuer == to, "{from:?} to {to:?}: {sent}");
            }
            // The marker moves to the last block, and is no part of what is cached.
            let unmarked = sent.replacen(r#","cache_control":{"type":"ephemeral"}"#, "", 1);
            let history = parse(&unmarked)[history_field(to)].as_array().unwrap().clone();
            assert!(history.starts_with(&before[to as usize]), "a new turn changed what was before it");
            before[to as usize] = history;
            issued.push((to, signature));
        }
        let repaired = strip(from, target(from).model, body.to_string().as_bytes()).unwrap();
        // Gemini takes any call id, so only its signatures are put right.
        let left =
            if from == Gemini { format!("Signature\":\"{}", mark::MARK) } else { mark::MARK.to_owned() };
        assert!(!repaired.contains(&left), "{repaired}");
        assert_eq!((repaired.matches("Oslo").count(), repaired.matches("cold").count()), (9, 9));
    }
}

/// The replies were written by the first release that had marks.
#[test]
fn a_stored_mark_gives_its_issuer_the_signature() {
    for row in include_str!("../../../fixtures/marks-v1.jsonl").lines().map(parse) {
        let [from, to] =
            ["from", "to"].map(|key| APIS.into_iter().find(|api| row[key] == api.as_str()).unwrap());
        let mut body = hello(from);
        answer_call(from, &mut body, &row["reply"]);
        let sent = translate(from, &body, target(to)).unwrap().body;
        assert!(sent.contains("signed+/1=") && !sent.contains(mark::MARK), "{from:?} to {to:?}: {sent}");
    }
}

#[test]
fn a_prompt_that_only_mentions_our_mark_passes_untouched() {
    for api in APIS {
        assert_eq!(strip(api, "m", hello(api).to_string().replace("hi", mark::MARK).as_bytes()), None);
    }
}

#[test]
fn what_changes_the_answer_blocks_unless_it_is_in_the_drop_list() {
    for (from, to, fields, name) in [
        (Chat, Messages, json!({"n": 2}), "n"),
        (Responses, Chat, json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (Messages, Chat, json!({"tools": [{"type": "teleport_20270101"}]}), "teleport_20270101"),
        (Gemini, Messages, json!({"generationConfig": {"candidateCount": 2}}), "candidateCount"),
    ] {
        let (body, drop) = (hello_with(from, fields), [name.to_owned()]);
        assert_eq!(translate(from, &body, target(to)).unwrap_err(), Refusal::Blocked(name.to_owned()));
        assert_eq!(translate(from, &body, Target { drop: &drop, ..target(to) }).unwrap().dropped, drop);
    }
}

#[test]
fn a_malformed_request_is_refused_by_the_path_of_its_field() {
    let refuse = |body: &str| {
        let incoming =
            Incoming { api: Chat, body: body.as_bytes(), path_streams: false, alt_sse: false, date: DATE };
        request(incoming, target(Gemini)).unwrap_err().to_string()
    };
    let wrong = r#"{"messages":[{"role":"user"},{"role":"user","content":[{"type":"text"}]}]}"#;
    assert_eq!(refuse(wrong), "The request's `messages[1].content[0].text` must be a string.");
    let deep = format!(r#"{{"tools":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(refuse(&deep), "The request's `tools` is nested more than 128 deep.");
}

#[test]
fn a_cut_stream_ends_in_an_error_and_never_in_a_normal_ending() {
    for from in [Responses, Messages, Gemini] {
        let (out, result) = stream(context(from, Chat), &[chat_delta(json!({"content": "one"}), None)]);
        assert!(result.is_err() && out.contains("one"));
        assert!(!["response.completed", "message_stop", "finishReason"].iter().any(|end| out.contains(end)));
    }
}

#[test]
fn a_gemini_caller_without_sse_gets_a_json_array() {
    let body = hello(Gemini).to_string();
    let incoming =
        Incoming { api: Gemini, body: body.as_bytes(), path_streams: true, alt_sse: false, date: DATE };
    let context = || request(incoming, target(Chat)).unwrap().context;
    let (mut translator, mut out) = (StreamTranslator::new(context()), String::new());
    for (text, finish) in [("one", None), (" two", Some("stop"))] {
        translator
            .push(format!("data: {}\n\n", chat_delta(json!({"content": text}), finish)).as_bytes(), &mut out)
            .unwrap();
    }
    translator.finish(&mut out).unwrap();
    assert_eq!(translator.content_type(), "application/json");
    assert_eq!(parse(&out)[1]["candidates"][0]["content"]["parts"][0]["text"], " two");
    assert_eq!(parse(&out)[2]["candidates"][0]["finishReason"], "STOP");
}

#[test]
fn the_facade_gives_what_the_router_sends_and_answers() {
    let sent = translate(Chat, &hello_with(Chat, json!({"stream": true})), target(Gemini)).unwrap();
    assert_eq!(sent.path, "/v1beta/models/gemini-3-flash-preview:streamGenerateContent?alt=sse");
    assert_eq!((sent.headers.len(), &*sent.context.direction()), (0, "chat->gemini"));
    let (status, body) = error(Messages, &Error::new(ErrorKind::Overloaded, "Busy").with_status(503));
    assert_eq!((status, &parse(&body)["error"]["message"]), (503, &json!("Busy")));
    assert_eq!(count_tokens(Messages, &[b' '; 400]).unwrap(), r#"{"input_tokens":100}"#);
}

#[test]
fn free_form_and_namespaced_tools_come_back_as_they_were_declared() {
    let tools =
        json!([{"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]}]);
    let sent = translate(Responses, &hello_with(Responses, json!({"tools": tools})), target(Chat)).unwrap();
    let call = json!({"index": 0, "id": "a", "function": {"name": "files__patch", "arguments": "{\"input\":\"a\\nb\"}"}});
    let (out, _) = stream(sent.context, &[chat_delta(json!({"tool_calls": [call]}), Some("tool_calls"))]);
    let item = &data(&out).pop().unwrap()["response"]["output"][0];
    assert_eq!(
        [&item["type"], &item["namespace"], &item["name"], &item["input"]],
        ["custom_tool_call", "files", "patch", "a\nb"]
    );
}
