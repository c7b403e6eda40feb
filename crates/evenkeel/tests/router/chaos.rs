//! Random configs, faults, reloads and hang-ups, and what must hold through all of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel::router::{Cache, Commit, Deployment, Route, Router, RouterBuilder};
use evenkeel::{Backoff, Event, Period, Pipeline, Price, SpendLimit};
use evenkeel_router::{CallOptions, Member, ResumeWith};
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::grammar::{ALL, CHAT, ends_in_error};
use crate::script::*;
use crate::support::*;

const SEEDS: u64 = 250;
const REQUESTS: u64 = 60;
const TOTAL: Duration = secs(20);
const MESSAGE: &str = r#"{"content":[{"type":"text","text":"Hi"}],"stop_reason":"end_turn"}"#;
/// The answers of which one stream can be made.
const MOST_PARTS: u32 = 1 + evenkeel_router::MOST_RESUMPTIONS;
const HOSTS: [&str; 3] = ["a", "b", "c"];

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(1..=most))
}

fn deployment(name: &str, rng: &mut Rng, limit: &SpendLimit) -> Deployment {
    let mut policy = Pipeline::builder(name)
        .total_timeout(TOTAL)
        .attempt_timeout(millis(rng, 18_000))
        .wait_out(millis(rng, 10_000))
        .idle_timeout(millis(rng, 3000))
        .price(Price::new(1.0, 10.0))
        .spend_limit(limit);
    if rng.bool() {
        policy = policy.max_attempts(rng.u32(1..6));
    }
    if rng.bool() {
        policy = policy.backoff(Backoff::exponential(millis(rng, 1000)));
    }
    if rng.u8(..3) == 0 {
        policy = policy.min_throughput(rng.u32(2..30)).break_duration(millis(rng, 5000));
    }
    if rng.bool() {
        policy = policy.concurrency(rng.u32(1..6), rng.u32(0..30));
    }
    if rng.bool() {
        policy = policy
            .requests_per_minute(rng.u64(60..600))
            .tokens_per_minute(rng.u64(50_000..500_000))
            .burst(secs(2));
    }
    let commit = [Commit::Headers, Commit::FirstToken, Commit::End][rng.usize(..3)];
    let deployment = Deployment::new(format!("http://{name}/v1"), policy)
        .commit(commit)
        .keep_alive(Some(millis(rng, 30_000)));
    match rng.u8(..6) {
        0 => deployment.resume_with(ResumeWith::Prefix),
        #[cfg(feature = "translate")]
        1 => deployment.translate_to(evenkeel::router::Api::Messages).model("other"),
        _ => deployment,
    }
}

fn config(rng: &mut Rng, limit: &SpendLimit) -> RouterBuilder {
    let hosts = &HOSTS[..rng.usize(1..=3)];
    let pool = hosts.iter().map(|&name| Member { name: name.into(), model: None }).collect();
    let route = if rng.u8(..3) == 0 {
        Route::of_steps("*", vec![pool])
    } else {
        Route::new("*", hosts.iter().copied())
    };
    let route = route.spill_after(millis(rng, 5000));
    let route = if rng.u8(..4) == 0 { route.hedge_after(millis(rng, 2000)) } else { route };
    let builder = over(hosts.iter().map(|name| deployment(name, rng, limit)).collect::<Vec<_>>())
        .route(route)
        .adaptive(rng.u8(..4) > 0);
    let builder = builder
        .client(evenkeel::router::NamedClient::new("team").concurrency(rng.u32(1..6)).weight(rng.u32(1..4)));
    if rng.bool() { builder.cache(Cache::new(millis(rng, 3000)).stale_if_error(secs(5))) } else { builder }
}

/// What the providers know.
#[derive(Default)]
struct Truth {
    /// For each call, whether it may have been processed, and when the wait that it named was heard and ends.
    calls: Vec<(bool, Option<(Instant, Instant)>)>,
    spent: f64,
    attempts: usize,
    requests: u64,
}

fn fate(call: &Call, rng: &mut Rng, health: u32, truth: &mut Truth) -> Step {
    let (latency, wait, gap) = (rng.u64(0..1500), rng.u64(1..4000), Piece::Wait(rng.u64(1..1500)));
    let is_stream = call.text().contains("stream");
    let draw = if rng.u32(..100) < health { 10 } else { rng.u32(..10) };
    let heard = call.at + Duration::from_millis(latency);
    truth.calls.push((draw > 2, (draw == 0).then_some((heard, heard + Duration::from_millis(wait)))));
    let is_translated = call.request.uri().path().ends_with("messages");
    let grammar = if is_translated { &ALL[2] } else { &CHAT };
    let step = match draw {
        0 => rate_limited(wait),
        1 => unreachable(),
        2 => reply(429, r#"{"error":{"message":"Too many requests"}}"#),
        3 => return hang(),
        4 if rng.u32(..8) == 0 => no_credit(),
        4 | 5 => server_error(),
        6 => reset(),
        7 if is_stream => events([text(grammar.preamble), gap, text(grammar.failure)]),
        8 if is_stream => events([text(grammar.token), gap, text(grammar.token)]),
        9 if is_stream => events([text(grammar.token), Piece::Forever(grammar.ping.into(), 300)]),
        7..=9 => ok().body([text(&ANSWER[..20]), gap]),
        _ if is_stream => events([text(grammar.preamble), text(grammar.token), gap, text(grammar.end)]),
        _ if is_translated => reply(200, MESSAGE),
        _ => ok(),
    };
    step.after(latency)
}

async fn caller(current: &Mutex<Router>, number: u64, mut rng: Rng) -> Option<String> {
    sleep(millis(&mut rng, 15_000)).await;
    let router = &current.lock().clone();
    let (is_stream, patience) = (rng.bool(), millis(&mut rng, 60_000));
    let mut fields = match rng.u32(..4) {
        0 => format!(r#","tools":[{{"type":"mcp"}}],"user":"{number}""#),
        _ => format!(r#","user":"{}""#, number % 20),
    };
    fields += if is_stream { r#","stream":true"# } else { "" };
    let body = format!(r#"{{"model":"m","messages":[{{"role":"user","content":"Hello"}}]{fields}}}"#);
    let (request, deadline) = match rng.bool().then(|| millis(&mut rng, 10_000)) {
        Some(limit) => (
            with_header(post(CHAT.path, body), "x-evenkeel-timeout", &format!("{}ms", limit.as_millis())),
            limit,
        ),
        None => (post(CHAT.path, body), TOTAL),
    };
    let mut request = with_header(request, "x-request-id", &number.to_string());
    let named_client = router.client("team").filter(|_| rng.u8(..4) == 0);
    let client = named_client.as_ref().map_or(rng.u64(..3), |client| client.id);
    *CallOptions::of(request.extensions_mut()) =
        CallOptions { client, named_client, ..CallOptions::default() };
    let got = timeout(patience / rng.u32(1..8), ask(router, request)).await.ok()?;

    // A stream that is flowing, even unseen, may go on for its two gaps. Each resumption has a deadline of its own.
    let allowed =
        if is_stream { (deadline + secs(5)) * MOST_PARTS } else { deadline + Duration::from_millis(1) };
    assert!(got.took <= allowed, "a deadline of {deadline:?} was passed: {got:?}");
    if got.status == 200 && is_stream {
        assert!(
            got.body.ends_with("data: [DONE]\n\n") != ends_in_error(&got.body),
            "a cut stream ended cleanly: {got:?}"
        );
        assert!(got.body.matches(CHAT.preamble).count() <= 1, "two attempts were mixed: {got:?}");
    } else {
        assert_eq!(
            got.status == 200,
            got.body == ANSWER || got.body.contains(r#""content":"Hi""#),
            "{got:?}"
        );
    }
    Some(format!("{} {} {} {:?}", got.status, got.kind(), got.header("x-evenkeel-translated"), got.took))
}

fn host_and_request(call: &Call) -> (&str, &http::HeaderValue) {
    (call.host(), &call.request.headers()["x-request-id"])
}

fn check_calls(calls: &[Call], truth: &Truth) {
    let mut processed = BTreeMap::new();
    for (call, &(was_processed, named)) in calls.iter().zip(&truth.calls) {
        assert!(call.closed.is_some(), "a call was left open: {call:?}");
        if call.text().contains("mcp") {
            assert_ne!(
                processed.insert(call.text(), was_processed),
                Some(true),
                "a side effect was repeated"
            );
        }
        if let Some((heard, ends)) = named.filter(|&(heard, _)| call.closed >= Some(heard)) {
            // A resumption has another body, and is a request of its own.
            let mut retries = calls.iter().filter(|next| {
                host_and_request(next) == host_and_request(call) && next.text() == call.text()
            });
            let early = retries.find(|next| heard < next.at && next.at < ends);
            assert!(early.is_none(), "a named wait was undercut: {call:?} {early:?}");
        }
    }
    assert_eq!((truth.attempts, truth.requests), (calls.len(), REQUESTS), "an event is missing or doubled");
}

/// No deployment is called more often for one request than `evenkeel check` would say, refusals and resumptions aside.
fn check_attempts(route: &evenkeel_router::RouteOutline, calls: &[Call]) {
    const FREE_REFUSALS: u32 = 16;
    let mut counts = BTreeMap::new();
    calls
        .iter()
        .filter(|call| !call.text().contains("assistant"))
        .for_each(|call| *counts.entry(host_and_request(call)).or_insert(0) += 1);
    for ((host, request), count) in counts {
        let settings = route.steps.iter().find(|stop| *stop.name == *host).unwrap().settings;
        let is_capped = settings.caps_attempts;
        let extra = u32::from(route.hedge_after.is_some()) + if is_capped { 0 } else { FREE_REFUSALS };
        assert!(count <= settings.most_billed_calls() + extra, "{count} calls to {host} for {request:?}");
    }
}

async fn run(seed: u64) -> Vec<Option<String>> {
    let mut rng = Rng::with_seed(seed);
    let dollars = if rng.bool() { 1000.0 } else { 0.02 };
    let (limit, truth) =
        (SpendLimit::new(dollars, Period::Month).unwrap(), Arc::new(Mutex::new(Truth::default())));
    let (mut luck, health, known, heard) = (rng.fork(), rng.u32(..100), truth.clone(), truth.clone());
    let providers = Providers::deciding(move |call| fate(call, &mut luck, health, &mut known.lock()));
    let settings = rng.fork();
    let builder = || {
        let heard = heard.clone();
        config(&mut settings.clone(), &limit).on_event(move |event| match (event, &mut *heard.lock()) {
            (Event::Attempt { cost, .. }, truth) => {
                (truth.attempts, truth.spent) = (truth.attempts + 1, truth.spent + cost.unwrap())
            }
            (Event::Request { .. }, truth) => truth.requests += 1,
            _ => {}
        })
    };
    let current = Mutex::new(builder().build(providers.clone()).unwrap());
    let reload_after = millis(&mut rng, 15_000);
    let reload = async {
        sleep(reload_after).await;
        let mut current = current.lock();
        *current = builder().replacing(&current).build(providers.clone()).unwrap();
    };
    let callers = join_all((0..REQUESTS).map(|number| caller(&current, number, rng.fork())));
    let (outcomes, ()) = tokio::join!(callers, reload);
    let router = current.into_inner();

    // Only a copy, and one loser of a race for each of the two classes, may be left at a deployment. They end by the deadline.
    assert!(providers.open() <= 3 * HOSTS.len(), "{} calls outlived their callers", providers.open());
    sleep(TOTAL + secs(5)).await;
    check_calls(&providers.calls(), &truth.lock());
    router.outline(None).iter().for_each(|route| check_attempts(route, &providers.calls()));
    let (spent, reserved) = limit.spent_and_reserved();
    // The limit assumes the worst of a call that was cut, and events give the estimate.
    assert!(spent > truth.lock().spent - 1e-9 && reserved == 0.0, "spend does not add up");
    sleep(secs(600)).await;
    for status in router.status() {
        assert_eq!((status.in_flight, status.queued, status.waiting_for_rate), (0, 0, 0));
        assert!(
            status.rates.iter().all(|rate| rate.remaining == rate.limit),
            "a rate did not refill: {status:?}"
        );
        assert_eq!(status.reserved_calls, 0, "a reservation leaked");
        for scope in &status.scopes {
            let held =
                (scope.admitted, scope.waiting_for_limit, scope.waiting_for_recovery, scope.silent_for);
            assert_eq!(held, (0, 0, 0, None), "the health model still holds a call");
        }
        assert!(status.scopes.iter().all(|scope| scope.wait.is_none()), "a probe leaked: {status:?}");
        assert_eq!(status.free_permits, status.settings.concurrency, "a permit leaked");
    }
    outcomes
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_repeats_or_runs_late() {
    let mut outcomes = Vec::new();
    for seed in 0..SEEDS {
        eprintln!("seed {seed}");
        outcomes.extend(run(seed).await);
    }
    for seen in
        ["200", "timeout", "circuit_open", "queue_full", "rate_limited", "quota_exhausted", "budget_exceeded"]
    {
        assert!(outcomes.iter().flatten().any(|outcome| outcome.contains(seen)), "no run met {seen}");
    }
    let was_translated = outcomes.iter().flatten().any(|outcome| outcome.starts_with("200  chat->messages"));
    assert_eq!(was_translated, cfg!(feature = "translate"));
    assert!(outcomes.contains(&None), "no caller hung up");
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_one_result() {
    for seed in 0..5 {
        assert_eq!(run(seed).await, run(seed).await);
    }
}
