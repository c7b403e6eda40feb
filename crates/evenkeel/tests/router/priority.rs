//! Low calls yield, under every kind of limit.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel::router::{NamedClient, Payload, Router, Sending, Transport};
use evenkeel::{PipelineBuilder, Priority};
use http::Request;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::script::*;
use crate::support::*;

fn low() -> Request<Bytes> {
    with_header(chat(), "x-evenkeel-priority", "low")
}

/// Starts the calls, and gives them a second.
async fn start(router: &Router, count: usize, request: fn() -> Request<Bytes>) -> Vec<JoinHandle<Got>> {
    let spawn = |router: Router| tokio::spawn(async move { ask(&router, request()).await });
    let calls = std::iter::repeat_n(router.clone(), count).map(spawn).collect();
    sleep(secs(1)).await;
    calls
}

type Limit = fn(PipelineBuilder) -> PipelineBuilder;
const SLOTS: Limit = |policy| policy.concurrency(10, 20);
const RATE: Limit = |policy| policy.requests_per_minute(10).queue(20);

#[tokio::test(start_paused = true)]
async fn low_calls_leave_a_fifth_only_while_others_have_been_seen() {
    for limit in [SLOTS, RATE] {
        for (quiet_for, running) in [(60, 8), (320, 10)] {
            let (router, providers) = scripted(over([tuned("a", limit)]), &[&[ok(), ok().after(5000)]]);
            ask(&router, chat()).await;
            sleep(secs(quiet_for)).await;
            start(&router, 15, low).await;
            assert_eq!(providers.calls().len(), 1 + running);
            start(&router, 2, chat).await;
            assert_eq!(providers.calls().len(), 11);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_calls_pass_low_ones_and_take_their_places_in_a_full_queue() {
    for limit in [SLOTS, RATE] {
        let (router, providers) = scripted(over([tuned("a", limit)]), &[&[ok().after(5000)]]);
        let mut calls = start(&router, 30, low).await;
        calls.extend(start(&router, 3, || chat_with(r#","user":"chat""#)).await);
        let mut refused = Vec::new();
        for (number, call) in calls.into_iter().enumerate() {
            refused.extend((call.await.unwrap().kind() == "queue_full").then_some(number));
        }
        assert_eq!(refused, [27, 28, 29]);
        assert!(providers.calls()[10..13].iter().all(|call| call.text().contains("user")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_cannot_raise_a_priority_and_a_bad_one_is_named() {
    let builder = over([tuned("a", SLOTS)]).client(NamedClient::new("jobs").priority(Priority::Low));
    let (router, providers) = scripted(builder, &[&[ok(), hang()]]);
    ask(&router, chat()).await;
    let calls = (0..10).map(|_| router.call_as("jobs", with_header(chat(), "x-evenkeel-priority", "normal")));
    tokio::time::timeout(secs(1), futures_util::future::join_all(calls)).await.unwrap_err();
    assert_eq!(providers.calls().len(), 1 + 8);
    let got = ask(&router, with_header(chat(), "x-evenkeel-priority", "high")).await;
    assert!(got.status == 400 && got.body.contains("x-evenkeel-priority"), "{got:?}");
}

/// Takes ten calls at once, and says nothing of that limit.
struct TenAtOnce(Arc<Semaphore>);

impl Transport for TenAtOnce {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(async move {
            let is_chat = request.into_body().into_bytes().ends_with(b"\"chat\"}");
            let slot = self.0.try_acquire();
            sleep(if slot.is_ok() && !is_chat { secs(3) } else { secs(1) / 50 }).await;
            let (status, body) = if slot.is_ok() {
                (200, ANSWER)
            } else {
                (429, r#"{"error":{"message":"Too many requests"}}"#)
            };
            let response =
                http::Response::builder().status(status).header("content-type", "application/json");
            Ok(response.body(body.to_owned().into()).unwrap())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn low_calls_leave_room_under_a_limit_that_was_learned() {
    let router = over([at("a")]).build(TenAtOnce(Arc::new(Semaphore::new(10)))).unwrap();
    let live = || chat_with(r#","max_tokens":9,"user":"chat""#);
    ask(&router, live()).await;
    let work = start(&router, 900, low).await;
    let mut prompt = 0;
    for _ in 0..200 {
        prompt += u32::from(ask(&router, live()).await.took < secs(1) / 10);
        sleep(secs(1)).await;
    }
    let done = work.iter().filter(|call| call.is_finished()).count();
    assert!(prompt >= 180 && done >= 450, "{prompt} of 200 at once, beside {done} low calls");
}
