//! Tests the default settings against targets: every incident, on both presets and a few seeds.

use std::ops::RangeBounds;

use super::score::Ended;
use super::*;

const PRESETS: &[&str] = &["patient", "interactive"];
const ALONE: &str = "[deployments.a]\nbase_url = 'http://a.invalid/v1'\napi_key_env = 'KEY'\n";
const BACKED: &str = "[deployments.a]\nbase_url = 'http://a.invalid/v1'\napi_key_env = 'KEY'\n\
                      [deployments.b]\nbase_url = 'http://b.invalid/v1'\n";

/// One run, and the targets that it has missed.
struct Played {
    report: Report,
    misses: Vec<String>,
}

/// `scenario` is a built-in one's name, which gets three seeds, or a file's text, which gets one to stay quick.
fn play(presets: &[&str], deployments: &str, scenario: &str, targets: impl Fn(&mut Played)) {
    let (scenario, seeds) = match scenario.contains('=') {
        true => (Scenario::parse("test", scenario).unwrap(), 1),
        false => (Scenario::load(scenario).unwrap(), 3),
    };
    let mut misses = Vec::new();
    for preset in presets {
        let config = Config::parse("config.toml", format!("preset = '{preset}'\n{deployments}")).unwrap();
        for seed in 1..=seeds {
            let report = Simulation::new(&config, &scenario, None, None, seed).unwrap().run().unwrap();
            let mut played = Played { report, misses: Vec::new() };
            targets(&mut played);
            if !played.misses.is_empty() {
                let Score { errors, calls_by_deployment: calls, .. } = played.report.config;
                let missed = played.misses.join("; ");
                misses.push(format!("{preset}, seed {seed}: {missed}. Calls {calls:?}, errors {errors:?}"));
            }
        }
    }
    assert!(misses.is_empty(), "\n{}", misses.join("\n"));
}

impl Played {
    fn holds(
        &mut self,
        name: &str,
        value: f64,
        target: impl RangeBounds<f64> + std::fmt::Debug,
    ) -> &mut Self {
        if !target.contains(&value) {
            self.misses.push(format!("{name} is {value:.3}, not in {target:?}"));
        }
        self
    }

    fn answers(&mut self, least: f64) -> &mut Self {
        self.holds("the share answered", self.report.config.success_rate, least..)
    }

    fn calls(&mut self, most: f64) -> &mut Self {
        self.holds("calls a request", self.report.config.calls_per_request, ..=most)
    }

    fn latency(&mut self, percentile: usize, most: f64) -> &mut Self {
        self.latency_of(|_| true, percentile, most)
    }

    fn latency_of(&mut self, among: impl Fn(&Ended) -> bool, percentile: usize, most: f64) -> &mut Self {
        let mut times: Vec<f64> = self.among(among).iter().map(|request| request.took).collect();
        times.sort_by(f64::total_cmp);
        self.holds(&format!("p{percentile}"), times[(times.len() * percentile).div_ceil(100) - 1], ..=most)
    }

    fn by_primary(&mut self, among: impl Fn(&Ended) -> bool, least: f64) -> &mut Self {
        let requests = self.among(among);
        let count = requests.iter().filter(|request| request.answered_by == Some(0)).count();
        self.holds("the primary's share", count as f64 / requests.len() as f64, least..)
    }

    fn loses(&mut self, most: u32) -> &mut Self {
        let Score { requests, answered, .. } = self.report.config;
        self.holds("requests lost", (requests - answered) as f64, ..=f64::from(most))
    }

    fn among(&self, among: impl Fn(&Ended) -> bool) -> Vec<Ended> {
        self.report.config.log.iter().copied().filter(among).collect()
    }
}

fn after(seconds: f64) -> impl Fn(&Ended) -> bool {
    move |request| request.arrived_at >= seconds
}

/// A test for each row: its name, the deployments, the scenario, and the targets.
macro_rules! incidents {
    ($($name:ident: $deployments:expr, $scenario:expr, |$run:ident| $targets:expr;)*) => {$(
        #[test]
        fn $name() {
            play(PRESETS, $deployments, $scenario, |$run| {
                $targets;
            });
        }
    )*};
}

incidents! {
    blip: ALONE, "blip", |run| run.answers(1.0).latency(99, 6.5).calls(1.12);
    flapping: ALONE, "flapping", |run| run.answers(0.98).calls(1.4);
    lost_probe: ALONE, "lost_probe", |run| run.answers(1.0).latency(95, 9.0);
    gone: ALONE, "gone", |run| run.calls(0.15).latency(100, 35.0).latency_of(after(35.0), 90, 0.2);
    poison: ALONE, "poison", |run| {
        let good = run.report.baselines.no_retries.success_rate;
        run.answers(good).latency_of(|request| request.answered_by.is_some(), 95, 1.5)
    };
    ceiling: ALONE, "ceiling", |run| run.answers(1.0).latency(100, 22.0 * 0.9 * 1.3).calls(2.6);
    ration: ALONE, "ration", |run| run.answers(1.0).latency(100, 24.0 * 1.35).calls(2.6);
    ration_wait: ALONE, "ration_wait", |run| run.answers(1.0).latency(100, 24.0 * 1.35).calls(2.6);
    lottery: ALONE, "lottery", |run| run.answers(0.99).latency_of(after(20.0), 50, 2.0).latency(95, 6.0);
    herd: ALONE, "herd", |run| run.answers(1.0).calls(1.7);
    swamped: ALONE, "swamped", |run| run.answers(0.97).calls(1.4);
    neighbour: &format!("{ALONE}concurrency = 4"), "neighbour", |run| spares_the_quiet_client(run);
    hung: BACKED, "hung", |run| run.answers(1.0).latency(99, 6.0).calls(1.25).by_primary(after(39.0), 0.9);
    dead: BACKED, "dead", |run| run.answers(0.93).latency_of(after(20.0), 50, 1.0);
    unreachable: BACKED, "unreachable", |run| run.answers(1.0).latency(99, 4.5).latency(50, 1.2);
    slow: BACKED, "slow", |run| run.answers(1.0).latency(75, 1.5).latency(99, 6.0).calls(1.3);
    cutting: BACKED, "cutting", |run| run.loses(5);
    revoked: BACKED, "revoked", |run| {
        let calls = run.report.config.calls_by_deployment[0] as f64;
        run.answers(1.0).holds("calls with the bad key", calls, ..=30.0)
    };
    calm: BACKED, "calm", |run| run.answers(1.0).by_primary(after(0.0), 0.99).calls(1.01);
    longer: BACKED, "longer", |run| {
        run.answers(1.0).by_primary(after(0.0), 0.8).by_primary(after(30.0), 0.99).calls(1.2)
    };
}

fn spares_the_quiet_client(run: &mut Played) {
    let quiet = &run.report.config.clients["quiet"];
    let (answered, p99) = (quiet.success_rate, quiet.latency.p99);
    run.holds("the quiet client's share answered", answered, 1.0..).holds("its p99", p99, ..=1.5);
}

/// A scenario from the insides of its `load`, and of each provider's table.
fn shape(load: &str, providers: &[&str]) -> String {
    let providers: String = providers.iter().map(|provider| format!("[[providers]]\n{provider}\n")).collect();
    format!("load = {{ {load} }}\n{providers}")
}

const STREAMS: &str = "duration = '60s', requests_per_second = 5, stream = true, patience = '30s'";
const STEADY: &str = "duration = '60s', requests_per_second = 5, patience = '60s'";
const RARE: &str = "duration = '1h', requests_per_second = 0.016667, patience = '60s'";
const SEQUENTIAL: &str =
    "duration = '100s', requests_per_second = 2, arrivals = 'sequential', patience = '60s'";
const LONG: &str =
    "duration = '10m', requests_per_second = 0.5, output_tokens = [1500, 3000], patience = '5m'";

// Streams.
incidents! {
    streams_stall_with_a_backup: BACKED,
        &shape(STREAMS, &["token_interval = '20ms'\nphases = [{ from = '10s', until = '30s', faults.stall = 1 }]"]),
        |run| run.answers(1.0).latency(99, 8.0).calls(1.25).by_primary(after(45.0), 0.9);
    streams_fail_inside_for_a_while: ALONE,
        &shape(STREAMS, &["phases = [{ from = '10s', until = '14s', faults.error_inside = 1 }]"]),
        |run| run.answers(1.0).calls(1.15);
    streams_burst_into_a_limit: ALONE,
        &shape(
            "duration = '1s', burst = 100, stream = true",
            &["token_interval = '17ms'\nphases = [{ limit.concurrency = 10 }]"],
        ),
        |run| run.answers(1.0).latency(100, 20.0 * 1.3).calls(2.6);
    streams_are_cut_for_a_while: BACKED,
        &shape(STREAMS, &["token_interval = '2ms'\nphases = [{ from = '10s', until = '30s', faults.cut = 1 }]"]),
        |run| run.loses(6).by_primary(after(55.0), 0.9);
}

// Low traffic.
incidents! {
    rare_calls_meet_a_hang: BACKED,
        &shape(RARE, &["phases = [{ from = '10m', until = '30m', faults.hang = 1 }]"]),
        |run| run.answers(1.0).latency(100, 12.0).by_primary(after(2100.0), 1.0);
    a_rare_call_meets_a_blip: ALONE,
        &shape(RARE, &["phases = [{ from = '599s', until = '603s', faults.overloaded = 1 }]"]),
        |run| run.answers(1.0);
    rare_calls_return_after_an_outage: ALONE,
        &shape(RARE, &["phases = [{ from = '570s', until = '1170s', faults.server_error = 1 }]"]),
        |run| run.loses(10);
    one_caller_meets_a_hang: BACKED,
        &shape(SEQUENTIAL, &["phases = [{ from = '10s', faults.hang = 1 }]"]),
        |run| run.answers(1.0).latency(100, 12.0).latency(75, 1.0);
    one_caller_meets_a_blip: ALONE,
        &shape(SEQUENTIAL, &["phases = [{ from = '10s', until = '14s', faults.overloaded = 1 }]"]),
        |run| run.answers(1.0);
    one_caller_meets_a_rate: ALONE,
        &shape(SEQUENTIAL, &["phases = [{ limit.requests_per_second = 1 }]"]),
        |run| run.answers(1.0).calls(2.6);
    one_caller_loses_one_call: ALONE,
        &shape(SEQUENTIAL, &["phases = [{ from = '10s', calls = 1, faults.hang = 1 }]"]),
        |run| run.loses(1).calls(1.02);
}

fn rare_calls_meet_an_outage(preset: &str, slowest: f64) {
    let scenario = shape(RARE, &["phases = [{ from = '10m', until = '30m', faults.overloaded = 1 }]"]);
    play(&[preset], BACKED, &scenario, |run| {
        run.answers(1.0).latency(100, slowest).by_primary(after(2100.0), 1.0);
    });
}

#[test]
fn rare_patient_calls_meet_an_outage() {
    rare_calls_meet_an_outage("patient", 3.0);
}

#[test]
fn rare_interactive_calls_meet_an_outage() {
    // Two failures, the 2 s backoff between them with its jitter, and the answer.
    rare_calls_meet_an_outage("interactive", 3.5);
}

// Limits that change.
incidents! {
    a_limit_falls_and_rises: ALONE,
        &shape(
            "duration = '90s', requests_per_second = 15, patience = '60s'",
            &["latency = '1s'\nphases = [{ from = '20s', until = '40s', limit.concurrency = 5 }, \
               { limit.concurrency = 30 }]"],
        ),
        |run| run.answers(1.0).calls(1.5).latency_of(after(70.0), 99, 1.5);
    a_limit_rises_under_a_burst: ALONE,
        &shape(
            "duration = '1s', burst = 400",
            &["latency = '1s'\nphases = [{ until = '10s', limit.concurrency = 4 }, { limit.concurrency = 40 }]"],
        ),
        |run| run.answers(1.0).latency(100, 28.0).calls(2.6);
    a_rate_falls_and_rises: ALONE,
        &shape(
            "duration = '90s', requests_per_second = 10, patience = '60s'",
            &["phases = [{ from = '20s', until = '40s', limit.requests_per_second = 3 }, \
               { limit.requests_per_second = 25 }]"],
        ),
        |run| run.answers(1.0).calls(1.7).latency_of(after(70.0), 99, 1.0);
    a_neighbour_floods_an_unstated_limit: ALONE, "neighbour", |run| spares_the_quiet_client(run);
}

// Both deployments fail.
incidents! {
    both_blip: BACKED,
        &shape(STEADY, &["phases = [{ from = '10s', until = '15s', faults.overloaded = 1 }]"; 2]),
        |run| run.answers(1.0).latency(99, 8.5).calls(1.25).by_primary(after(30.0), 1.0);
    both_fail_and_the_backup_returns: BACKED,
        &shape(STEADY, &[
            "phases = [{ from = '10s', faults.server_error = 1 }]",
            "phases = [{ from = '20s', until = '26s', faults.overloaded = 1 }]",
        ]),
        |run| run.answers(1.0).latency(99, 10.0).calls(1.3);
    both_are_gone: BACKED,
        &shape(STEADY, &["phases = [{ faults.server_error = 1 }]"; 2]),
        |run| run.calls(0.35).latency(100, 35.0).latency_of(after(40.0), 75, 0.2);
    both_hang_for_a_while: BACKED,
        &shape(STEADY, &["phases = [{ from = '10s', until = '18s', faults.hang = 1 }]"; 2]),
        |run| run.answers(1.0).latency(99, 25.0).by_primary(after(40.0), 0.9);
    the_primary_blips_and_the_backups_key_is_bad: BACKED,
        &shape(STEADY, &[
            "phases = [{ from = '10s', until = '14s', faults.overloaded = 1 }]",
            "phases = [{ faults.bad_key = 1 }]",
        ]),
        |run| run.answers(1.0);
}

// Long answers, and a lone deployment that hangs.
incidents! {
    long_streams_take_half_a_minute: BACKED,
        &shape(&format!("{LONG}, stream = true"), &["token_interval = '12ms'", "token_interval = '2ms'"]),
        |run| run.answers(1.0).calls(1.01).by_primary(after(0.0), 0.99);
    long_answers_burst_into_a_limit: ALONE,
        &shape("duration = '1s', burst = 20", &["latency = '20s'\nphases = [{ limit.concurrency = 10 }]"]),
        |run| run.answers(1.0).calls(2.6);
    a_backlog_stays_away_from_a_backup_that_lacks_the_model: BACKED,
        &shape(STEADY, &[
            "latency = '700ms'\nphases = [{ from = '10s', until = '20s', faults.unavailable = 1 }]",
            "phases = [{ faults.no_model = 1 }]",
        ]),
        |run| {
            let calls = run.report.config.calls_by_deployment[1] as f64;
            run.answers(1.0).holds("calls to the backup", calls, ..=20.0)
        };
    a_lone_deployment_hangs_and_recovers: ALONE,
        &shape(STEADY, &["phases = [{ from = '10s', until = '18s', faults.hang = 1 }]"]),
        |run| run.answers(1.0).latency(99, 25.0).calls(1.25).latency_of(after(30.0), 100, 0.5);
}

fn stays_on_the_primary(preset: &str, token_interval: &str) {
    let scenario = shape(LONG, &[&format!("token_interval = '{token_interval}'"), "token_interval = '2ms'"]);
    play(&[preset], BACKED, &scenario, |run| {
        run.answers(1.0).calls(1.01).by_primary(after(0.0), 0.99);
    });
}

#[test]
fn long_answers_stay_on_the_primary() {
    stays_on_the_primary("patient", "12ms");
    // This preset's `timeouts.attempt` cuts a plain answer at 20 s.
    stays_on_the_primary("interactive", "6ms");
}

#[test]
fn answers_of_over_a_minute_are_raced_only_until_the_first_has_arrived() {
    // With no history the usual time is 60 s, and these answers take up to 120 s.
    let scenario = shape(LONG, &["token_interval = '40ms'", "token_interval = '2ms'"]);
    play(&["patient"], BACKED, &scenario, |run| {
        run.answers(1.0).calls(1.12).by_primary(after(120.0), 1.0);
    });
}

#[test]
fn a_healthy_hour_with_long_tails_adds_at_most_a_hundredth() {
    for (deployments, rate, stream) in
        [(BACKED, 1.0, false), (ALONE, 0.3, false), (BACKED, 0.1, false), (BACKED, 0.3, true)]
    {
        let load = format!(
            "duration = '1h', requests_per_second = {rate}, arrivals = 'random', stream = {stream}, \
             output_tokens = {{ median = 50, p99 = 800, most = 1500 }}"
        );
        let scenario = shape(&load, &["latency_p99 = '3s'\ntoken_interval = '10ms'", "latency = '200ms'"]);
        play(PRESETS, deployments, &scenario, |run| {
            run.answers(1.0).calls(1.01).by_primary(after(0.0), 0.99);
        });
    }
}
