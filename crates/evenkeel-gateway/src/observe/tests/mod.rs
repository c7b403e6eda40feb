//! Tests of the stats and the health assessments, with the real router on a paused clock.

mod states;

use std::time::Duration;

use evenkeel::router::{Body, Payload, Router, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use evenkeel_config::{Config, Runtime};
use evenkeel_core::error::{Culprit, blame};
use http::{Request, Response};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::stats::MOST_MODELS;
use super::{Observer, Snapshot};

/// Does as the prompt says, but `backup` always answers.
struct Obedient;

impl Transport for Obedient {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let is_backup = request.uri().host() == Some("backup.invalid");
        let asked: Value = serde_json::from_slice(&request.into_body().into_bytes()).unwrap();
        let failure =
            |status, message| (Response::builder().status(status), json!({"error": {"message": message}}));
        let answer = |tokens: u64| {
            let usage = json!({"prompt_tokens": tokens, "completion_tokens": tokens});
            json!({"choices": [{"message": {"content": "Hi"}}], "usage": usage})
        };
        let (head, body) = match asked["prompt"].as_str().unwrap() {
            _ if is_backup => (Response::builder(), answer(10)),
            "hang" => return Box::pin(std::future::pending()),
            "run out of descriptors" => {
                let error = Error::new(ErrorKind::Overloaded, "too many open files").unsent();
                return Box::pin(async { Err(blame(error, Culprit::Host)) });
            }
            "lock out" => failure(401, "Incorrect API key provided"),
            "fail" => failure(500, "Internal error"),
            "reject" => failure(400, "Bad request"),
            "deny" => failure(404, "The model does not exist"),
            "bill" => failure(402, "Insufficient balance"),
            "pause" => (Response::builder().status(429).header("retry-after", "4"), json!({})),
            "send away" => (Response::builder().status(429).header("retry-after", "20"), json!({})),
            "exaggerate" => (Response::builder(), answer(u64::MAX)),
            _ => (Response::builder(), answer(10)),
        };
        let head = head.header("content-type", "application/json");
        Box::pin(async move {
            // A copy is sent to `main` only while the backup is at work.
            if is_backup {
                sleep(Duration::from_millis(10)).await;
            }
            Ok(head.body(Body::from(body.to_string())).unwrap())
        })
    }
}

struct ObservedRouter {
    config: Config,
    router: Router,
    observer: Observer,
}

impl ObservedRouter {
    fn new(more: &str) -> Self {
        let policy =
            "retry = { max_attempts = 1 }\nbreaker = { min_throughput = 10, break_duration = '15s' }";
        Self::with_policy(policy, more)
    }

    fn with_policy(policy: &str, more: &str) -> Self {
        let text = format!("{policy}\n[deployments.main]\nbase_url = 'http://main.invalid/v1'\n{more}");
        let (config, observer) = (Config::parse("test", text).unwrap(), Observer::default());
        let router =
            config.build(config.offline_router().unwrap().on_event(observer.listener()), Obedient).unwrap();
        Self { config, router, observer }
    }

    async fn ask(&self, times: usize, model: &str, prompt: &str) {
        for _ in 0..times {
            let body = json!({"model": model, "prompt": prompt}).to_string();
            self.router.call(Request::post("/v1/completions").body(body.into()).unwrap()).await;
        }
    }

    fn snapshot(&self) -> Snapshot {
        self.observer.snapshot(&crate::auth::Identity::Admin, &self.config, &self.router, &Runtime::default())
    }

    fn status(&self) -> Value {
        self.snapshot().status(false, true)
    }

    #[track_caller]
    fn expect(&self, state: &str, reason: &str, wait: Option<f64>) {
        let main = &self.status()["deployments"][0];
        assert_eq!((&main["state"], main["wait_seconds"].as_f64()), (&json!(state), wait), "{main}");
        assert!(main["reason"].as_str().unwrap_or_default().contains(reason), "{main}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_verdict_follows_an_outage_from_start_to_end() {
    let watched = ObservedRouter::new("");
    watched.expect("idle", "", None);
    watched.ask(27, "m", "answer").await;
    watched.ask(2, "m", "fail").await;
    watched.expect("healthy", "", None);
    watched.ask(1, "m", "fail").await;
    watched.expect("degraded", "10% of calls failed in the last 30 s (server_error)", None);
    watched.ask(7, "m", "fail").await;
    sleep(Duration::from_secs(5)).await;
    watched.expect("down", "Breaker open", Some(10.0));
    sleep(Duration::from_secs(30)).await;
    watched.expect("down", "probe", None);
    watched.ask(1, "m", "answer").await;
    watched.expect("healthy", "", None);
    watched.router.hold("main", true);
    watched.expect("held", "operator", None);
}

#[tokio::test(start_paused = true)]
async fn one_models_trouble_is_not_the_whole_deployments() {
    let watched = ObservedRouter::new("");
    watched.ask(10, "broken", "fail").await;
    watched.ask(1, "sound", "answer").await;
    watched.expect("degraded", "Breaker open", Some(15.0));
    let troubled = json!([{"model": "broken", "forwarded_key": false, "breaker": "open", "state": "down", "class": null,
        "reason": "Breaker open: too many calls failed (server_error).", "wait_seconds": 15.0}]);
    assert_eq!(watched.status()["deployments"][0]["troubled"], troubled);

    sleep(Duration::from_secs(60)).await;
    watched.ask(1, "sound", "answer").await;
    watched.expect("healthy", "", None);
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_parking_say_until_when_and_a_callers_mistake_says_nothing() {
    let watched = ObservedRouter::new("");
    watched.ask(20, "m", "reject").await;
    watched.expect("idle", "", None);
    watched.ask(1, "m", "pause").await;
    watched.expect("degraded", "Paused", Some(4.0));
    sleep(Duration::from_secs(5)).await;
    watched.ask(1, "m", "bill").await;
    let main = &watched.status()["deployments"][0];
    assert_eq!((&main["state"], &main["troubled"][0]["breaker"]), (&json!("down"), &json!("parked")));
    assert!(main["wait_seconds"].as_f64().unwrap() > 0.0);
}

#[tokio::test(start_paused = true)]
async fn callers_cannot_grow_the_labels_or_the_status() {
    let watched = ObservedRouter::new("");
    let flood = async |from: usize, prompt| {
        for number in from..from + 100 {
            watched.ask(1, &format!("{number:04}{}", "é".repeat(400)), prompt).await;
        }
    };
    let series = || watched.snapshot().metrics().lines().count();
    let at_first = series();
    flood(0, "deny").await;
    assert_eq!(series(), at_first, "a model that does not exist takes no label");

    flood(100, "answer").await;
    let when_full = series();
    for (from, prompt) in [(200, "answer"), (300, "fail"), (400, "bill")] {
        flood(from, prompt).await;
    }
    assert_eq!(series(), when_full);
    let (metrics, status) = (watched.snapshot().metrics(), watched.status());
    assert_eq!(metrics.matches("evenkeel_wasted_tokens_total{").count(), MOST_MODELS + 1);
    assert!(
        metrics.contains(r#"evenkeel_tokens_total{deployment="main",model="other",type="input"} 1500.0"#)
    );
    assert!(status.to_string().len() < 16_000, "{status}");
}

#[tokio::test(start_paused = true)]
async fn repeats_of_a_failure_share_one_entry() {
    let watched = ObservedRouter::new("");
    watched.ask(1, "m", "reject").await;
    sleep(Duration::from_secs(3)).await;
    watched.ask(5, "m", "fail").await;
    let status = watched.status();
    let brief = |one: &Value| json!([one["kind"], one["reached_caller"], one["count"], one["seconds_ago"]]);
    let expected = json!([
        ["server_error", true, 5, 0.0],
        ["server_error", false, 5, 0.0],
        ["invalid_request", true, 1, 3.0],
        ["invalid_request", false, 1, 3.0],
    ]);
    assert_eq!(status["failures"].as_array().unwrap().iter().map(brief).collect::<Value>(), expected);
    assert_eq!(status["failures"][0]["cause"], "HTTP 500");
}

#[tokio::test(start_paused = true)]
async fn recent_sums_fade_and_totals_stay() {
    let watched = ObservedRouter::new("requests_per_minute = 10\nprice = { input = 1e5, output = 2e5 }");
    watched.ask(2, "m", "answer").await;
    let quota = json!([{"source": "config", "unit": "requests", "remaining": 8.0, "limit": 10.0}]);
    assert_eq!(watched.status()["deployments"][0]["quotas"], quota);
    sleep(Duration::from_secs(310)).await;
    watched.ask(1, "m", "answer").await;
    let status = watched.status();
    let brief = |sums: &Value| json!([sums["answered"], sums["output_tokens"], sums["used_dollars"]]);
    assert_eq!(
        (brief(&status["recent"]), brief(&status["total"])),
        (json!([1, 10, 3.0]), json!([3, 30, 9.0]))
    );
}

#[tokio::test(start_paused = true)]
async fn absurd_usage_overflows_nothing() {
    let watched = ObservedRouter::new("");
    watched.ask(3, "m", "exaggerate").await;
    let total = &watched.status()["total"];
    assert_eq!(total["answered"], 3);
    assert!(total["unpriced_tokens"].as_u64().unwrap() >= total["input_tokens"].as_u64().unwrap());
}
