//! What a client stores at a provider is its own.

use bytes::Bytes;
use evenkeel::router::{Deployment, Router};
use evenkeel_router::CallOptions;
use http::Request;
use serde_json::{Value, json};

use crate::grammar::ALL;
use crate::script::*;
use crate::support::*;

const OPERATOR: u64 = 0;
const ALICE: u64 = 1;
const BOB: u64 = 2;
const RESPONSE: &str = r#"{"id":"resp_1","output":[{"id":"rs_1","container_id":"cntr_1"}]}"#;

fn open_account() -> Deployment {
    at("a").api_key("k").allow_path("/")
}

async fn send(router: &Router, client: u64, mut request: Request<Bytes>) -> Got {
    CallOptions::of(request.extensions_mut()).client = client;
    ask(router, request).await
}

fn respond(fields: &str) -> Request<Bytes> {
    post("/v1/responses", format!(r#"{{"model":"m"{fields}}}"#))
}

fn upload(name: &str, content: &str) -> String {
    format!("--x\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{content}\r\n--x--\r\n")
}

#[tokio::test(start_paused = true)]
async fn only_its_maker_and_the_operator_can_name_a_thing() {
    let response = ("/v1/responses", RESPONSE);
    let file = ("/v1/files", r#"{"id":"file-1"}"#);
    let gemini_file = ("/upload/v1beta/files", r#"{"file":{"name":"files/abc"}}"#);
    let cache = ("/v1beta/cachedContents", r#"{"name":"cachedContents/c"}"#);
    let code = r#"{"content":[{"content":[{"type":"code_execution_output","file_id":"file_2"}]}]}"#;
    let generate = |body: &str| post("/v1beta/models/m:generateContent", body);
    let lines = "{\"body\":{}}\n{\"custom_id\":\"a\",\"body\":{\"input\":[{\"id\":\"rs_1\"}]}}";
    for ((path, made), request) in [
        (response, respond(r#","previous_response_id":"resp_1""#)),
        (response, respond(r#","previous_response_\u0069d":"resp\u005f1""#)),
        (response, respond(r#","input":[{"type":"reasoning","id":"rs_1"}]"#)),
        (response, respond(r#","tools":[{"container":"cntr_1"}]"#)),
        (response, get("/v1/responses/resp%5F1/input_items")),
        (response, post("/v1/files", upload("file", lines))),
        (("/v1/conversations", r#"{"id":"conv_1"}"#), respond(r#","conversation":{"id":"conv_1"}"#)),
        (file, get("/v1/files/file-1/content")),
        (file, get("/v1/anything?file_ids%5B%5D=file-1")),
        (file, post("/v1/batches", r#"{"input_file_id":"file-1"}"#)),
        (file, post("/v1/anything", r#"{"source_id":"file-1"}"#)),
        (file, post("/v1/containers/c/files", upload("file_id", "file-1"))),
        (
            file,
            post("/v1/messages/batches", r#"{"requests":[{"params":{"messages":[{"file_id":"file-1"}]}}]}"#),
        ),
        (("/v1/messages", code), get("/v1/files/file_2")),
        (
            gemini_file,
            generate(r#"{"contents":[{"fileUri":"https://h/v1beta/files/abc:download?alt=media"}]}"#),
        ),
        (gemini_file, get("/download/v1beta/files/abc:download")),
        (
            cache,
            post(
                "/v1beta/models/m:countTokens",
                r#"{"generateContentRequest":{"cachedContent":"cachedContents/c"}}"#,
            ),
        ),
    ] {
        let (router, providers) = scripted(over([open_account()]), &[&[reply(200, made), reply(400, "{}")]]);
        assert_eq!(send(&router, ALICE, post(path, r#"{"model":"m"}"#)).await.status, 200);
        for (client, status) in [(BOB, 404), (ALICE, 400), (OPERATOR, 400)] {
            assert_eq!(send(&router, client, request.clone()).await.status, status, "{request:?}");
        }
        assert_eq!(providers.hosts(), "aaa");
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_response_is_owned() {
    let stream = events([text(ALL[1].preamble), text(ALL[1].token), text(ALL[1].end)]);
    let (router, _) = scripted(over([open_account()]), &[&[stream]]);
    send(&router, ALICE, ALL[1].request()).await;
    assert_eq!(send(&router, BOB, get("/v1/responses/resp_9")).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn to_use_cite_or_be_named_after_a_thing_is_not_to_own_it() {
    for (request, reply_body) in [
        (respond(r#","conversation":"x1""#), r#"{"id":"r","output":[],"conversation":{"id":"x1"}}"#),
        (respond(r#","tools":[{"container":"x1"}]"#), r#"{"id":"r","output":[{"container_id":"x1"}]}"#),
        (respond(""), r#"{"id":"r","output":[{"results":[{"file_id":"x1"}]}]}"#),
        (post("/v1/vector_stores/x1", "{}"), r#"{"id":"x1"}"#),
        (post("/v1/vector_stores", "{}"), r#"{"name":"files/x1","id":"vs_1"}"#),
        (post("/upload/v1beta/files", "{}"), r#"{"file":{"name":"files/files"}}"#),
        (get("/v1/batches/x1"), r#"{"id":"x1"}"#),
    ] {
        let (router, _) = scripted(over([open_account()]), &[&[reply(200, reply_body)]]);
        assert_eq!(send(&router, BOB, request).await.status, 200);
        assert_eq!(send(&router, ALICE, get("/v1/files/x1")).await.status, 200, "{reply_body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_jobs_results_belong_to_its_maker() {
    let done = r#"{"id":"batch_1","output_file_id":"file-9"}"#;
    let files = r#"{"data":[{"id":"file-9","filename":"batch_1_output.jsonl"}]}"#;
    let steps = [r#"{"id":"batch_1"}"#, files, done].map(|body| reply(200, body));
    let (router, _) = scripted(over([open_account()]), &[&steps]);
    send(&router, ALICE, post("/v1/batches", "{}")).await;
    assert_eq!(send(&router, BOB, get("/v1/files")).await.body, r#"{"data":[]}"#);
    send(&router, ALICE, get("/v1/batches/batch_1")).await;
    assert_eq!(send(&router, BOB, get("/v1/files/file-9/content")).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn a_list_leaves_out_other_clients_things_and_ends_no_sooner_for_it() {
    let page = |ids: &[&str], has_more: bool| {
        let data: Vec<_> = ids.iter().map(|id| json!({ "id": id })).collect();
        json!({ "data": data, "first_id": ids.first(), "last_id": ids.last(), "has_more": has_more })
    };
    for (pages, cursor, seen) in [
        ([page(&["a1"], true), page(&["a1", "old1"], false)], "after=a1", page(&["old1"], false)),
        (
            [
                json!({ "files": [{ "name": "files/a1" }], "nextPageToken": "t/2" }),
                json!({ "files": [{ "name": "files/old1" }, { "name": "files/a1" }] }),
            ],
            "pageToken=t%2F2",
            json!({ "files": [{ "name": "files/old1" }] }),
        ),
    ] {
        let steps = [&json!({ "id": "a1" }), &pages[0], &pages[1]].map(|body| reply(200, &body.to_string()));
        let (router, providers) = scripted(over([open_account()]), &[&steps]);
        send(&router, ALICE, post("/v1/files", "{}")).await;
        let list = async |client| {
            send(&router, client, get("/v1/files?limit=2")).await.body.parse::<Value>().unwrap()
        };
        assert_eq!([list(BOB).await, list(ALICE).await], [seen, pages[1].clone()]);
        assert_eq!(providers.calls()[2].request.uri().query().unwrap(), format!("limit=2&{cursor}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_maker_needs_no_allowed_path_to_fetch_or_cancel_its_response() {
    for client in [ALICE, OPERATOR] {
        let (router, _) = scripted(over([at("a").api_key("k")]), &[&[reply(200, RESPONSE)]]);
        send(&router, client, respond("")).await;
        for (request, status) in [
            (get("/v1/responses/resp_1"), 200),
            (post("/v1/responses/resp_1/cancel", ""), 200),
            (get("/v1/responses/resp_2"), 403),
            (get("/v1/files/resp_1"), 403),
        ] {
            assert_eq!(send(&router, client, request.clone()).await.status, status, "{request:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fine_tuned_model_belongs_to_the_maker_of_its_job() {
    let model = "ft:gpt-4o:acme::9a";
    let done = format!(r#"{{"id":"ftjob-1","fine_tuned_model":"{model}"}}"#);
    let list = format!(r#"{{"data":[{{"id":"gpt-4o"}},{{"id":"{model}"}}]}}"#);
    let steps = [reply(200, r#"{"id":"ftjob-1"}"#), reply(200, &done), reply(200, &list), ok()];
    let (router, _) = scripted(over([open_account()]), &[&steps]);
    send(&router, ALICE, post("/v1/fine_tuning/jobs", "{}")).await;
    send(&router, ALICE, get("/v1/fine_tuning/jobs/ftjob-1")).await;
    assert_eq!(send(&router, BOB, get("/v1/models")).await.body, r#"{"data":[{"id":"gpt-4o"}]}"#);
    for request in [
        post("/v1/chat/completions", format!(r#"{{"model":"{model}"}}"#)),
        post("/v1/chat/completions", format!(r#"{{"model":"{model}:ckpt-step-40"}}"#)),
        post("/v1/fine_tuning/jobs", format!(r#"{{"model":"{model}"}}"#)),
        post("/v1/files", upload("file", &format!(r#"{{"body":{{"model":"{model}"}}}}"#))),
        Request::delete(format!("/v1/models/{}", model.replace(':', "%3A"))).body(Bytes::new()).unwrap(),
    ] {
        for (client, status) in [(BOB, 404), (ALICE, 200)] {
            assert_eq!(send(&router, client, request.clone()).await.status, status, "{request:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_run_makes_is_owned_whether_it_streams_or_not() {
    let run = r#"{"id":"run_1","thread_id":"thread_1"}"#;
    let image = r#""content":[{"image_file":{"file_id":"file-1"}}]"#;
    let stream = format!(
        "event: thread.run.created\ndata: {run}\n\n\
         event: thread.message.delta\ndata: {{\"id\":\"msg_1\",\"object\":\"thread.message.delta\",\"delta\":{{{image}}}}}\n\n\
         event: done\ndata: [DONE]\n\n"
    );
    let messages =
        format!(r#"{{"data":[{{"id":"msg_1","run_id":"run_1","thread_id":"thread_1",{image}}}]}}"#);
    for (first, body, then) in [(events([text(&stream)]), &*stream, "{}"), (reply(200, run), run, &messages)]
    {
        let (router, _) = scripted(over([open_account()]), &[&[first, reply(200, then)]]);
        let asked = format!(r#"{{"stream":{}}}"#, body != run);
        assert_eq!(send(&router, ALICE, post("/v1/threads/runs", asked)).await.body, body);
        send(&router, ALICE, get("/v1/threads/thread_1/messages")).await;
        for path in ["/v1/threads/thread_1", "/v1/files/file-1/content"] {
            assert_eq!(send(&router, BOB, get(path)).await.status, 404, "{path} after {body}");
        }
    }
}
