//! Tests of whole simulations and their reports.

use evenkeel_router::CallOptions;
use serde_json::{Value, json};

use super::*;
use crate::request::{self, MockRequest};

const ONE: &str = "[deployments.a]\nbase_url = 'http://a.invalid/v1'\nprice = { input = 2, output = 10 }\n";
const TWO: &str = "[deployments.b]\nbase_url = 'http://a.invalid/v1'\n";
const QUICK: &str = "retry.delay = '500ms'\ntimeouts = { total = '50s', attempt = '3s' }\n";
const ONCE: &str = "retry.max_attempts = 1\nbreaker.enabled = false\n";

fn attempt(config: &str, scenario: &str, api: Option<Api>, seed: u64) -> anyhow::Result<Report> {
    let scenario = if scenario.contains('=') {
        Scenario::parse("test.toml", scenario)?
    } else {
        Scenario::load(scenario)?
    };
    Simulation::new(&Config::parse("config.toml", config.into())?, &scenario, None, api, seed)?.run()
}

fn simulate(config: &str, scenario: &str) -> Report {
    attempt(config, scenario, None, 1).unwrap()
}

fn faulty(load: &str, faults: &str) -> String {
    format!("[load]\nduration = '5s'\n{load}\n[[providers]]\n[[providers.phases]]\nfaults = {{ {faults} }}")
}

#[test]
fn one_seed_gives_one_result_and_another_seed_another() {
    let config = format!(
        "{QUICK}{ONE}concurrency = 9\n{TWO}[routes.'*']\ndeployments = ['a', 'b']\nhedge_after = '1s'"
    );
    let printed = |seed| {
        let report = attempt(&config, "brownout", None, seed).unwrap();
        format!("{}{}", json!(report), report.page())
    };
    assert_eq!(printed(7), printed(7));
    assert_ne!(
        printed(7).replace("seed 7", "").replace("\"seed\":7", ""),
        printed(8).replace("seed 8", "").replace("\"seed\":8", "")
    );
}

/// A real router and `mock` read the whole prompt, and the simulator skips both steps.
#[test]
fn a_request_reads_as_the_simulator_takes_it_to() {
    let scenario =
        Scenario::parse("", "load = { duration = '9s', stream = true, input_tokens = [1, 99] }").unwrap();
    let (load, config) = (&scenario.load, Config::parse("config.toml", ONE.into()).unwrap());
    let router = config.build(config.offline_router().unwrap(), NullTransport).unwrap();
    for (number, &api) in Api::ALL.iter().cycle().take(90).enumerate() {
        let requests = Requests::new(api, "m", load, 1).unwrap();
        let (request, taken) = (requests.request(number), requests.mock_request(number));
        assert_eq!(requests.number_in(request.body()), Some(number));
        let (path, body) = (request.uri().path(), str::from_utf8(request.body()).unwrap());
        let omitted = request.extensions().get::<CallOptions>().unwrap().omitted_tokens;
        let prompt = body.find("request ").unwrap();
        let (before, after) = body.split_at(prompt + body[prompt..].find('"').unwrap());
        let whole = format!("{before}{}{after}", "~~~~".repeat(omitted as usize));

        let mut written_out = request.clone().map(|_| whole.clone().into());
        written_out.extensions_mut().clear();
        let [told, counted] = [request.clone(), written_out].map(|one| router.estimate(one).unwrap().typical);
        assert_eq!(told, counted, "{api:?}");

        let read = MockRequest::read(request::api_of(path).unwrap(), path, whole.as_bytes()).unwrap();
        let [read, taken] = [read, taken].map(|mock_request| {
            (mock_request.api, mock_request.stream, mock_request.input_tokens, mock_request.prompt_hash)
        });
        assert!(read == taken, "{api:?}");
    }
}

/// The baseline has no router, so each checks the other.
#[test]
fn a_config_that_never_retries_scores_as_no_retries_does() {
    let faults = "overloaded = 0.1, server_error = 0.1, reset = 0.1, unreachable = 0.1, error_inside = 0.1, \
                  hang = 0.05, stall = 0.05";
    for &api in Api::ALL {
        for load in ["patience = '9s'", "patience = '9s'\nstream = true"] {
            let report = attempt(&format!("{ONCE}{ONE}"), &faulty(load, faults), Some(api), 1).unwrap();
            let figures = |score: &Score| {
                let Value::Object(mut figures) = json!(score) else { panic!() };
                // A provider that reports its usage before it fails is believed, in place of the estimate.
                figures
                    .retain(|key, _| !load.contains("stream") || !["waste", "spend"].contains(&key.as_str()));
                figures
            };
            assert_eq!(figures(&report.config), figures(&report.baselines.no_retries), "{api:?}, {load}");
        }
    }
}

#[test]
fn retries_rescue_a_brownout_and_a_stock_sdk_waits_on_its_hangs() {
    let Report { config, baselines, .. } = simulate(&format!("{QUICK}{ONE}"), "brownout");
    assert_eq!((config.requests, config.success_rate), (300, 1.0));
    assert!((1.15..1.35).contains(&config.calls_per_request), "{}", config.calls_per_request);
    assert!((0.72..0.88).contains(&baselines.no_retries.success_rate));
    assert_eq!(baselines.stock_sdk.latency.max, 60.0);
}

#[test]
fn a_stock_sdk_waits_as_its_dialect_tells_it() {
    let calls_and_seconds = |api, wait| {
        let scenario = faulty("", "rate_limited = 1") + &format!("\nretry_after = '{wait}'");
        let sdk = attempt(&format!("{ONCE}{ONE}"), &scenario, Some(api), 1).unwrap().baselines.stock_sdk;
        (sdk.calls_per_request, sdk.latency.max)
    };
    assert_eq!(calls_and_seconds(Api::Chat, "200ms"), (3.0, 0.4));
    assert_eq!(calls_and_seconds(Api::Chat, "3m"), (1.0, 0.0));
    assert_eq!(calls_and_seconds(Api::Messages, "200ms"), (3.0, 2.0));
    assert_eq!(calls_and_seconds(Api::Messages, "3m"), (3.0, 360.0));
    assert!(matches!(calls_and_seconds(Api::Gemini, "3m"), (3.0, 1.125..=1.5)));
}

#[test]
fn each_deployment_has_its_own_provider_even_at_one_url() {
    let Report { config, baselines, .. } = simulate(&format!("{ONE}{TWO}"), "billing");
    assert_eq!((config.success_rate, &config.calls_by_deployment[..]), (1.0, &[1, 200][..]));
    assert_eq!((baselines.stock_sdk.success_rate, baselines.stock_sdk.calls_per_request), (0.0, 3.0));
}

#[test]
fn a_cut_stream_is_a_failure_unless_the_config_commits_at_the_end() {
    let scenario = faulty("stream = true", "cut = 0.2");
    let seen = simulate(ONE, &scenario);
    assert!(
        (1..=seen.baselines.stock_sdk.errors["invalid_response"])
            .contains(&seen.config.errors["invalid_response"])
    );
    assert_eq!(simulate(&format!("streams.commit = 'end'\n{ONE}"), &scenario).config.success_rate, 1.0);
}

#[test]
fn only_the_gap_between_tokens_meets_the_idle_timeout() {
    let score = |token_interval| {
        let load = "load = { duration = '1s', stream = true }";
        let scenario = format!("{load}\nproviders = [{{ token_interval = '{token_interval}' }}]");
        simulate(&format!("timeouts.idle = '1s'\n{ONE}"), &scenario).config
    };
    assert_eq!((score("900ms").success_rate, score("1100ms").errors["timeout"]), (1.0, 10));
    assert!((30.3..30.4).contains(&score("300ms").latency.max));
}

#[test]
fn a_spend_limit_is_kept_without_its_file() {
    let config = format!("spend = {{ limit = 0.021, file = '/no/such/folder/spend' }}\n{ONE}");
    let score = simulate(&config, "load.requests_per_second = 1").config;
    assert_eq!((score.spend, score.errors["budget_exceeded"]), (Some(0.016), 52));
}

#[test]
fn what_cannot_be_rehearsed_is_refused_by_name() {
    let refusal = |config: &str, scenario, api| attempt(config, scenario, api, 1).err().unwrap().to_string();
    let flood = "load = { duration = '7d', requests_per_second = 100 }";
    assert!(refusal(ONE, flood, None).contains("limit of 10000000 requests"));
    let chat_only = format!("{ONE}apis = ['chat']");
    assert!(refusal(&chat_only, "demo", Some(Api::Gemini)).contains("`apis`"));
}

#[test]
fn a_name_stays_text_on_the_page() {
    let config =
        "[deployments.'<b>&']\nbase_url = 'http://a.invalid'\n[routes.'<script>']\ndeployments = ['<b>&']";
    let page = simulate(config, "description = '</p><img>'\nload.duration = '1s'").page().to_string();
    assert!(
        page.contains("&lt;b&gt;&amp;") && page.contains("&lt;script&gt;") && page.contains("&lt;img&gt;")
    );
    assert!(!["<b>", "<script", "<img"].iter().any(|tag| page.contains(tag)));
}

#[test]
fn the_yardsticks_meet_unstated_limits_and_a_shared_server() {
    for (load, phase, expected) in [
        // Three bursts, two seconds apart.
        ("burst = 20", "limit.concurrency = 6", (60, 18)),
        ("burst = 20", "limit = { requests_per_second = 3, burst = 7 }", (60, 19)),
        ("burst = 20", "sharing = { slots = 5, timeout = '1300ms' }", (60, 60)),
        ("burst = 20", "sharing = { slots = 5, timeout = '1100ms' }", (60, 0)),
    ] {
        let scenario =
            format!("load = {{ duration = '5s', {load} }}\nproviders = [{{ phases = [{{ {phase} }}] }}]");
        let score = simulate(&format!("{ONCE}{ONE}"), &scenario).baselines.no_retries;
        assert_eq!((score.requests, score.answered), expected, "{phase}");
    }
}

#[test]
fn a_sequential_callers_requests_all_count_however_late_they_are() {
    let scenario = faulty("arrivals = 'sequential'\npatience = '30s'", "hang = 0.3, throttled = 0.2");
    let Report { config, baselines, .. } = simulate(&format!("{ONCE}{ONE}"), &scenario);
    assert!(config.errors["caller_gave_up"] > 4);
    assert_eq!((config.requests, config.errors), (50, baselines.no_retries.errors));
}

#[test]
fn the_verdict_comes_first_and_admits_a_loss() {
    let lost = simulate(&format!("{ONCE}{ONE}"), &faulty("", "overloaded = 0.3"));
    assert!(lost.to_string().starts_with("This config loses to the stock SDK: of 50 requests"), "{lost}");
    assert!(serde_json::to_string(&lost).unwrap().starts_with(r#"{"verdict":"This config loses"#));
    assert!(lost.page().to_string().contains(&lost.verdict));
    for (config, faults, expected) in [
        (ONE.to_owned(), "", "is level with"),
        (format!("{ONE}{TWO}"), "no_credit = 1", "beats the stock SDK:"),
        (format!("{ONE}concurrency = 1"), "", "loses to the stock SDK on time"),
        (ONE.to_owned(), "no_credit = 1", "answered nothing"),
    ] {
        let verdict = simulate(&config, &faulty("", faults)).verdict;
        assert!(verdict.contains(expected), "{verdict}");
    }
}

#[test]
fn an_unpriced_deployment_is_never_free() {
    let config = format!("{ONE}{TWO}model = 'home-made'");
    let total = |report: &Report| {
        report.to_string().lines().find(|line| line.starts_with("total spend")).unwrap()[16..30]
            .trim()
            .to_owned()
    };
    let (all, some) = (simulate(&config, "billing"), simulate(&config, "outage"));
    assert_eq!(
        (all.config.spend, total(&all), &all.unpriced[..]),
        (None, "unpriced".into(), &["b".to_owned()][..])
    );
    assert!(total(&some).starts_with("over $0.") && some.config.unpriced_tokens > 0, "{some}");
}

#[test]
fn a_caller_counts_only_whole_answers_in_every_api() {
    let broken = ["empty", "web_page", "error_inside", "cut", "cut_error", "cut_reset", "freeze", "no_model"];
    for (&api, stream) in Api::ALL.iter().flat_map(|api| [(api, false), (api, true)]) {
        for fault in broken.into_iter().chain(["slow", "crawl"]) {
            let load = format!("stream = {stream}\nrequests_per_second = 0.1\npatience = '9s'");
            let scenario = faulty(&load, &format!("{fault} = 1"));
            let Report { config, baselines, .. } =
                attempt(&format!("{ONCE}{ONE}"), &scenario, Some(api), 1).unwrap();
            let expected = u64::from(!broken.contains(&fault));
            assert_eq!(
                [config.answered, baselines.stock_sdk.answered],
                [expected; 2],
                "{api:?} {stream} {fault}"
            );
        }
    }
}

#[test]
fn callers_keep_to_their_sdk_their_class_and_their_session() {
    let sdk = |load: &str, phase: &str| {
        let scenario =
            format!("load = {{ duration = '10s', {load} }}\nproviders = [{{ phases = [{{ {phase} }}] }}]");
        simulate(ONE, &scenario).baselines.stock_sdk
    };
    let timed_out = sdk("sdk = { retries = 1, timeout = '2s' }", "faults.hang = 1");
    assert!(timed_out.errors["timeout"] == 100 && (4.375..=4.5).contains(&timed_out.latency.max));
    let older = sdk("sdk.longest_wait = '60s'", "faults.rate_limited = 1, retry_after = '90s'");
    assert!(older.calls_per_request == 3.0 && older.latency.max <= 1.5);
    let sessions = sdk("turns = 4", "faults.bad_key = 1");
    assert_eq!((sessions.errors["auth"], sessions.errors["session_failed"]), (25, 75));
    let classes = "classes = [{ name = 'a', weight = 3, thinking = '10s' }, { name = 'b' }]";
    let mixed = sdk(classes, "faults.bad_key = 1, classes = ['b']");
    assert!((62..88).contains(&mixed.answered) && (14.0..15.4).contains(&mixed.latency.max));
}
