use std::time::Duration;

use evenkeel::router::Commit;
use http_body_util::BodyExt;
use tokio::time::sleep;

use crate::grammar::{ALL, CHAT, Grammar, ends_in_error};
use crate::script::*;
use crate::support::*;

/// Every way for a stream to go wrong.
fn cuts(grammar: &Grammar) -> [Vec<Piece>; 6] {
    [
        vec![text(grammar.failure)],
        vec![Piece::Reset],
        vec![],
        vec![text(&grammar.token[..grammar.token.len() - 9])],
        vec![text("data: {garbled\n\n")],
        vec![Piece::Forever(grammar.ping.into(), 1000)],
    ]
}

fn cut_after(start: &[&str], cut: Vec<Piece>) -> Step {
    events([text(start.concat()), Piece::Wait(100)].into_iter().chain(cut))
}

#[tokio::test(start_paused = true)]
async fn bytes_pass_unchanged_however_they_are_split() {
    for grammar in &ALL {
        let whole = [grammar.preamble, grammar.ping, grammar.token, grammar.ping, grammar.end].concat();
        for size in [1, 7, 1000] {
            let pieces = whole
                .as_bytes()
                .chunks(size)
                .flat_map(|chunk| [Piece::Text(chunk.to_vec().into()), Piece::Wait(1)]);
            assert_eq!(ask(&alone(&[events(pieces)]).0, grammar.request()).await.body, whole);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_before_the_first_token_is_retried_unseen() {
    for grammar in &ALL {
        for cut in cuts(grammar) {
            let (router, _) =
                fixed_alone(&[cut_after(&[grammar.preamble], cut), events([text(grammar.whole())])]);
            let got = ask(&router, grammar.request()).await;
            assert_eq!((got.header("x-evenkeel-attempts"), &got.body), ("2", &grammar.whole()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_after_it_is_an_error_event_and_is_not_retried() {
    for grammar in &ALL {
        for cut in cuts(grammar) {
            let (router, providers) = fixed_alone(&[cut_after(&[grammar.preamble, grammar.token], cut)]);
            let got = ask(&router, grammar.request()).await;
            assert!(got.body.starts_with(&[grammar.preamble, grammar.token].concat()), "{got:?}");
            assert!(ends_in_error(&got.body) && got.is_broken && got.took < secs(6), "{got:?}");
            assert_eq!((got.status, providers.calls().len(), providers.open()), (200, 1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn commit_at_the_end_retries_any_cut_and_at_the_headers_none() {
    for grammar in &ALL {
        for cut in cuts(grammar) {
            let good = events([text(grammar.whole())]);
            let late = [cut_after(&[grammar.preamble, grammar.token], cut.clone()), good.clone()];
            let (router, _) = scripted(over([fixed("a").commit(Commit::End)]), &[&late]);
            assert_eq!(ask(&router, grammar.request()).await.body, grammar.whole());

            let early = [server_error(), cut_after(&[grammar.preamble], cut), good];
            let (router, providers) = scripted(over([fixed("a").commit(Commit::Headers)]), &[&early]);
            let got = ask(&router, grammar.request()).await;
            assert!(ends_in_error(&got.body) && got.until_headers == secs(1), "{got:?}");
            assert_eq!(providers.calls().len(), 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_started_fails_with_a_status_and_the_event_as_json() {
    let got = ask(&fixed_alone(&[events([text(CHAT.failure)])]).0, CHAT.request()).await;
    assert_eq!((got.status, got.header("content-type")), (503, "application/json"));
    assert_eq!(got.body, r#"{"error":{"message":"Overloaded"}}"#);
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_opens_the_reply_and_retries_go_on_behind_keep_alives() {
    for grammar in &ALL {
        let builder = || over([fixed("a").keep_alive(Some(secs(4)))]);
        let got =
            ask(&scripted(builder(), &[&[hang(), events([text(grammar.whole())])]]).0, grammar.request())
                .await;
        assert_eq!((got.status, got.until_headers, got.took), (200, secs(4), secs(11)));
        let keep_alives = got.body.strip_suffix(&grammar.whole()).unwrap();
        assert_eq!(
            keep_alives,
            if grammar.path.contains("alt=sse") { "\n\n" } else { ": keep-alive\n\n" }.repeat(2)
        );

        let got = ask(&scripted(builder(), &[&[hang(), no_credit()]]).0, grammar.request()).await;
        assert!(ends_in_error(&got.body) && got.body.contains("Insufficient balance"), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_deadline_cuts_a_flowing_stream() {
    for commit in [Commit::Headers, Commit::FirstToken, Commit::End] {
        let tokens = (0..100).flat_map(|_| [text(CHAT.token), Piece::Wait(4000)]);
        let (router, _) =
            scripted(over([at("a").commit(commit)]), &[&[events(tokens.chain([text(CHAT.end)]))]]);
        let got = ask(&router, CHAT.request()).await;
        assert!(got.body.ends_with(CHAT.end) && got.took == secs(400), "{commit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_idleness_and_holds_the_permit() {
    let steps =
        [events([text(CHAT.token), Piece::Wait(10), text(CHAT.ping), Piece::Wait(10), text(CHAT.end)]), ok()];
    let (router, providers) = scripted(over([tuned("a", |policy| policy.concurrency(1, 0))]), &[&steps]);
    let mut body = router.call(CHAT.request()).await.into_body();
    for expected in [CHAT.token, CHAT.ping, CHAT.end] {
        sleep(secs(100)).await;
        assert_eq!(ask(&router, chat()).await.kind(), "queue_full");
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), expected);
    }
    drop(body);
    assert_eq!((providers.open(), ask(&router, chat()).await.status), (0, 200));
}

#[tokio::test(start_paused = true)]
async fn any_other_stream_is_piped_and_a_stall_breaks_it() {
    let sound = ok().header("content-type", "audio/mpeg").body([text("{}\n"), Piece::Wait(6000)]);
    let got = ask(&fixed_alone(&[sound]).0, post("/v1/audio/speech", r#"{"model":"m"}"#)).await;
    assert_eq!(
        (got.body.as_str(), got.is_broken, got.until_headers, got.took),
        ("{}\n", true, Duration::ZERO, secs(5))
    );
}

/// On the real clock, which alone moves while nothing waits. A slow machine only makes the limit come sooner.
#[tokio::test]
async fn pings_that_never_pause_are_still_idleness() {
    let pings = std::iter::repeat_n(text(CHAT.ping.repeat(1000)), 2000);
    let flood = events([text(CHAT.token)].into_iter().chain(pings).chain([text(CHAT.end)]));
    let deployment = tuned("a", |policy| policy.idle_timeout(Duration::from_millis(1)));
    let got = ask(&scripted(over([deployment]), &[&[flood]]).0, CHAT.request()).await;
    assert!(ends_in_error(&got.body) && got.body.contains("stalled"));
}
