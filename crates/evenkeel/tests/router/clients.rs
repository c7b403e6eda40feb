//! Named clients: their routes, limits, shares and budgets.

use bytes::Bytes;
use evenkeel::router::{NamedClient, Route, Router, RouterBuilder};
use evenkeel::{Period, Price};
use evenkeel_core::SpendLimit;
use evenkeel_router::CallOptions;
use http::Request;

use crate::script::*;
use crate::support::*;

fn with(builder: RouterBuilder, first: NamedClient) -> RouterBuilder {
    builder.client(first).client(NamedClient::new("other"))
}

fn from(router: &Router, name: &str, mut request: Request<Bytes>) -> Request<Bytes> {
    let client = router.client(name).unwrap();
    *CallOptions::of(request.extensions_mut()) =
        CallOptions { client: client.id, named_client: Some(client), ..CallOptions::default() };
    request
}

/// [`ANSWER`] costs ten cents, which is also what a cap of 100 tokens reserves.
fn paid(name: &str) -> evenkeel::router::Deployment {
    tuned(name, |policy| policy.price(Price::new(0.0, 1000.0)))
}

#[tokio::test(start_paused = true)]
async fn a_client_over_its_concurrency_waits_at_its_first_deployment_and_delays_nobody() {
    let builder = with(over([at("a"), at("b")]), NamedClient::new("busy").concurrency(1));
    let (router, providers) = scripted(builder, &[&[ok().after(4000)], &[ok()]]);
    let got =
        ask_together(&router, ["busy", "busy", "busy", "other"].map(|name| from(&router, name, chat())))
            .await;
    assert_eq!(got.iter().map(|got| got.took.as_secs()).collect::<Vec<_>>(), [4, 8, 12, 4]);
    assert_eq!(providers.hosts(), "aaaa");
}

#[tokio::test(start_paused = true)]
async fn retries_do_not_use_up_a_clients_rate_and_a_wait_past_the_deadline_is_refused_at_once() {
    let builder = with(over([at("a")]), NamedClient::new("slow").requests_per_minute(1));
    let (router, _) = scripted(builder, &[&[server_error(), ok()]]);
    assert_eq!(router.call_as("slow", chat()).await.status(), 200);
    assert_eq!(router.call_as("unknown", chat()).await.status(), 401);
    let refused = ask(&router, from(&router, "slow", with_header(chat(), "x-evenkeel-timeout", "5s"))).await;
    assert_eq!((refused.status, refused.took), (429, secs(0)));
    assert!(refused.body.contains("the client `slow` has reached a limit"), "{}", refused.body);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_removed_and_put_back_keeps_the_permits_that_it_is_using() {
    let builder = || with(over([at("a")]), NamedClient::new("busy").concurrency(1));
    let (old, providers) = scripted(builder(), &[&[ok().after(4000)]]);
    let between = over([at("b")]).replacing(&old).build(providers.clone()).unwrap();
    let new = builder().replacing(&between).build(providers).unwrap();
    let (_, second) =
        tokio::join!(ask(&old, from(&old, "busy", chat())), ask(&new, from(&new, "busy", chat())));
    assert_eq!(second.took, secs(8));
}

#[tokio::test(start_paused = true)]
async fn a_burst_cannot_overshoot_a_budget_and_goes_on_only_where_the_price_is_zero() {
    let (own, overall) = (
        SpendLimit::for_client("poor", 0.3, Period::Day).unwrap(),
        SpendLimit::new(9.0, Period::Day).unwrap(),
    );
    let first = tuned("a", |policy| policy.price(Price::new(0.0, 1000.0)).spend_limit(&overall));
    let free = tuned("c", |policy| policy.price(Price::new(0.0, 0.0)));
    let routes = over([first, paid("b"), free])
        .route(Route::new("m", ["a", "b"]))
        .route(Route::new("*", ["a", "b", "c"]));
    let (router, providers) =
        scripted(with(routes, NamedClient::new("poor").spend_limit(&own)), &[&[ok().after(100)][..]; 3]);
    let capped = |name| from(&router, name, chat_with(r#","max_tokens":100"#));

    let burst = ask_together(&router, (0..10).map(|_| capped("poor"))).await;
    assert_eq!(burst.iter().filter(|got| got.status == 200).count(), 3);
    let refused = ask(&router, capped("poor")).await;
    assert_eq!((refused.kind(), refused.header("x-should-retry")), ("budget_exceeded", "false"));
    assert_eq!(
        ask(&router, from(&router, "poor", post("/v1/chat/completions", r#"{"model":"any"}"#))).await.status,
        200
    );
    assert_eq!(ask(&router, capped("other")).await.status, 200);
    assert_eq!(providers.hosts(), "aaaca");
    let spent = |limit: &SpendLimit| limit.spent_and_reserved();
    assert_eq!((spent(&own), spent(&overall)), ((0.3, 0.0), (0.4, 0.0)));
}

#[tokio::test(start_paused = true)]
async fn clients_share_a_queue_by_weight() {
    let heavy = NamedClient::new("heavy").weight(3);
    let builder = with(over([tuned("a", |policy| policy.concurrency(1, 64))]), heavy);
    let (router, providers) = scripted(builder, &[&[ok().after(10)]]);
    let names = [["other"; 9], ["heavy"; 9]].concat();
    ask_together(
        &router,
        names.iter().map(|name| from(&router, name, chat_with(&format!(r#","user":"{name}""#)))),
    )
    .await;
    let order: String =
        providers.calls().iter().map(|call| if call.text().contains("heavy") { 'H' } else { 'o' }).collect();
    assert_eq!(order, "ooHHHoHHHoHHHooooo");
}

#[tokio::test(start_paused = true)]
async fn a_client_can_use_and_list_only_its_own_routes() {
    let routes = ["m", "secret", "*"]
        .into_iter()
        .fold(over([at("a")]), |all, name| all.route(Route::new(name, ["a"])));
    let narrow = NamedClient::new("narrow").routes(["m"]);
    let (router, providers) = scripted(with(routes, narrow), &[&[ok()]]);
    let call = |model: &str| {
        from(&router, "narrow", post("/v1/chat/completions", format!(r#"{{"model":"{model}"}}"#)))
    };
    let got = ask_together(&router, ["m", "secret", "unknown"].map(call)).await;
    assert_eq!(got.iter().map(|got| got.status).collect::<Vec<_>>(), [200, 403, 403]);
    let list = ask(&router, from(&router, "narrow", get("/v1/models"))).await.body;
    assert!(list.contains(r#""id":"m""#) && !list.contains("secret"), "{list}");
    assert_eq!(providers.calls().len(), 1);
}
