//! A translated reply passes for one of the caller's own provider.

use super::*;

fn missing<'a>(value: &Value, fields: &'a str) -> Vec<&'a str> {
    fields.split(' ').filter(|field| value.get(field).is_none()).collect()
}

/// From the Open Responses schema.
const RESPONSE: &str = "id object created_at completed_at status incomplete_details model previous_response_id \
    instructions output error tools tool_choice truncation parallel_tool_calls text top_p presence_penalty \
    frequency_penalty top_logprobs temperature reasoning usage max_output_tokens max_tool_calls store background \
    service_tier metadata safety_identifier prompt_cache_key";

#[test]
fn a_response_has_every_required_field_and_repeats_the_settings() {
    let settings = json!({"instructions": "Be\nbrief.", "temperature": 0.5, "metadata": {"a": "b"}, "store": true,
        "tools": [{"type": "function", "name": "weather"}], "reasoning": {"effort": "low"}});
    for to in [Chat, Messages, Gemini] {
        let sent = translate(Responses, &hello_with(Responses, settings.clone()), target(to)).unwrap();
        let got = parse(&reply(&sent.context, tool_reply(to, "s").to_string().as_bytes()).unwrap());
        assert_eq!(missing(&got, RESPONSE), [""; 0]);
        let fields = [
            "instructions",
            "temperature",
            "top_p",
            "metadata",
            "store",
            "created_at",
            "reasoning",
            "text",
            "tools",
        ];
        assert_eq!(
            Value::from_iter(fields.map(|name| got[name].clone())),
            json!(["Be\nbrief.", 0.5, 1, {"a": "b"}, false, DATE, {"effort": "low", "summary": null}, {"format": {"type": "text"}},
                [{"type": "function", "name": "weather", "description": null, "parameters": null, "strict": null}]])
        );
    }
    let long = hello_with(Responses, json!({"instructions": "x".repeat(300_000)}));
    let context = translate(Responses, &long, target(Chat)).unwrap().context;
    let events = data(&stream(context, &[chat_delta(json!({"content": "Hi"}), Some("stop"))]).0);
    for event in [&events[0], events.last().unwrap()] {
        assert_eq!(
            (missing(&event["response"], RESPONSE), &event["response"]["instructions"]),
            (vec![], &Value::Null)
        );
    }
}

#[test]
fn a_message_has_every_required_field_and_can_be_sent_back_whole() {
    let mut body = hello(Messages);
    let got = parse(&reply(&context(Messages, Chat), tool_reply(Chat, "s").to_string().as_bytes()).unwrap());
    let usage = "cache_creation inference_geo output_tokens_details server_tool_use service_tier";
    assert_eq!([missing(&got, "container stop_details"), missing(&got["usage"], usage)].concat(), [""; 0]);
    assert_eq!(got["content"].as_array().unwrap().last().unwrap()["caller"], json!({"type": "direct"}));
    answer_call(Messages, &mut body, &got);
    assert_eq!(translate(Messages, &body, target(Chat)).unwrap().dropped, [""; 0]);

    let events =
        data(&stream(context(Messages, Chat), &[chat_delta(json!({"content": "Hi"}), Some("stop"))]).0);
    assert_eq!(events[1]["content_block"], json!({"type": "text", "text": "", "citations": null}));
    assert_eq!(missing(&events[events.len() - 2]["delta"], "container stop_details stop_sequence"), [""; 0]);
}

#[test]
fn commentary_is_kept_apart_from_the_answer_and_each_phase_goes_back() {
    let said = |phase, text| json!({"type": "message", "phase": phase, "content": [{"text": text}]});
    let output = [said("commentary", "Looking."), said("final_answer", "{}")];
    let gpt = Target { model: "gpt-6-sol", ..target(Responses) };
    for (format, text) in [("text", "Looking.\n\n{}"), ("json_object", "{}")] {
        let body = hello_with(Chat, json!({"response_format": {"type": format}}));
        let context = translate(Chat, &body, gpt).unwrap().context;
        let whole = reply(&context, json!({"output": output}).to_string().as_bytes()).unwrap();
        assert_eq!(parse(&whole)["choices"][0]["message"]["content"], text);

        let events = output.iter().enumerate().flat_map(|(index, item)| {
            let delta = &item["content"][0]["text"];
            [
                json!({"type": "response.output_item.added", "output_index": index, "item": item}),
                json!({"type": "response.output_text.delta", "output_index": index, "delta": delta}),
            ]
        });
        let events: Vec<_> = events.chain([json!({"type": "response.completed", "response": {}})]).collect();
        let chunks = data(&stream(context, &events).0);
        assert_eq!(
            String::from_iter(chunks.iter().filter_map(|one| one["choices"][0]["delta"]["content"].as_str())),
            text
        );
    }

    let call = json!({"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}});
    let history = json!({"messages": [
        {"role": "user", "content": "hi"}, {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "cold"}, {"role": "assistant", "content": "Cold."},
        {"role": "user", "content": "ok"}]});
    for (model, expected) in
        [("gpt-6-sol", json!(["commentary", "final_answer"])), ("house-model", json!([]))]
    {
        let sent = parse(&translate(Chat, &history, Target { model, ..gpt }).unwrap().body);
        let phases = sent["input"].as_array().unwrap().iter().filter_map(|item| item.get("phase").cloned());
        assert_eq!(Value::from_iter(phases), expected);
    }
}
