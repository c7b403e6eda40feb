use std::time::SystemTime;

use evenkeel_sim::{Provider, Scenario};
use http::Request;
use tokio::time::Instant;

use super::*;

const ONE: &str = "[deployments.a]\nbase_url = 'http://a.invalid/v1'\n";
const TWO: &str = "[deployments.b]\nbase_url = 'http://b.invalid/v1'\n";

fn config(text: &str) -> Config {
    Config::parse("test.toml", text.into()).unwrap()
}

fn review(text: &str) -> Lint {
    Lint::of(&config(text), None, Usage::new(1000, 100)).unwrap()
}

/// The attempts and seconds of one request through the real router, when every call meets `fault`.
async fn suffer(text: &str, fault: &str, seed: u64) -> (u32, f64) {
    let scenario = format!("[[providers]]\nlatency = '0s'\n[[providers.phases]]\nfaults = {{ {fault} = 1 }}");
    let provider = Provider::new(&Scenario::parse("test", &scenario).unwrap(), 0, seed);
    let builder = config(text).offline_router().unwrap().simulate(seed, SystemTime::UNIX_EPOCH);
    let (router, start) = (builder.build(provider).unwrap(), Instant::now());
    let request = Request::post("/v1/chat/completions").body(r#"{"model":"m","messages":[]}"#.into());
    let response = router.call(request.unwrap()).await;
    (
        response.headers()["x-evenkeel-attempts"].to_str().unwrap().parse().unwrap(),
        start.elapsed().as_secs_f64(),
    )
}

#[tokio::test(start_paused = true)]
async fn the_worst_case_is_what_the_router_does() {
    let policy = "retry = { max_attempts = 2, delay = '2s', jitter = false }\ntimeouts = { total = '1m', attempt = '6s' }\n";
    let hedged = "[routes.'*']\ndeployments = ['a']\nhedge_after = '10s'";
    for (rest, attempts, seconds) in [
        (ONE.to_owned(), 2, 14.0),
        (format!("{ONE}{TWO}"), 4, 28.0),
        (format!("{ONE}timeouts.total = '10s'"), 2, 10.0),
        (format!("{ONE}timeouts.total = '7s'"), 2, 7.0),
        (format!("{ONE}{TWO}timeouts = {{ total = '5s', attempt = '1s' }}"), 4, 18.0),
        (
            format!("{ONE}{TWO}apis = ['embeddings']\n").replace("/v1'\n[", "/v1'\napis = ['chat']\n["),
            2,
            14.0,
        ),
        (format!("{ONE}{hedged}"), 3, 14.0),
    ] {
        let text = format!("{policy}{rest}");
        let worst = &review(&text).routes["*"];
        assert_eq!((worst.max_attempts, worst.seconds_if_all_hang), (attempts, seconds), "{rest}");
        // With a fallback, one deployment's backoff passes during the other's call.
        let (suffered, slack) = (suffer(&text, "hang", 1).await.1, if attempts == 4 { 4.0 } else { 0.0 });
        assert!((seconds - slack..=seconds).contains(&suffered), "{suffered}\n{rest}");
        assert!(suffer(&text, "server_error", 1).await.0 <= attempts, "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_jitter_or_hedge_takes_a_request_past_the_worst_case() {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in 0..300 {
        let mut text = String::new();
        let names = &["a", "b", "c"][..rng.usize(1..=3)];
        for name in names {
            let (attempt, attempts, delay) = (rng.u32(1..10), rng.u32(1..5), rng.u32(1..5));
            text += &format!(
                "[deployments.{name}]\nbase_url = 'http://{name}.invalid'\n\
                 retry = {{ max_attempts = {attempts}, delay = '{delay}s' }}\n\
                 timeouts = {{ attempt = '{attempt}s', total = '{}s' }}\n",
                attempt + rng.u32(0..40)
            );
        }
        if rng.bool() {
            text += &format!("[routes.'*']\ndeployments = {names:?}\nhedge_after = '{}s'", rng.u32(1..12));
        }
        let (worst, (attempts, seconds)) = (&review(&text).routes["*"], suffer(&text, "hang", seed).await);
        let stated = (worst.max_attempts, worst.seconds_if_all_hang);
        // Each sleep may be rounded up to a millisecond.
        assert!(
            attempts <= stated.0 && seconds <= stated.1 + 0.02,
            "{attempts}, {seconds} > {stated:?}\n{text}"
        );
    }
}

#[test]
fn the_worst_case_counts_probes_unless_the_attempts_are_capped() {
    let attempts = |settings: &str| review(&format!("{settings}\n{ONE}")).routes["*"].max_attempts;
    assert_eq!(["", "retry.max_attempts = 8", "breaker.enabled = false"].map(attempts), [8 + 20, 8, 8]);
}

#[test]
fn the_report_says_what_happens_in_an_incident() {
    let report = review(ONE).to_string();
    assert!(report.contains("second attempt") && report.contains("until the outage is 30 s old"), "{report}");
    let tuned =
        review(&format!("breaker.window = '1m'\n{ONE}[routes.m]\ndeployments = ['a']\nhedge_after = 'off'"))
            .to_string();
    assert!(
        tuned.contains("classic for a") && !tuned.contains("second attempt") && !tuned.contains("outages"),
        "{tuned}"
    );
}

#[test]
fn the_cost_counts_every_attempt_at_its_own_price() {
    let priced = format!("retry.max_attempts = 3\n{ONE}price = {{ input = 2, output = 10 }}\n{TWO}");
    let worst = &review(&format!("{priced}price = {{ input = 1, output = 0 }}")).routes["*"];
    assert_eq!((worst.cost, worst.max_cost), (Some(0.003), Some(0.012)));
    assert_eq!(review(&priced).routes["*"].max_cost, None);
    assert!(review(&format!("{ONE}model = 'gpt-4o'")).routes["*"].cost.unwrap() > 0.0);
}

#[test]
fn the_report_names_who_lacks_a_price_or_an_api() {
    let report =
        review(&format!("{ONE}model = 'gpt-4o'\n{TWO}model = 'home-made'\napis = ['chat']")).to_string();
    assert!(report.contains("unknown; set `price` for b\n"), "{report}");
    assert!(report.contains("embeddings calls go only to a (not in the `apis` of b)"), "{report}");
    assert!(!review(&format!("{ONE}{TWO}")).to_string().contains("apis"));
}

#[test]
fn the_report_says_which_calls_are_translated() {
    let report = review(&format!("{ONE}apis = ['chat']\n{TWO}translate_to = 'messages'")).to_string();
    assert!(report.contains("chat calls go to a, then b (translated to messages)"), "{report}");
    assert!(report.contains("messages calls go only to b (not in"), "{report}");
}

#[test]
fn sound_policies_draw_no_warning() {
    for text in [
        format!("{ONE}{TWO}"),
        format!("preset = 'interactive'\n{ONE}concurrency = 8"),
        format!("{ONE}model = 'x'\n{}model = 'y'", ONE.replace("s.a", "s.b")),
        format!("{ONE}apis = ['chat']\n{TWO}apis = ['messages']"),
        format!("{ONE}model = 'embed-1'\n{TWO}model = 'embed-1'"),
        format!("breaker.enabled = false\n{ONE}concurrency = 1"),
    ] {
        assert_eq!(review(&text).warnings, [""; 0], "{text}");
    }
}

#[test]
fn each_self_defeating_policy_draws_one_warning() {
    let tight = "timeouts = { total = '10m', attempt = '10m' }\n";
    let route = "[routes.'*']\ndeployments = ['a']\n";
    for (text, expected) in [
        (
            format!("retry.delay = '1s'\ntimeouts = {{ total = '10s', attempt = '1s' }}\n{ONE}"),
            "only 4 of its 8 attempts can fit",
        ),
        (
            format!("preset = 'interactive'\nbreaker.window = '30s'\n{ONE}concurrency = 2"),
            "at most 4, so it opens only after 100 s",
        ),
        (
            format!("breaker.window = '30s'\n{ONE}requests_per_minute = 10"),
            "at most 5, so it opens only after 2m",
        ),
        (format!("{ONE}{}", ONE.replace("s.a", "s.b")), "\"b\" has the same endpoint and model as \"a\""),
        (format!("{tight}{ONE}"), "leaves no retry time"),
        (
            format!("{tight}{ONE}{TWO}[routes.'*']\ndeployments = ['a', 'b']\nhedge_after = 'off'"),
            "leaves no fallback time",
        ),
        (format!("timeouts.attempt = '10m'\n{ONE}{route}hedge_after = '11m'"), "`hedge_after` is 11m"),
        (format!("{ONE}{TWO}{route}"), "deployment \"b\": no route names it"),
        (format!("{ONE}model = 'embed-1'\n{TWO}model = 'embed-2'"), "will not fall back from \"a\" to \"b\""),
        (
            format!("{ONE}model = 'x'\napis = ['embeddings']\n{TWO}model = 'y'"),
            "embeddings will not fall back",
        ),
        (
            format!("{ONE}apis = ['chat']\n{TWO}apis = ['messages']\n[routes.m]\ndeployments = ['a', 'b']"),
            "\"b\" has none of the `apis` of \"a\"",
        ),
        (format!("spend.limit = 5\n{ONE}model = 'home-made'"), "no price is known for \"home-made\""),
    ] {
        let warnings = review(&text).warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(expected), "{text}\n{warnings:?}");
    }
}
