//! What belongs to one deployment or one account.

use evenkeel::router::{Cache, Router};
use tokio::time::sleep;

use crate::grammar::ALL;
use crate::script::*;
use crate::support::*;

const GEMINI: &str = "/v1beta/models/m:generateContent";

fn pair(first: &[Step], second: &[Step]) -> (Router, Providers) {
    let once = |name| tuned(name, |policy| policy.max_attempts(1));
    scripted(over([once("a"), once("b")]), &[first, second])
}

#[tokio::test(start_paused = true)]
async fn the_next_turn_goes_to_whoever_made_what_it_names() {
    let (responses, messages) = ("/v1/responses", "/v1/messages");
    for (path, made, named) in [
        (
            responses,
            r#""output":[{"encrypted_content":"gA\u003d"}]"#,
            r#""input":[{"encrypted_content":"gA="}]"#,
        ),
        (responses, r#""output":[{"id":"msg_1"}]"#, r#""input":[{"id":"msg_1","type":"item_reference"}]"#),
        (responses, r#""output":[{"id":"msg_1"}]"#, r#""input":[{"id":"msg_1"}]"#),
        (responses, r#""output":[{"id":"rs_1"}]"#, r#""input":[{"id":"rs_1","type":"reasoning"}]"#),
        (responses, r#""output":[{"container_id":"cntr_1"}]"#, r#""tools":[{"container":"cntr_1"}]"#),
        (messages, r#""content":[],"container":{"id":"c_1"}"#, r#""container":"c_1""#),
        (messages, r#""content":[{"signature":"Eq"}]"#, r#""messages":[{"content":[{"signature":"Eq"}]}]"#),
        (
            messages,
            r#""content":[{"content":[{"file_id":"f_1"}]}]"#,
            r#""messages":[{"source":{"file_id":"f_1"}}]"#,
        ),
        (
            "/v1/chat/completions",
            r#""choices":[{"message":{"audio":{"id":"a1"}}}]"#,
            r#""messages":[{"audio":{"id":"a1"}}]"#,
        ),
        (
            GEMINI,
            r#""candidates":[{"thoughtSignature":"a+b/c="}]"#,
            r#""contents":[{"thoughtSignature":"a-b_c"}]"#,
        ),
        (
            "/v1beta/interactions",
            r#""id":"v1_1","status":"completed""#,
            r#""previous_interaction_id":"v1_1""#,
        ),
    ] {
        let (router, providers) = pair(&[server_error(), ok()], &[reply(200, &format!("{{{made}}}"))]);
        ask(&router, post(path, r#"{"model":"m"}"#)).await;
        ask(&router, post(path, format!(r#"{{"model":"m",{named}}}"#))).await;
        assert_eq!(providers.hosts(), "abb", "{named}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_stream_gives_out_is_remembered() {
    let item = r#"data: {"type":"response.output_item.done","item":{"encrypted_content":"gA"}}"#;
    let stream = events([text(ALL[1].token), Piece::Wait(5), text(format!("{item}\n\n")), text(ALL[1].end)]);
    let (router, providers) = pair(&[server_error(), ok()], &[stream, ok()]);
    ask(&router, ALL[1].request()).await;
    ask(&router, post("/v1/responses", r#"{"model":"m","input":[{"encrypted_content":"gA"}]}"#)).await;
    assert_eq!(providers.hosts(), "abb");
}

#[tokio::test(start_paused = true)]
async fn only_the_providers_own_state_stops_a_fallback() {
    let deep = format!(r#""x":{}{}"#, "[".repeat(100), "]".repeat(100));
    let pinned = [
        r#""tools":[{"type":"code_interpreter","container":"cntr_1"}]"#,
        r#""tools":[{"container":{"type":"auto","file_ids":["f"]}}]"#,
        r#""tools":[{"vector_store_ids":["vs_1"]}]"#,
        r#""prompt":{"id":"pmpt_1"}"#,
        r#""container":{"skills":[{"skill_id":"skill_01"}]}"#,
        r#""input":[{"type":"compaction","encrypted_content":"x"}]"#,
        r#""contents":[{"fileData":{"fileUri":"https://provider.example/v1beta/files/abc"}}]"#,
        &format!(r#"{deep},"text":"\\","cachedContent":"cachedContents/1""#),
    ];
    let free = [
        r#""tools":[{"container":{"type":"auto"}}]"#,
        r#""messages":[{"content":[{"type":"tool_use","id":"t","input":{"list":[{"file_id":"abc"}]}}]}]"#,
        r#""contents":[{"functionCall":{"args":{"file_id":"a"}}},{"functionResponse":{"response":{"file_id":"a"}}}]"#,
        r#""contents":[{"fileData":{"fileUri":"https://videos.example/watch?v=1"}}]"#,
        r#""metadata":{"file_id":"7"},"input":"\"file_id\":\"x\"""#,
        r#""tools":[{"parameters":{"default":{"file_id":"x"},"required":["file_id"]}}]"#,
        r#""container":{"skills":[{"skill_id":"pdf"}]}"#,
        r#""input":[{"id":"msg_1","role":"assistant","content":"hi"}]"#,
        r#""messages":[{"content":[{"signature":"of unknown origin"}]}]"#,
    ];
    for (fields, hosts) in pinned.map(|one| (one, "a")).into_iter().chain(free.map(|one| (one, "ab"))) {
        let (router, providers) = pair(&[server_error()], &[ok()]);
        ask(&router, post("/v1/responses", format!(r#"{{"model":"m",{fields}}}"#))).await;
        assert_eq!(providers.hosts(), hosts, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_is_started_once_and_its_id_is_told() {
    let (router, providers) = alone(&[events([text(ALL[1].preamble), Piece::Reset])]);
    let got = ask(&router, post("/v1/responses", r#"{"model":"m","stream":true,"background":true}"#)).await;
    assert!(got.body.contains("resp_9") && got.body.contains("event: error"), "{got:?}");
    assert_eq!(providers.hosts(), "a");

    for (path, fields) in [
        ("/v1/responses", r#","background":true"#),
        ("/v1/videos", ""),
        ("/v1/models/m:predictLongRunning", ""),
    ] {
        let (router, providers) = alone(&[hang(), ok()]);
        ask(&router, post(path, format!(r#"{{"model":"m"{fields}}}"#))).await;
        assert_eq!(providers.hosts(), "a", "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_workspaces_limit_spares_the_others() {
    for deployment in [at("a").forward_key(), at("a").api_key("k")] {
        let (router, providers) = scripted(over([deployment, at("b")]), &[&[no_credit(), ok()], &[ok()]]);
        for workspace in ["one", "two", "one"] {
            ask(&router, with_header(chat(), "anthropic-workspace-id", workspace)).await;
        }
        assert_eq!(providers.hosts(), "abab");
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_who_shares_a_denied_call_gets_a_stale_answer() {
    let builder = over([at("a").forward_key(), at("b")]).cache(Cache::new(secs(1)).stale_if_error(secs(900)));
    let (router, _) = scripted(builder, &[&[ok(), reply(401, "{}").after(10)], &[server_error()]]);
    ask(&router, chat()).await;
    sleep(secs(2)).await;
    for got in ask_together(&router, [chat(), chat()]).await {
        assert!(got.status >= 400, "{got:?}");
    }
}
