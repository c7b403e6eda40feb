use std::time::Duration;

use evenkeel::SharedQuota;
use evenkeel::router::{Api, Route, Router};
use tokio::time::sleep;

use crate::grammar::{ALL, CHAT};
use crate::script::*;
use crate::support::*;

fn pair(first: &[Step], second: &[Step]) -> (Router, Providers) {
    scripted(over([at("a"), at("b")]), &[first, second])
}

#[tokio::test(start_paused = true)]
async fn the_kind_decides_what_is_retried_and_what_moves_on() {
    let says = |status, message: &str| reply(status, &format!(r#"{{"error":{{"message":"{message}"}}}}"#));
    for (failure, hosts) in [
        (server_error(), "aab"),
        (hang(), "ab"),
        (rate_limited(2000), "aab"),
        (rate_limited(4000), "ab"),
        (no_credit(), "ab"),
        (says(401, "Bad key"), "ab"),
        (says(404, "The model does not exist"), "ab"),
        (says(400, "This model's maximum context length is 8192 tokens"), "ab"),
        (says(400, "temperature must be a number"), "a"),
    ] {
        let (router, providers) = pair(&[failure], &[ok()]);
        ask(&router, chat()).await;
        assert_eq!(providers.hosts(), hosts);
    }
}

#[tokio::test(start_paused = true)]
async fn fallback_and_retry_add_and_never_multiply() {
    let (router, providers) =
        scripted(over([fixed("a"), fixed("b")]), &[&[server_error()], &[server_error()]]);
    let got = ask(&router, chat()).await;
    assert_eq!((got.header("x-evenkeel-attempts"), got.header("x-evenkeel-deployment")), ("6", "a"));
    assert_eq!(providers.hosts(), "aabbab");
}

#[tokio::test(start_paused = true)]
async fn a_parked_deployment_is_probed_later_and_comes_back() {
    let (router, providers) = pair(&[no_credit(), no_credit(), ok()], &[ok()]);
    for pause in [0, 10, 25, 10, 60, 0] {
        sleep(secs(pause)).await;
        assert_eq!(ask(&router, chat()).await.status, 200);
    }
    assert_eq!(providers.hosts(), ["ab", "b", "ab", "b", "a", "a"].concat());
}

#[tokio::test(start_paused = true)]
async fn deployments_on_one_account_share_its_trouble() {
    for failure in [no_credit(), rate_limited(4500)] {
        let account = SharedQuota::new("one");
        let on_it = |name| tuned(name, |policy| policy.quota(&account));
        let (router, providers) =
            scripted(over([on_it("a"), on_it("b"), at("c")]), &[&[failure], &[ok()], &[ok()]]);
        ask(&router, chat()).await;
        assert_eq!(providers.hosts(), "ac");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_is_chosen_by_model_and_only_the_name_is_rewritten() {
    let builder = over([at("a"), at("b").model("sm\"all")])
        .route(Route::new("large", ["a"]))
        .route(Route::new("cheap", ["b"]));
    let (router, providers) = scripted(builder, &[&[ok()], &[ok()]]);
    let body = |model: &str| format!(r#"{{ "x":{{"model":"cheap"}}, "model" : "{model}","n":1.0 }}"#);
    ask(&router, post("/v1/chat/completions", body("cheap"))).await;
    assert_eq!((providers.hosts().as_str(), providers.calls()[0].text()), ("b", &*body("sm\\\"all")));

    let got = ask(&router, chat()).await;
    assert_eq!((got.status, got.kind(), got.header("x-evenkeel-attempts")), (404, "model_not_found", "0"));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_is_never_silently_wrong() {
    let deployments = || {
        [at("a").model("one"), at("b").model("two").apis([Api::Chat, Api::Embeddings]), at("c").model("one")]
    };
    for (path, fields, hosts) in [
        ("/v1/chat/completions", "", "ab"),
        ("/v1/messages", "", "ac"),
        ("/v1/embeddings", "", "ac"),
        ("/v1/responses", r#","previous_response_id":"resp_0""#, "a"),
        ("/v1/chat/completions", r#","messages":[{"file":{"file_id":"file-1"}}]"#, "a"),
    ] {
        let (router, providers) = scripted(over(deployments()), &[&[no_credit()], &[ok()], &[ok()]]);
        ask(&router, post(path, format!(r#"{{"model":"m"{fields}}}"#))).await;
        assert_eq!(providers.hosts(), hosts, "{path} {fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn stored_state_is_continued_where_it_was_made() {
    for (answer, id) in [(ok(), "resp_1"), (events([text(ALL[1].whole())]), "resp_9")] {
        let (router, providers) = pair(&[hang(), ok()], &[answer, ok()]);
        ask(&router, ALL[1].request()).await;
        ask(&router, post("/v1/responses", format!(r#"{{"model":"m","previous_response_id":"{id}"}}"#)))
            .await;
        ask(&router, http::Request::get(format!("/v1/responses/{id}")).body("".into()).unwrap()).await;
        assert_eq!(providers.hosts(), "abbb");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_answers_beside_a_slow_call_which_is_then_cancelled() {
    let hedged = |names: &[&'static str]| {
        over(names.iter().map(|name| at(name)))
            .route(Route::new("*", names.iter().copied()).hedge_after(secs(2)))
    };
    let (router, providers) =
        scripted(hedged(&["a", "b"]), &[&[hang()], &[events([Piece::Wait(100), text(CHAT.whole())])]]);
    let got = ask(&router, CHAT.request()).await;
    assert_eq!(
        (got.took, got.header("x-evenkeel-deployment"), providers.open()),
        (Duration::from_millis(2100), "b", 0)
    );

    let (router, providers) = scripted(hedged(&["a"]), &[&[ok().after(3000), server_error()]]);
    assert_eq!((ask(&router, chat()).await.status, providers.times()), (200, vec![0, 2000]));

    let (router, providers) = scripted(hedged(&["a"]), &[&[ok().after(3000)]]);
    ask(&router, chat_with(r#","tools":[{"type":"mcp"}]"#)).await;
    ask_together(&router, (0..99).map(|_| chat())).await;
    assert_eq!(providers.calls().len(), 100 + 50 + 10);
}

#[tokio::test(start_paused = true)]
async fn a_queue_spills_over_only_while_there_is_somewhere_to_go() {
    let narrow = || tuned("a", |policy| policy.concurrency(1, 10));
    let (router, providers) = scripted(over([narrow(), at("b")]), &[&[ok().after(5000)], &[ok()]]);
    ask_together(&router, [chat(), chat()]).await;
    assert_eq!((providers.hosts().as_str(), providers.times()), ("ab", vec![0, 3000]));

    router.hold("b", true);
    assert_eq!(ask_together(&router, [chat(), chat()]).await[1].took, secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_successor_keeps_the_state_of_unchanged_deployments() {
    let (old, providers) = pair(&[no_credit()], &[ok()]);
    ask(&old, chat()).await;
    for first in [tuned("a", |policy| policy.max_attempts(1)), at("a").api_key("a new key")] {
        ask(&over([first, at("b")]).replacing(&old).build(providers.clone()).unwrap(), chat()).await;
    }
    assert_eq!(providers.hosts(), ["ab", "b", "ab"].concat());
}

#[tokio::test(start_paused = true)]
async fn a_connect_that_hangs_is_not_tried_again_while_there_is_a_fallback() {
    for (failure, hosts) in [(unreachable().after(9000), "ab"), (unreachable(), "aab")] {
        let (router, providers) = pair(&[failure], &[ok()]);
        ask(&router, chat()).await;
        assert_eq!(providers.hosts(), hosts);
    }
}
