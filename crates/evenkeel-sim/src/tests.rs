//! Tests of the simulated provider and its scenario files.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Payload, Transport};
use evenkeel::{Error, ErrorKind};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::connections::Reuse;
use crate::{Provider, Scenario};

const CHAT: &str = "/v1/chat/completions";
const PATHS: [&str; 5] =
    [CHAT, "/v1/completions", "/v1/responses", "/v1/messages", "/v1beta/models/m:generateContent"];

fn provider(text: &str) -> Provider {
    Provider::new(&Scenario::parse("test.toml", text).unwrap(), 0, 1)
}

fn always(fault: &str) -> Provider {
    provider(&format!("[[providers]]\n[[providers.phases]]\nfaults = {{ {fault} = 1 }}"))
}

async fn call(provider: &Provider, path: &str, body: Value) -> Result<Response<Bytes>, Error> {
    let request =
        Request::post(format!("http://sim{path}")).body(Payload::new(body.to_string().into(), true));
    let (head, body) = provider.send(request.unwrap()).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

async fn status(provider: &Provider, prompt: usize) -> u16 {
    call(provider, CHAT, json!({"messages": [prompt]})).await.unwrap().status().as_u16()
}

fn verdict(reply: Response<Bytes>) -> Error {
    Error::from_response(reply.status(), reply.headers(), reply.body().clone())
}

#[test]
fn every_built_in_scenario_is_valid() {
    let catalogue = crate::catalogue();
    for (name, _) in crate::built_in::all() {
        let scenario = Scenario::load(name).unwrap();
        assert!(!scenario.description.is_empty() && !scenario.outlasts_its_load(), "{name}");
        assert!(catalogue.contains(&format!("{name:13}{}", scenario.description)), "{name}");
    }
}

#[test]
fn an_answer_is_the_same_wherever_it_is_split() {
    let whole = crate::dialect::words(0..26);
    assert_eq!(whole, "This is a simulated answer. No model was called to write it. ".repeat(2) + "This is");
    for split in 0..=26 {
        assert_eq!(crate::dialect::words(0..split) + &crate::dialect::words(split..26), whole);
    }
}

#[test]
fn a_bad_scenario_is_refused_with_its_place_and_cause() {
    let phase = "[[providers]]\n\n[[providers.phases]]\n";
    for (text, expected) in [
        ("[load]\nduration = 15", "line 2: `load.duration`: write a duration in quotes"),
        ("[load]\nduration = \"9000y\"", "line 2: `load.duration`: must be at most 7 days"),
        ("[load]\nrequests_per_second = nan", "line 2: `load.requests_per_second`: must be from"),
        ("[load]\ninput_tokens = [9, 1]", "line 2: `load.input_tokens`: must be from 1 to"),
        ("[load]\nburst = 0", "line 2: `load.burst`"),
        ("[load]\nclients = { a = 0 }", "line 2: `load.clients.a`"),
        ("[load]\noutput_tokens = { median = 9, p99 = 1 }", "`median`, `p99` and `most` must rise"),
        ("[[load.phases]]\nuntil = '0s'\noutput_tokens = 1", "line 1: this phase's `until`"),
        (&format!("{phase}limit.burst = 5"), "line 3: this phase's `limit.burst` needs"),
        ("[load]\nclasses = []", "must have 1 to 100 classes"),
        (&format!("{phase}classes = ['chat']"), "line 3: this phase's `classes` has a name"),
        (&format!("{phase}ramp = true"), "line 3: this phase's `ramp` needs"),
        (&format!("{phase}slowdown = inf"), "line 4: `providers.phases.slowdown`: must be"),
        ("[laod]", "line 1: unknown field `laod`"),
        ("version = 2\nnew_key = 1", "has version 2"),
        ("[[providers]]\nlatency_p99 = \"1ms\"", "line 2: `latency_p99` must be at least"),
        ("[load]\nduration = \"0s\"", "line 2: `load.duration`: must be above zero"),
        ("[load]\npatience = \"0s\"", "line 2: `load.patience`: must be above zero"),
        ("[providers]", "line 1: `providers`: invalid type: map, expected a list; begin each provider"),
        (
            "[[providers]]\n[providers.phases]",
            "line 2: `providers.phases`: invalid type: map, expected a list",
        ),
        (
            &format!("{phase}faults = {{ hang = 17 }}"),
            "line 4: `providers.phases.faults.hang`: must be from 0",
        ),
        (&format!("{phase}faults = {{ hnag = 0.1 }}"), "unknown variant `hnag`"),
        (&format!("{phase}faults = {{ hang = 0.6, cut = 0.6 }}"), "line 3: this phase's `faults` add up"),
        (&format!("{phase}from = \"2s\"\nuntil = \"1s\""), "line 3: this phase's `until`"),
    ] {
        let message = Scenario::parse("s.toml", text).err().unwrap().to_string();
        assert!(message.starts_with("s.toml") && message.contains(expected), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_demo_fails_about_one_call_in_seven_even_for_one_prompt() {
    let (demo, mut failures) = (Provider::new(&Scenario::demo(), 0, 1), 0);
    for _ in 0..2100 {
        let reply = call(&demo, CHAT, json!({"messages": ["hi"]})).await.unwrap();
        failures += u32::from(reply.body().starts_with(br#"{"error""#));
    }
    assert!((250..350).contains(&failures), "{failures}");
}

#[tokio::test(start_paused = true)]
async fn luck_follows_the_seed_and_the_prompt_but_not_the_order() {
    async fn statuses(seed: u64, order: impl Iterator<Item = usize>) -> [u16; 40] {
        let (provider, mut statuses) = (Provider::new(&Scenario::demo(), 0, seed), [0; 40]);
        for prompt in order {
            statuses[prompt] = status(&provider, prompt).await;
        }
        statuses
    }
    assert_eq!(statuses(1, 0..40).await, statuses(1, (0..40).rev()).await);
    assert_ne!(statuses(1, 0..40).await, statuses(2, 0..40).await);
}

#[tokio::test(start_paused = true)]
async fn each_dialects_errors_are_classified_as_the_fault_that_was_meant() {
    for (fault, kind) in [
        ("rate_limited", ErrorKind::RateLimited),
        ("throttled", ErrorKind::RateLimited),
        ("maintenance", ErrorKind::Overloaded),
        ("bad_key", ErrorKind::Auth),
        ("gateway_timeout", ErrorKind::Timeout),
        ("no_credit", ErrorKind::QuotaExhausted),
        ("overloaded", ErrorKind::Overloaded),
        ("server_error", ErrorKind::ServerError),
        ("error_inside", ErrorKind::ServerError),
    ] {
        for path in PATHS {
            let error = verdict(call(&always(fault), path, json!({"input": "hi"})).await.unwrap());
            assert_eq!(error.kind(), kind, "{fault} at {path}");
            match fault {
                "rate_limited" => assert_eq!(error.retry_after(), Some(Duration::from_secs(1)), "{path}"),
                "throttled" => assert_eq!(error.retry_after(), None, "{path}"),
                _ => {}
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_answer_and_event_is_json_whatever_the_models_name() {
    let (healthy, model) = (provider(""), "a \"quoted\"\nname");
    for path in PATHS {
        let plain = call(&healthy, path, json!({"model": model, "input": "hi"})).await.unwrap();
        let answer: Value = serde_json::from_slice(plain.body()).unwrap();
        assert_eq!(answer.get("model").or(answer.get("modelVersion")).unwrap(), model);

        let path = path.replace(":generate", ":streamGenerate");
        let stream =
            call(&healthy, &path, json!({"model": model, "input": "hi", "stream": true})).await.unwrap();
        let data =
            str::from_utf8(stream.body()).unwrap().lines().filter_map(|line| line.strip_prefix("data: "));
        let events = data.filter(|data| *data != "[DONE]").map(|data| data.parse::<Value>().unwrap());
        assert!(events.count() > 8, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_phase_covers_its_start_but_not_its_end_and_only_its_provider() {
    let outage = Scenario::load("outage").unwrap();
    for (position, expected) in [(0, [200, 503, 503, 200]), (1, [200; 4])] {
        let (provider, start) = (Provider::new(&outage, position, 1), Instant::now());
        for (millis, expected) in [0, 5_000, 16_000, 17_000].into_iter().zip(expected) {
            tokio::time::sleep_until(start + Duration::from_millis(millis)).await;
            assert_eq!(status(&provider, 0).await, expected, "provider {position} at {millis} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_names_the_wait_after_which_the_call_passes() {
    let metered = provider("[[providers]]\nlatency = \"0s\"\nquota = { requests_per_minute = 2 }");
    let first = call(&metered, CHAT, json!({"input": "hi"})).await.unwrap();
    assert_eq!(first.headers()["x-ratelimit-remaining-requests"], "1");
    assert_eq!(status(&metered, 0).await, 200);
    let wait = verdict(call(&metered, CHAT, json!({"input": "hi"})).await.unwrap()).retry_after().unwrap();
    assert_eq!(wait, Duration::from_secs(30));
    sleep(wait).await;
    assert_eq!([status(&metered, 0).await, status(&metered, 0).await], [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn a_call_above_the_whole_quota_is_too_large_in_every_dialect() {
    let metered = provider("[[providers]]\nquota = { tokens_per_minute = 50 }");
    for path in PATHS {
        let error = verdict(call(&metered, path, json!({"input": "hi"})).await.unwrap());
        assert_eq!(error.kind(), ErrorKind::RequestTooLarge, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn latency_has_the_median_and_the_tail_that_were_asked_for() {
    let (slow, mut times) = (provider("[[providers]]\nlatency = \"1s\"\nlatency_p99 = \"5s\""), Vec::new());
    for prompt in 0..5000 {
        let start = Instant::now();
        status(&slow, prompt).await;
        times.push(start.elapsed().as_millis());
    }
    times.sort_unstable();
    assert!((950..1050).contains(&times[2500]) && (4400..5600).contains(&times[4950]), "{}", times[4950]);
}

#[tokio::test(start_paused = true)]
async fn faults_of_the_wire_hang_break_or_end_short() {
    let streamed = json!({"input": "hi", "stream": true});
    for fault in ["hang", "stall"] {
        assert!(
            timeout(Duration::from_secs(600), call(&always(fault), CHAT, streamed.clone())).await.is_err()
        );
    }
    assert!(call(&always("unreachable"), CHAT, streamed.clone()).await.unwrap_err().is_unsent());
    assert!(!call(&always("reset"), CHAT, streamed.clone()).await.unwrap_err().is_unsent());
    let cut = call(&always("cut"), CHAT, streamed).await.unwrap();
    let cut = str::from_utf8(cut.body()).unwrap();
    assert!(cut.contains("This is") && !cut.contains("\"stop\"") && !cut.contains("[DONE]"));
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_the_dialects_own_refusal() {
    let healthy = provider("");
    for body in [json!("text"), json!({}), json!({"input": "hi", "max_tokens": -1})] {
        assert_eq!(verdict(call(&healthy, CHAT, body).await.unwrap()).kind(), ErrorKind::InvalidRequest);
    }
    assert_eq!(call(&healthy, "/v1/files", json!({})).await.unwrap().status(), 404);
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_its_place_in_a_limit_until_it_is_dropped() {
    let limited = provider("providers = [{ phases = [{ limit.concurrency = 1 }] }]");
    let body = Payload::new(json!({"input": "hi", "stream": true}).to_string().into(), true);
    let stream = limited.send(Request::post(CHAT).body(body).unwrap()).await.unwrap();
    assert_eq!(status(&limited, 0).await, 429);
    drop(stream);
    assert_eq!([status(&limited, 0).await, status(&limited, 0).await], [200, 200]);
}

#[tokio::test(start_paused = true)]
async fn calls_share_a_servers_speed_until_it_gives_up() {
    let shared =
        provider("providers = [{ latency = '1s', phases = [{ sharing = { slots = 2, timeout = '5s' } }] }]");
    for (calls, expected, seconds) in [(2, 200, 1), (6, 200, 3), (12, 504, 5)] {
        let start = Instant::now();
        let statuses = futures_util::future::join_all((0..calls).map(|prompt| status(&shared, prompt))).await;
        assert_eq!((statuses, start.elapsed().as_secs()), (vec![expected; calls], seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_phase_can_end_after_some_calls_or_keep_to_some_prompts() {
    let twice = provider("providers = [{ phases = [{ calls = 2, faults.server_error = 1 }] }]");
    assert_eq!([status(&twice, 0).await, status(&twice, 1).await, status(&twice, 2).await], [500, 500, 200]);

    let (picky, mut bad) = (Provider::new(&Scenario::load("poison").unwrap(), 0, 1), 0);
    for prompt in 0..200 {
        let first = status(&picky, prompt).await;
        assert_eq!(status(&picky, prompt).await, first);
        bad += u32::from(first == 500);
    }
    assert!((50..90).contains(&bad), "{bad}");
}

#[tokio::test(start_paused = true)]
async fn phases_stack_flap_and_ramp() {
    let phases = "{ faults.server_error = 1, until = '10s', flaps = { on = '1s', off = '3s' } }, \
                  { stacks = true, faults.bad_key = 1, from = '3s', until = '6s' }";
    let (both, mut statuses) =
        (provider(&format!("providers = [{{ latency = '1s', phases = [{phases}] }}]")), Vec::new());
    for prompt in 0..9 {
        statuses.push(status(&both, prompt).await);
    }
    assert_eq!(statuses, [500, 200, 200, 401, 500, 401, 200, 200, 500]);

    let ramp = provider(
        "providers = [{ latency = '1s', phases = [{ faults.server_error = 1, until = '400s', ramp = true }] }]",
    );
    let mut failures = [0; 2];
    for prompt in 0..400 {
        failures[prompt / 200] += u32::from(status(&ramp, prompt).await == 500);
    }
    assert!(matches!(failures, [35..65, 135..165]), "{failures:?}");
}

#[tokio::test(start_paused = true)]
async fn a_bad_connection_is_kept_by_an_sdk_and_dropped_by_evenkeel() {
    for (reuse, expected) in [(Reuse::SDK, 10..=10), (Reuse::EVENKEEL, 1..=3)] {
        let mut failures = BTreeSet::new();
        for seed in 0..12 {
            let text = "providers = [{ phases = [{ by_connection = true, faults.server_error = 0.2 }] }]";
            let sticky = Provider::new(&Scenario::parse("", text).unwrap(), 0, seed).reached_with(reuse);
            let mut failed = 0;
            for prompt in 0..10 {
                failed += u32::from(status(&sticky, prompt).await == 500);
            }
            failures.insert(failed);
        }
        assert!(failures.contains(&0) && expected.contains(failures.last().unwrap()), "{failures:?}");
    }
    let forgetful = provider("providers = [{ phases = [{ idle_over = '2s', faults.server_error = 1 }] }]");
    for (idle, expected) in [(0, 200), (1, 200), (3, 500), (6, 200)] {
        sleep(Duration::from_secs(idle)).await;
        assert_eq!(status(&forgetful, 0).await, expected, "after {idle} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fragile_server_loses_its_calls_and_stays_down_for_a_while() {
    let fragile = provider("providers = [{ phases = [{ fragile = { concurrency = 2, down_for = '2s' } }] }]");
    for (wait, calls, expected) in [(0, 2, 200), (0, 3, 503), (1, 1, 503), (1, 2, 200)] {
        sleep(Duration::from_secs(wait)).await;
        let statuses =
            futures_util::future::join_all((0..calls).map(|prompt| status(&fragile, prompt))).await;
        assert_eq!(statuses, vec![expected; calls]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_may_state_a_false_allowance_or_none() {
    for (stated, limit, wait) in [(10, Some("10"), Some(6)), (0, None, None)] {
        let quota = format!("requests_per_minute = 1, spent_at_start = 1, stated = {stated}");
        let reply = call(
            &provider(&format!("providers = [{{ quota = {{ {quota} }} }}]")),
            CHAT,
            json!({"input": "hi"}),
        )
        .await
        .unwrap();
        assert_eq!(
            reply.headers().get("x-ratelimit-limit-requests").map(|value| value.to_str().unwrap()),
            limit
        );
        assert_eq!(verdict(reply).retry_after(), wait.map(Duration::from_secs));
    }
}
