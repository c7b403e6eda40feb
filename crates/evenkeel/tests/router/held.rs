//! Each caller chooses whether its stream is held, and a held stream shows life.

use bytes::Bytes;
use evenkeel::router::{Commit, NamedClient, Overrides, Route, Router};
use http::Request;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::grammar::{ALL, CHAT, Grammar, ends_in_error};
use crate::script::*;
use crate::support::*;

const RESPONSES: &Grammar = &ALL[1];
const MESSAGES: &Grammar = &ALL[2];

fn held(request: Request<Bytes>) -> Request<Bytes> {
    with_header(request, "x-evenkeel-commit", "end")
}

/// A token each second, and then `ending`.
fn writes(grammar: &Grammar, seconds: usize, ending: impl IntoIterator<Item = Piece>) -> Step {
    let tokens = std::iter::repeat_n([text(grammar.token.replace("Hi", "lost")), Piece::Wait(1000)], seconds);
    events([text(grammar.preamble)].into_iter().chain(tokens.flatten()).chain(ending))
}

fn json_events(body: &str) -> Vec<Value> {
    body.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

async fn body_for(router: &Router, client: &str, request: Request<Bytes>) -> String {
    let body = router.call_as(client, request).await.into_body().collect().await;
    body.map(|body| String::from_utf8_lossy(&body.to_bytes()).into()).unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn the_nearest_commit_wins() {
    let (end, live) = (Some(Commit::End), Some(Commit::FirstToken));
    for (header, client, route, deployment, is_rescued) in [
        (None, None, None, Commit::FirstToken, false),
        (None, None, end, Commit::FirstToken, true),
        (None, None, live, Commit::End, false),
        (None, end, live, Commit::FirstToken, true),
        (Some("first_token"), end, end, Commit::End, false),
        (Some("end"), live, live, Commit::FirstToken, true),
    ] {
        let set = |commit: Option<Commit>| commit.into_iter().fold(Overrides::default(), Overrides::commit);
        let builder = over([at("a").commit(deployment)])
            .route(Route::new("*", ["a"]).overrides(set(route)))
            .client(NamedClient::new("agent").overrides(set(client)));
        let (router, _) =
            scripted(builder, &[&[writes(&CHAT, 1, [Piece::Reset]), events([text(CHAT.whole())])]]);
        let request = header
            .into_iter()
            .fold(CHAT.request(), |request, value| with_header(request, "x-evenkeel-commit", value));
        assert_eq!(
            body_for(&router, "agent", request).await == CHAT.whole(),
            is_rescued,
            "{header:?} {client:?} {route:?}"
        );
    }
    let got = ask(&alone(&[ok()]).0, with_header(chat(), "x-evenkeel-commit", "later")).await;
    assert!(got.status == 400 && got.body.contains("x-evenkeel-commit"), "{got:?}");
}

#[tokio::test(start_paused = true)]
async fn timeouts_merge_key_by_key_and_a_short_one_is_not_held_against_the_deployment() {
    let interactive = tuned("a", |policy| policy.preset(evenkeel::Preset::Interactive));
    let builder = over([interactive])
        .route(Route::new("*", ["a"]).overrides(Overrides::default().attempt_timeout(secs(100))))
        .client(NamedClient::new("hasty").overrides(Overrides::default().idle_timeout(secs(1) / 2)));
    let (router, providers) = scripted(builder, &[&[writes(&CHAT, 2, [text(CHAT.end)]).after(60_000)]]);
    for _ in 0..10 {
        assert_eq!(body_for(&router, "hasty", CHAT.request()).await, "");
    }
    assert!(ask(&router, CHAT.request()).await.body.ends_with(CHAT.end));
    assert!(router.status()[0].scopes[0].troubles.is_empty() && providers.open() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_held_response_opens_once_under_one_id_unless_it_is_stored() {
    let second =
        RESPONSES.whole().replace("resp_9", "resp_2").replace(r#"{"usage""#, r#"{"id":"resp_2","usage""#);
    let second = second.replace(r#"{"type""#, r#"{"sequence_number":0,"type""#);
    for (store, signs, id) in [("false", 2, "resp_9"), ("true", 0, "resp_2"), ("null", 0, "resp_2")] {
        let (router, _) = alone(&[writes(RESPONSES, 40, [Piece::Reset]), events([text(&second)])]);
        let request = post(RESPONSES.path, format!(r#"{{"model":"m","stream":true,"store":{store}}}"#));
        let got = json_events(&ask(&router, held(request)).await.body);
        let types: Vec<_> = got.iter().map(|event| event["type"].as_str().unwrap()).collect();
        let rest = ["response.output_text.delta", "response.completed"];
        assert_eq!(types, [&["response.created"][..], &vec!["response.in_progress"; signs], &rest].concat());
        assert!(got.iter().filter_map(|event| event.get("response")).all(|response| response["id"] == id));
        assert!(
            signs == 0 || got.iter().enumerate().all(|(number, event)| event["sequence_number"] == number)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_message_shows_life_only_while_its_provider_writes() {
    let second = events([text(MESSAGES.whole().replace("1000", "77"))]);
    let (router, _) = alone(&[writes(MESSAGES, 20, [Piece::Wait(50_000), Piece::Reset]), second]);
    let body = ask(&router, held(MESSAGES.request())).await.body;
    let got = json_events(&body);
    let types: Vec<_> = got.iter().map(|event| event["type"].as_str().unwrap()).collect();
    let deltas = ["message_delta"; 3];
    assert_eq!(
        types,
        [&["message_start"][..], &deltas, &["content_block_delta", "message_delta", "message_stop"]].concat()
    );
    assert_eq!(got[3]["usage"]["input_tokens"], 77);
    assert!(body.matches(": keep-alive").count() == 2 && !body.contains("lost"), "{body}");
}

#[tokio::test(start_paused = true)]
async fn four_silent_minutes_are_raced_whatever_was_learned_and_a_flowing_stream_never_is() {
    let thinker = || held(post(CHAT.path, r#"{"model":"m","stream":true,"reasoning_effort":"high"}"#));
    let slow = events([text(CHAT.token), Piece::Wait(200_000), text(CHAT.whole())]).after(200_000);
    let pings = || Piece::Forever(CHAT.ping.into(), 1000);
    for (then, seconds, calls) in [
        (writes(&CHAT, 0, [pings()]), 240, 2),
        (writes(&CHAT, 1, [pings()]), 240, 2),
        (writes(&CHAT, 900, [text(CHAT.end)]), 900, 1),
    ] {
        let (router, providers) =
            alone(&[vec![slow.clone(); 6], vec![then, events([text(CHAT.whole())])]].concat());
        for _ in 0..6 {
            ask(&router, thinker()).await;
        }
        let got = ask(&router, thinker()).await;
        assert!(got.body.ends_with(CHAT.end), "{got:?}");
        assert_eq!((got.took.as_secs(), providers.calls().len() - 6), (seconds, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_stream_takes_memory_and_past_its_limit_fails_once_and_clearly() {
    let token = |bytes| Bytes::from(CHAT.token.replace("Hi", &"x".repeat(bytes)));
    let (router, _) = alone(&[events([Piece::Text(token(100_000)), Piece::Wait(2000), text(CHAT.end)])]);
    let used = async { (tokio::time::sleep(secs(1)).await, router.memory().used()).1 };
    assert!(tokio::join!(ask(&router, held(CHAT.request())), used).1 > 100_000);

    let endless = [text(CHAT.token), Piece::Forever(format!(":{}\n\n", "x".repeat(1 << 20)).into(), 400)];
    let (router, providers) = alone(&[events(endless)]);
    let got = ask(&router, held(CHAT.request())).await;
    assert!(
        ends_in_error(&got.body) && got.body.contains("held back is over the limit of 64 MiB"),
        "{got:?}"
    );
    assert_eq!((providers.calls().len(), router.memory().used()), (1, 0));
}
