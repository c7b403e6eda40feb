//! A limit holds whatever a request brings in unseen, and whatever a provider leaves unsaid.

use std::sync::Arc;

use evenkeel::router::Router;
use evenkeel::{Event, Period, Price, SpendLimit};
use parking_lot::Mutex;

use crate::script::*;
use crate::support::*;

/// A token costs a thousandth of a dollar.
fn limited(tokens: u64, price: (f64, f64), steps: &[Step]) -> (Router, Providers, SpendLimit) {
    let limit = SpendLimit::new(tokens as f64 / 1000.0, Period::Day).unwrap();
    let price = Price::new(price.0 * 1000.0, price.1 * 1000.0);
    let (router, providers) =
        scripted(over([tuned("a", |policy| policy.price(price).spend_limit(&limit))]), &[steps]);
    (router, providers, limit)
}

const INPUT: (f64, f64) = (1.0, 0.0);
const OUTPUT: (f64, f64) = (0.0, 1.0);
const WINDOW: u64 = 1_049_000;

#[tokio::test(start_paused = true)]
async fn a_call_is_sent_only_if_all_that_it_may_read_is_paid_for() {
    let (chat, responses, messages) = ("/v1/chat/completions", "/v1/responses", "/v1/messages");
    let gemini = "/v1beta/models/m:generateContent";
    let dense = format!(r#""input":"{}""#, "9 ".repeat(5000));
    let sealed =
        format!(r#""input":[{{"type":"reasoning","id":"rs_1","encrypted_content":"{}"}}]"#, "x".repeat(500));
    let blob = "iVBORw0K".repeat(12_500);
    let pasted = format!(r#""input":"What is wrong with <img src='data:image/png;base64,{blob}'>?""#);
    let part = |part: String| format!(r#""messages":[{{"content":[{{{part}}}]}}]"#);
    let argument = part(format!(r#""type":"tool_use","input":{{"data":"{blob}"}}"#));
    let text_document = part(format!(r#""source":{{"type":"text","data":"{blob}"}}"#));
    let image = part(format!(r#""image_url":{{"url":"data:image/png;base64,{blob}"}}"#));
    let source = part(format!(r#""source":{{"type":"base64","media_type":"image/png","data":"{blob}"}}"#));
    for (path, fields, tokens) in [
        (responses, &*dense, 10_000),
        (responses, &*pasted, 100_000),
        (messages, &*argument, 100_000),
        (messages, &*text_document, 100_000),
        (chat, &*image, 16_000),
        (messages, &*source, 16_000),
        (responses, r#""previous_response_id":"resp_unknown""#, WINDOW),
        (responses, r#""conversation":"conv_1""#, WINDOW),
        (responses, r#""input":[{"type":"reasoning","id":"rs_unknown"}]"#, WINDOW),
        (responses, r#""input":[{"type":"reasoning","id":"rs_unknown"},{"encrypted_content":"x"}]"#, WINDOW),
        (responses, &*sealed, 500),
        (responses, r#""input":[{"role":"user","content":[{"file_url":"https://h/a.pdf"}]}]"#, WINDOW),
        (responses, r#""tools":[{"type":"mcp"}],"max_tool_calls":3"#, 300_000),
        (chat, r#""messages":[{"content":[{"image_url":{"url":"https://h/a.png"}}]}]"#, 12_000),
        (chat, r#""messages":[{"content":[{"file":{"file_data":"JVBERi0"}}]}]"#, WINDOW),
        (chat, r#""tools":[{"type":"function","function":{"name":"web_search"}}]"#, 1000),
        (
            messages,
            r#""messages":[{"content":[{"type":"document","source":{"url":"https://h/a"}}]}]"#,
            WINDOW,
        ),
        (messages, r#""messages":[{"content":[{"type":"image","source":{"url":"https://h/a"}}]}]"#, 12_000),
        (messages, r#""tools":[{"type":"web_fetch_20250910","max_uses":2}]"#, 200_000),
        (gemini, r#""cachedContent":"cachedContents/c""#, WINDOW),
        (gemini, r#""contents":[{"parts":[{"fileData":{"fileUri":"https://youtu.be/a"}}]}]"#, WINDOW),
        (gemini, r#""tools":[{"urlContext":{}}]"#, 1_000_000),
    ] {
        for (limit, calls) in [(tokens, 0), (tokens + 1200, 1)] {
            let (router, providers, _) = limited(limit, INPUT, &[ok()]);
            ask(&router, post(path, format!(r#"{{"model":"m",{fields}}}"#))).await;
            assert_eq!(providers.calls().len(), calls, "{fields:.200} under {limit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn going_on_from_a_stored_thing_reserves_only_what_it_holds() {
    let response = r#"{"id":"resp_1","output":[{"type":"reasoning","id":"rs_1"}],"usage":{"input_tokens":0,"output_tokens":5000}}"#;
    let streamed =
        events([text(format!("data: {{\"type\":\"response.completed\",\"response\":{response}}}\n\n"))]);
    let cache = r#"{"name":"cachedContents/c","usageMetadata":{"totalTokenCount":5000}}"#;
    let (responses, gemini) = ("/v1/responses", "/v1beta/models/m:generateContent");
    for (made_at, made, path, fields) in [
        (responses, reply(200, response), responses, r#""previous_response_id":"resp_1""#),
        (responses, streamed, responses, r#""input":[{"type":"reasoning","id":"rs_1"}]"#),
        ("/v1beta/cachedContents", reply(200, cache), gemini, r#""cachedContent":"cachedContents/c""#),
    ] {
        for (limit, calls) in [(5000, 1), (5200, 2)] {
            let (router, providers, _) = limited(limit, INPUT, &[made.clone(), ok()]);
            ask(&router, post(made_at, r#"{"model":"m"}"#)).await;
            ask(&router, post(path, format!(r#"{{"model":"m",{fields}}}"#))).await;
            assert_eq!(providers.calls().len(), calls, "{fields} under {limit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_tools_get_the_cap_that_the_money_allows() {
    let body = r#"{"model":"m","tools":[{"type":"web_search"}]"#;
    for (limit, added) in
        [(2_000_000, ""), (700_000, r#","max_tool_calls":3"#), (110_000, r#","max_tool_calls":1"#)]
    {
        let (router, providers, _) = limited(limit, INPUT, &[ok()]);
        ask(&router, post("/v1/responses", format!("{body}}}"))).await;
        assert_eq!(providers.calls()[0].text(), format!("{body}{added}}}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_no_usage_counts_as_the_most_that_it_can_have_cost() {
    let token = || text("data: {\"choices\":[{\"delta\":{\"content\":\"12345678\"}}]}\n\n");
    let (whole, document) = (events([token(), text("data: [DONE]\n\n")]), r#"{"choices":[{}]}"#);
    let cut = events([token(), Piece::Wait(2000), Piece::Reset]);
    for (model, step, streams, tokens) in [
        ("gpt-5", whole.clone(), true, 9000),
        ("an-alias", reply(200, document), false, 9000),
        // What it has sent, at a token for each byte.
        ("gpt-4o", whole, true, 8),
        // What it can write in the time, and until it notices that nobody listens.
        ("gpt-4o", cut.clone(), true, 1000),
        ("gpt-5", cut, true, 3500),
    ] {
        let (router, _, limit) = limited(100_000, OUTPUT, &[step]);
        let body = format!(r#"{{"model":"{model}","stream":{streams},"max_tokens":9000}}"#);
        ask(&router, post("/v1/chat/completions", body)).await;
        assert_eq!(limit.spent_and_reserved().0, f64::from(tokens) / 1000.0, "{model}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_batch_is_counted_once_at_half_price() {
    let usage = r#""model":"m","usage":{"input_tokens":1000,"output_tokens":1000}"#;
    let lines = |line: String| {
        let (start, end) = line.split_at(20);
        reply(200, "").header("content-type", "application/x-jsonl").body([start, end, "\n", &line].map(text))
    };
    let status = |fields: &str| reply(200, &format!(r#"{{"id":"b1",{fields}}}"#));
    let geminis = r#"{"response":{"modelVersion":"m","usageMetadata":{"promptTokenCount":2000}}}"#;
    for (start, first, (path, last), dollars) in [
        (
            "/v1/batches",
            status(&format!(r#""status":"in_progress",{usage}"#)),
            ("/v1/batches/b1", status(&format!(r#""status":"completed",{usage}"#))),
            1.0,
        ),
        (
            "/v1/batches",
            status(r#""status":"completed","output_file_id":"file-1""#),
            ("/v1/files/file-1/content", lines(format!(r#"{{"response":{{"body":{{{usage}}}}}}}"#))),
            2.0,
        ),
        (
            "/v1/messages/batches",
            status(r#""processing_status":"ended""#),
            ("/v1/messages/batches/b1/results", lines(format!(r#"{{"result":{{"message":{{{usage}}}}}}}"#))),
            2.0,
        ),
        (
            "/v1beta/models/m:batchGenerateContent",
            status(r#""done":false"#),
            ("/v1beta/batches/b1", status(&format!(r#""response":{{"inlinedResponses":[{geminis}]}}"#))),
            1.0,
        ),
    ] {
        let spent = Arc::new(Mutex::new(0.0));
        let heard = spent.clone();
        let builder =
            over([tuned("a", |policy| policy.price(Price::new(1000.0, 1000.0)))]).on_event(move |event| {
                if let Event::Attempt { cost: Some(cost), .. } = event {
                    *heard.lock() += cost;
                }
            });
        let (router, _) = scripted(builder, &[&[status(r#""a":1"#), first, last]]);
        for request in [post(start, "{}"), get("/v1/batches/b1"), get(path), get(path)] {
            assert_eq!(ask(&router, request).await.status, 200);
        }
        assert_eq!(*spent.lock(), dollars, "{path}");
    }
}
