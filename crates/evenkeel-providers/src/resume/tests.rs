//! Each API's stream, cut and finished, reads as one answer.

use serde_json::{Value, json};

use super::*;

fn events(all: impl IntoIterator<Item = Value>) -> Vec<u8> {
    all.into_iter().flat_map(|event| format!("data: {event}\n\n").into_bytes()).collect()
}

/// The second request, and the events that the caller gets from the second stream.
fn resumed(api: Api, request: &Value, first: Vec<Value>, second: Vec<Value>) -> (Value, Vec<Value>) {
    let mut transcript = Transcript::new(api).unwrap();
    transcript.follow(&events(first));
    let request =
        serde_json::from_slice(&transcript.continuation(request.to_string().as_bytes()).unwrap()).unwrap();
    let mut echo = transcript.resume(false);
    let rest = transcript.splice(&events(second), &mut echo).unwrap();
    (request, sse::events(&rest).map(|event| serde_json::from_slice(&event.data).unwrap()).collect())
}

#[test]
fn a_messages_stream_goes_on_in_its_open_block() {
    let start = |index: u32, kind: &str| json!({"type": "content_block_start", "index": index, "content_block": {"type": kind}});
    let say = |index: u32, text: &str| json!({"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}});
    let stop = |index: u32| json!({"type": "content_block_stop", "index": index});
    let finish = |output: u32| json!({"type": "message_delta", "usage": {"output_tokens": output}});
    let (open, close) = (json!({"type": "message_start"}), json!({"type": "message_stop"}));
    let (request, rest) = resumed(
        Api::Messages,
        &json!({"max_tokens": 10, "messages": [{"role": "user", "content": "Count"}]}),
        vec![open.clone(), start(0, "thinking"), stop(0), start(1, "text"), say(1, "One,")],
        vec![open, start(0, "text"), say(0, " two"), stop(0), finish(1), close.clone()],
    );
    assert_eq!((&request["max_tokens"], &request["messages"][1]["content"]), (&json!(9), &json!("One,")));
    assert_eq!(rest, [say(1, " two"), stop(1), finish(2), close]);
}

#[test]
fn a_responses_stream_ends_with_the_whole_text_under_its_first_ids() {
    let stream = |id: &str, text: &str| {
        vec![
            json!({"type": "response.created", "sequence_number": 0, "response": {"id": id}}),
            json!({"type": "response.output_item.added", "sequence_number": 1, "item": {"type": "message"}}),
            json!({"type": "response.output_text.delta", "sequence_number": 2, "item_id": id, "output_index": 0,
                   "content_index": 0, "delta": text}),
        ]
    };
    let mut second = stream("second", " two");
    second.push(json!({"type": "response.output_text.done", "text": " two"}));
    second.push(json!({"type": "response.completed", "response": {"id": "second", "output": []}}));
    let (request, rest) =
        resumed(Api::Responses, &json!({"input": "Count"}), stream("first", "One,"), second);

    let asked = json!([{"role": "user", "content": "Count"}, {"type": "message", "role": "assistant", "content": "One,"}]);
    assert_eq!(request["input"], asked);
    assert_eq!(
        Value::from_iter(rest.iter().map(|event| event["sequence_number"].clone())),
        json!([3, 4, 5, 6, 7])
    );
    assert_eq!((&rest[0]["delta"], &rest[1]["text"]), (&json!(" two"), &json!("One, two")));
    assert_eq!(rest[4]["response"]["output"][0]["content"][0]["text"], "One, two");
    assert!(!Value::from(rest).to_string().contains("second"));
}

#[test]
fn a_gemini_chunk_with_text_and_a_finish_gives_both() {
    let chunk = |id: &str, text: &str, finish: Option<&str>| json!({"responseId": id, "candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": finish}]});
    let (request, rest) = resumed(
        Api::Gemini,
        &json!({"contents": [{"parts": [{"text": "Count"}]}], "generationConfig": {"maxOutputTokens": 1}}),
        vec![chunk("first", "One,", None)],
        vec![chunk("second", "One, two", Some("STOP"))],
    );
    assert_eq!(request["contents"][1], json!({"role": "model", "parts": [{"text": "One,"}]}));
    assert_eq!(request["generationConfig"]["maxOutputTokens"], 1);
    let seen = rest.iter().map(|event| (text_at(event, "/responseId"), crate::api::Gemini.read(event)));
    let expected = [(" two", Part::Nothing), ("", Part::Ending)];
    assert!(seen.eq(expected.map(|(text, part)| ("first".to_owned(), (text.to_owned(), part)))));
}

#[test]
fn only_an_answer_that_is_in_the_middle_of_plain_text_is_resumed() {
    let delta = |delta: Value| json!({"choices": [{"delta": delta}]});
    let can_resume = |request: Value, deltas: Vec<Value>| {
        let mut transcript = Transcript::new(Api::Chat).unwrap();
        transcript.follow(&events(deltas));
        transcript.continuation(request.to_string().as_bytes()).is_some()
    };
    let (text, thought) = (delta(json!({"content": "One"})), delta(json!({"reasoning_content": "Hm"})));
    let plain =
        json!({"messages": [{"role": "user"}], "tools": [], "n": 1, "response_format": {"type": "text"}});
    assert!(can_resume(plain.clone(), vec![thought.clone(), text.clone()]));
    for last in [thought, delta(json!({"refusal": "No"})), json!({"choices": [{"finish_reason": "stop"}]})] {
        assert!(!can_resume(plain.clone(), vec![text.clone(), last]));
    }
    for request in [
        json!({"messages": [], "tools": [{}]}),
        json!({"messages": [], "n": 2}),
        json!({"messages": [], "response_format": {"type": "json_object"}}),
        json!({"messages": [], "grammar": "root ::= [a-z]+"}),
        json!({"messages": [{"role": "assistant", "content": "Zero, "}]}),
        json!({"prompt": "Count"}),
        json!([]),
    ] {
        assert!(!can_resume(request.clone(), vec![text.clone()]), "{request}");
    }
}

#[test]
fn anthropic_is_not_sent_white_space_at_the_end() {
    let body = json!({"messages": [{"role": "assistant", "content": "One,\n"}]});
    let marked = mark(Api::Messages, body.to_string().as_bytes(), ResumeWith::AssistantMessage).unwrap();
    assert_eq!(text_at(&serde_json::from_slice(&marked).unwrap(), "/messages/0/content"), "One,");
}
