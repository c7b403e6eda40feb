//! Memory in proportion to the request, whatever its shape.

use super::*;

fn many(start: &str, part: &str, end: &str) -> String {
    let parts: Vec<_> = (0..2000).map(|number| part.replace('#', &number.to_string())).collect();
    format!("{start}{}{end}", parts.join(","))
}

#[test]
fn small_parts_take_under_five_times_their_size_and_no_more_than_is_set_aside() {
    let tool_loop = r#"{"role":"assistant","content":[{"type":"tool_use","id":"toolu_#","name":"f","input":{"p":1}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_#","content":"ok"}]}"#;
    let turns = r#"{"role":"assistant","content":"yes"},{"role":"user","content":"why"}"#;
    let items = r#"{"type":"function_call","call_id":"c#","name":"f","arguments":"{}"},{"type":"function_call_output","call_id":"c#","output":"ok"}"#;
    let contents = r#"{"role":"model","parts":[{"text":"yes"}]},{"role":"user","parts":[{"text":"why"}]}"#;
    for (api, body) in [
        (Messages, many(r#"{"messages":["#, tool_loop, "]}")),
        (
            Messages,
            many(r#"{"messages":[{"role":"user","content":["#, r#"{"type":"text","text":"a"}"#, "]}]}"),
        ),
        (Chat, many(r#"{"messages":["#, turns, "]}")),
        (Responses, many(r#"{"input":["#, items, "]}")),
        (Gemini, many(r#"{"contents":["#, contents, "]}")),
        (Gemini, many(r#"{"contents":[{"parts":["#, r#"{"text":"word"}"#, "]}]}")),
    ] {
        for to in APIS.into_iter().filter(|to| *to != api) {
            let incoming =
                Incoming { api, body: body.as_bytes(), path_streams: false, alt_sse: false, date: DATE };
            let peak = allocation_counter::measure(|| drop(request(incoming, target(to)).unwrap())).bytes_max
                as usize;
            let most = memory_needed(body.as_bytes()).min(5 * body.len());
            assert!(peak < most, "{api:?} to {to:?}: {peak} bytes for {}, over {most}", body.len());
        }
    }
}

#[test]
fn shapes_that_would_multiply_the_work_are_refused() {
    let repeated = many(r#"{"contents":[{"parts":[{"#, r#""text":"a""#, "}]}]}");
    let tools =
        json!({"contents": [], "tools": {"functionDeclarations": vec![json!({"name": "f"}); 10_001]}})
            .to_string();
    for (body, words) in [(repeated, "none given twice"), (tools, "at most 10000 tools")] {
        let incoming =
            Incoming { api: Gemini, body: body.as_bytes(), path_streams: false, alt_sse: false, date: DATE };
        assert!(request(incoming, target(Chat)).unwrap_err().to_string().contains(words));
    }
}
