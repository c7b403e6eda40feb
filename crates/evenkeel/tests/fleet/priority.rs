//! Priorities and weights hold across a fleet, and in each member's share while its server is down.

use std::sync::Arc;

use evenkeel::Priority;
use evenkeel::router::{Deployment, NamedClient, Payload, Router, Sending, Transport};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::support::*;

/// Notes the model of each call, which is its client's name, and answers when it is told to.
#[derive(Clone)]
struct Provider {
    order: Arc<Mutex<String>>,
    answers: Arc<Semaphore>,
}

impl Transport for Provider {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(async move {
            self.order.lock().push(request.into_body().into_bytes()[r#"{"model":""#.len()].into());
            drop(self.answers.acquire().await);
            Ok(Response::new(r#"{"choices":[{"finish_reason":"stop"}]}"#.to_owned().into()))
        })
    }
}

impl Provider {
    fn new() -> Self {
        Self { order: Arc::default(), answers: Arc::new(Semaphore::new(0)) }
    }

    async fn has_had(&self, calls: usize) {
        until("calls to arrive", || self.order.lock().len() == calls).await;
    }

    /// Its clients are `H`, of weight 3, `n`, and `l`, which is low.
    async fn member(&self, redis: &Redis, concurrency: u32) -> (Fleet, Router) {
        let fleet = Fleet::builder(redis.url()).build().unwrap();
        let router = Router::builder()
            .deployment(Deployment::new(
                "http://main/v1",
                policy().concurrency(concurrency, 64).fleet(&fleet),
            ))
            .client(NamedClient::new("H").weight(3))
            .client(NamedClient::new("n"))
            .client(NamedClient::new("l").priority(Priority::Low).weight(100));
        let router = router.build(self.clone()).unwrap();
        until("a connection", || fleet.is_connected()).await;
        (fleet, router)
    }
}

fn start(router: &Router, client: &'static str, count: usize) {
    for router in std::iter::repeat_n(router.clone(), count) {
        let request = Request::post("/v1/chat/completions").body(format!(r#"{{"model":"{client}"}}"#).into());
        tokio::spawn(async move { router.call_as(client, request.unwrap()).await });
    }
}

#[tokio::test]
async fn clients_on_different_members_take_turns_by_weight_and_low_ones_go_last() {
    let (redis, provider) = (Redis::start(), Provider::new());
    let (one, other) = (provider.member(&redis, 1).await, provider.member(&redis, 1).await);
    start(&one.1, "l", 3);
    line_is(&redis, 2).await;
    start(&one.1, "n", 4);
    line_is(&redis, 6).await;
    start(&other.1, "H", 7);
    line_is(&redis, 13).await;
    provider.answers.close();
    provider.has_had(14).await;
    assert_eq!(*provider.order.lock(), "lHHHnHHHnHnnll");
}

#[tokio::test]
async fn low_calls_leave_a_fifth_for_those_of_another_member() {
    let (redis, provider) = (Redis::start(), Provider::new());
    let (one, other) = (provider.member(&redis, 10).await, provider.member(&redis, 10).await);
    start(&one.1, "n", 1);
    provider.has_had(1).await;
    start(&other.1, "l", 20);
    line_is(&redis, 13).await;
    start(&one.1, "n", 2);
    provider.has_had(10).await;
    assert_eq!(provider.order.lock().matches('l').count(), 7);
}

#[tokio::test]
async fn a_member_that_is_cut_off_keeps_the_order() {
    let (redis, provider) = (Redis::start(), Provider::new());
    let (fleet, router) = provider.member(&redis, 1).await;
    start(&router, "l", 3);
    line_is(&redis, 2).await;
    start(&router, "n", 2);
    line_is(&redis, 4).await;
    drop(redis);
    until("the member to notice", || !fleet.is_connected()).await;
    provider.answers.close();
    provider.has_had(5).await;
    assert_eq!(*provider.order.lock(), "lnnll");
}
