//! Bursts far above a quota that nobody told the router about, at providers that state it in different ways.

use std::time::Duration;

use evenkeel::{Pipeline, router::Deployment};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::script::*;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    OpenAi,
    /// Whole seconds for the reset, and thousands for the tokens left.
    Anthropic,
    /// No reset time.
    Mistral,
    /// A fixed window, with the seconds until its end.
    Window,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    style: Style,
    unit: &'static str,
    per_minute: f64,
    left_at_start: f64,
    /// The least and the most tokens of a call.
    sizes: (u64, u64),
    /// What the provider counts for each token that the router estimates.
    markup: f64,
    /// The share of the quota that someone else spends.
    others: f64,
    latency: u64,
    /// Offered load, as a multiple of the quota.
    overload: f64,
}

const USUAL: Case = Case {
    style: Style::OpenAi,
    unit: "tokens",
    per_minute: 60_000.0,
    left_at_start: 0.02,
    sizes: (100, 100),
    markup: 1.0,
    others: 0.0,
    latency: 300,
    overload: 2.5,
};
const REQUESTS: u64 = 400;

struct Meter {
    case: Case,
    level: f64,
    start: Instant,
    seen: f64,
}

impl Meter {
    fn decide(&mut self, call: &Call) -> Step {
        let (Case { style, per_minute: limit, others, .. }, now) =
            (self.case, self.start.elapsed().as_secs_f64());
        let rate = limit / 60.0;
        let refill = match style {
            Style::Window if (now / 60.0).floor() > (self.seen / 60.0).floor() => limit,
            Style::Window => 0.0,
            _ => (now - self.seen) * rate,
        };
        self.level = (self.level + refill - (now - self.seen) * rate * others).clamp(0.0, limit);
        self.seen = now;

        let cost = self.case.cost(call.text().len() as u64 / 4);
        let (until_full, until_room) = match style {
            Style::Window => (60.0 - now % 60.0, 60.0 - now % 60.0),
            _ => ((limit - self.level + cost).min(limit) / rate, (cost - self.level) / rate),
        };
        if self.level < cost {
            return self.state(rate_limited((until_room * 1000.0).ceil() as u64), now, until_full);
        }
        self.level -= cost;
        self.state(ok().after(self.case.latency), now, until_full)
    }

    fn state(&self, step: Step, now: f64, until_full: f64) -> Step {
        let (Case { style, unit, per_minute: limit, .. }, left) = (self.case, self.level.floor());
        let until_full =
            if style == Style::Window { until_full } else { (limit - self.level) * 60.0 / limit };
        let (name, left, reset) = match style {
            Style::OpenAi => ("x-ratelimit-FIELD-UNIT", left, Some(format!("{until_full:.3}s"))),
            Style::Window => ("x-ratelimit-FIELD-UNIT", left, Some(until_full.ceil().to_string())),
            Style::Mistral => ("x-ratelimit-FIELD-UNIT-minute", left, None),
            Style::Anthropic => {
                let full_at = start_date() + secs((now + until_full).ceil() as u64);
                let rounded = if unit == "requests" { left } else { (left / 1000.0).round() * 1000.0 };
                (
                    "anthropic-ratelimit-UNIT-FIELD",
                    rounded,
                    Some(humantime::format_rfc3339(full_at).to_string()),
                )
            }
        };
        let name = |field| name.replace("FIELD", field).replace("UNIT", unit);
        let step = step.header(&name("limit"), limit).header(&name("remaining"), left);
        reset.into_iter().fold(step, |step, reset| step.header(&name("reset"), reset))
    }
}

impl Case {
    fn cost(self, tokens: u64) -> f64 {
        if self.unit == "requests" { 1.0 } else { tokens as f64 * self.markup }
    }

    /// The calls refused, and the time taken as a multiple of the least that the quota allows.
    async fn run(self) -> (usize, f64) {
        let mut meter = Meter {
            case: self,
            level: self.per_minute * self.left_at_start,
            start: Instant::now(),
            seen: 0.0,
        };
        let providers = Providers::deciding(move |call| meter.decide(call));
        let policy = Pipeline::builder("a").total_timeout(secs(36_000)).max_delay(secs(90));
        let router = &over([Deployment::new("http://a/v1", policy)]).build(providers.clone()).unwrap();

        let mut rng = fastrand::Rng::with_seed(1);
        let sizes: Vec<_> = (0..REQUESTS).map(|_| rng.u64(self.sizes.0..=self.sizes.1)).collect();
        let (total, rate): (f64, _) =
            (sizes.iter().map(|&size| self.cost(size)).sum(), self.per_minute / 60.0);
        let gap = Duration::from_secs_f64(total / rate / self.overload / REQUESTS as f64);
        let start = Instant::now();
        let got = join_all(sizes.iter().zip(0..).map(|(&size, turn)| async move {
            sleep(gap * turn).await;
            ask(router, chat_with(&" ".repeat(size as usize * 4 - 27))).await
        }))
        .await;

        assert!(got.iter().all(|got| got.status == 200), "{self:?}");
        let least = (total - self.per_minute * self.left_at_start) / (rate * (1.0 - self.others));
        let least = if self.style == Style::Window { (least / 60.0).ceil() * 60.0 } else { least };
        let took = start.elapsed().as_secs_f64() - self.latency as f64 / 1000.0;
        (providers.calls().len() - REQUESTS as usize, took / least)
    }
}

#[tokio::test(start_paused = true)]
async fn the_provider_has_next_to_nothing_to_refuse_and_its_quota_is_used() {
    let mut short = Vec::new();
    for style in [Style::OpenAi, Style::Anthropic, Style::Mistral, Style::Window] {
        let usual = Case { style, ..USUAL };
        for case in [
            usual,
            Case { per_minute: 2_000_000.0, sizes: (500, 20_000), ..usual },
            Case { per_minute: 30_000.0, sizes: (1000, 9000), left_at_start: 1.0, ..usual },
            Case { unit: "requests", per_minute: 500.0, ..usual },
            Case { unit: "requests", per_minute: 20.0, left_at_start: 0.5, latency: 8000, ..usual },
            Case { sizes: (200, 800), latency: 4000, left_at_start: 0.5, ..usual },
            Case { sizes: (200, 800), markup: 2.0, left_at_start: 0.1, ..usual },
            Case { sizes: (200, 800), markup: 0.5, ..usual },
            Case { sizes: (200, 400), others: 0.4, left_at_start: 0.1, ..usual },
        ] {
            let (refused, slowness) = case.run().await;
            // A fixed window can look like a steady refill until it runs dry, which costs one refusal.
            let (most_refused, slowest) = if style == Style::Window { (20, 1.3) } else { (0, 1.15) };
            if refused > most_refused || slowness > slowest {
                short.push((refused, slowness, case));
            }
        }
    }
    assert!(short.is_empty(), "{short:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_past_the_deadline_is_refused_at_once_with_its_length() {
    let (router, _) =
        scripted(over([tuned("a", |policy| policy.requests_per_minute(6).burst(secs(10)))]), &[&[ok()]]);
    let got = ask_together(&router, (0..3).map(|_| with_header(chat(), "x-evenkeel-timeout", "15s"))).await;
    assert_eq!(
        got.iter().map(|got| (got.status, got.took.as_secs())).collect::<Vec<_>>(),
        [(200, 0), (200, 10), (429, 0)]
    );
    assert_eq!((got[2].kind(), got[2].header("retry-after")), ("rate_limited", "20"));
}
