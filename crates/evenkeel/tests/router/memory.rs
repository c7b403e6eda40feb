//! Requests, their copies and replies all come out of one memory budget.

use bytes::Bytes;
use evenkeel::Error;
use evenkeel::router::{Body, Deployment, Payload, Router, Sending, Transport};
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};

use crate::grammar::CHAT;
use crate::support::*;

const MIB: usize = 1 << 20;

/// Keeps no request. The host `down` fails, and any other replies with so many mebibytes after a second.
struct Sized(usize);

impl Transport for Sized {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let (is_down, streams) =
            (request.uri().host().unwrap().starts_with("down"), request.headers().contains_key("x-streams"));
        Box::pin(async move {
            sleep(secs(1)).await;
            let text = "x".repeat(self.0 * MIB);
            let (kind, body) = match streams {
                true => (
                    "text/event-stream",
                    format!(
                        "data: {{\"choices\":[{{\"delta\":{{\"content\":\"{}\"}}}}]}}\n\n",
                        &text[..1024]
                    )
                    .repeat(self.0 << 10)
                        + CHAT.end,
                ),
                false => (
                    "application/json",
                    format!(
                        r#"{{"choices":[{{"message":{{"content":"a{text}"}},"finish_reason":"stop"}}]}}"#
                    ),
                ),
            };
            let chunks: Vec<_> = body
                .as_bytes()
                .chunks(64 << 10)
                .map(|chunk| Ok::<_, Error>(Frame::data(Bytes::copy_from_slice(chunk))))
                .collect();
            let response =
                Response::builder().status(if is_down { 402 } else { 200 }).header("content-type", kind);
            Ok(response.body(Body::new(StreamBody::new(stream::iter(chunks)))).unwrap())
        })
    }
}

fn within(mebibytes: usize, deployments: impl IntoIterator<Item = Deployment>, reply: usize) -> Router {
    over(deployments).max_body(64 << 20).max_buffered((mebibytes * MIB) as u64).build(Sized(reply)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reply_counts_until_it_is_written_and_only_one_passes_the_limit() {
    let router = within(4, [tuned("a", |policy| policy.attempt_timeout(secs(30)))], 3);
    let (first, second) = (router.call(chat()).await, router.call(chat()).await);
    assert_eq!(router.memory().used() / MIB, 6);
    let shed = ask(&router, chat()).await;
    assert!(shed.kind() == "overloaded" && router.memory().take_shortage());

    let (third, ()) = tokio::join!(ask(&router, chat()), async {
        sleep(secs(5)).await;
        drop((first, second));
    });
    assert_eq!((third.status, router.memory().used()), (200, 0));
}

#[tokio::test(start_paused = true)]
async fn a_held_stream_counts_and_a_flowing_one_needs_no_room() {
    let streamed = || with_header(CHAT.request(), "x-streams", "yes");
    let router = within(1, [at("a").commit(evenkeel::router::Commit::End)], 2);
    let mut held = router.call(streamed()).await.into_body();
    let frame = held.frame().await;
    assert!(frame.is_some() && router.memory().used() > 2 * MIB);

    let (router, began) = (within(1, [at("a")], 2), Instant::now());
    let _fills_it = router.call(chat()).await;
    assert!(ask(&router, streamed()).await.status == 200 && began.elapsed() == secs(2));
}

mod translated {
    use evenkeel::router::Api;

    use super::*;

    fn translating(name: &str) -> Deployment {
        at(name).translate_to(Api::Chat)
    }

    fn of(mebibytes: usize) -> Request<Bytes> {
        post(
            "/v1/messages",
            format!(
                r#"{{"model":"m","messages":[{{"role":"user","content":"{}"}}]}}"#,
                "x ".repeat(mebibytes * MIB / 2)
            ),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn the_copy_for_a_deployment_that_has_failed_is_freed() {
        let router = within(3, ["down1", "down2", "down3", "up"].map(translating), 0);
        let began = Instant::now();
        assert_eq!(ask(&router, of(1)).await.status, 200);
        assert_eq!((began.elapsed(), router.memory().used()), (secs(4), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_translation_waits_for_room_unless_it_can_never_fit() {
        let router = within(3, [translating("up")], 0);
        let mut taken = router.memory().hold();
        assert!(taken.grow_to(2 * MIB));
        let began = Instant::now();
        assert_eq!((ask(&router, of(2)).await.status, began.elapsed()), (413, secs(0)));
        assert_eq!((ask(&router, of(1)).await.status, began.elapsed()), (503, secs(12)));
        let (got, ()) = tokio::join!(ask(&router, of(1)), async {
            sleep(secs(5)).await;
            drop(taken);
        });
        assert_eq!(got.status, 200);
    }
}
