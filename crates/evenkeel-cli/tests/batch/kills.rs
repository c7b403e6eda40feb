//! However the runner or its store is stopped, nothing is lost.

use std::collections::HashSet;
use std::time::Duration;

use evenkeel_testkit::Postgres;
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::bench::{Bench, CONCURRENCY, RUN, ends, hears};
use crate::provider::{Provider, echo};

const KILLS: usize = 50;
const LINES: usize = 1500;

async fn survives_fifty_kills(store: &str) {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, LINES, "");
    let (run, mut rng) = (format!("{RUN} --store {store}"), fastrand::Rng::with_seed(50));
    let (mut saved, mut called) = (HashSet::<String>::new(), HashSet::new());
    for kill in 0..KILLS {
        let before = provider.count();
        let mut child = bench.spawn(&run);
        if kill < 8 {
            // Somewhere in starting, making the tables or loading.
            let moment = Duration::from_millis(rng.u64(..40 * (kill as u64 + 1)));
            let _ = timeout(moment, provider.has_had(before + 1)).await;
        } else {
            provider.has_had(before + rng.usize(1..20)).await;
        }
        provider.freeze(true);
        sleep(Duration::from_micros(rng.u64(..2000))).await;
        child.kill().await.unwrap();
        provider.freeze(false);

        // It fails, and writes nothing, until the job has been loaded.
        bench.spawn(&format!("batch export --store {store} --output so-far.jsonl")).wait().await.unwrap();
        let calls: Vec<_> =
            provider.calls().drain(before..).map(|call| call.prompt.replace("item ", "id-")).collect();
        assert!(!calls.iter().any(|id| saved.contains(id)), "a line that had its result was called again");
        if bench.path("so-far.jsonl").exists() {
            saved = bench
                .rows("so-far.jsonl")
                .iter()
                .map(|row| row["custom_id"].as_str().unwrap().to_owned())
                .collect();
        }
        let lost = calls.iter().filter(|id| !saved.contains(*id)).count();
        assert!(lost <= CONCURRENCY, "kill {kill} lost {lost} calls");
        assert!(!bench.path("out.jsonl").exists());
        called.extend(calls);
    }
    assert!(!saved.is_empty() && saved.is_subset(&called));
    let before = provider.count();
    bench.run(&run, 0).await;
    bench.assert_answered(0..LINES);
    assert_eq!(provider.count() - before, LINES - saved.len());
    println!("{KILLS} kills repeated {} calls", provider.count() - LINES);
}

#[tokio::test]
async fn fifty_kills_repeat_only_calls_in_flight_on_sqlite() {
    survives_fifty_kills("queue.db").await;
}

#[tokio::test]
async fn fifty_kills_repeat_only_calls_in_flight_on_postgres() {
    let server = Postgres::start();
    survives_fifty_kills(&server.url()).await;
}

#[tokio::test]
async fn a_row_with_side_effects_is_not_sent_again_after_a_kill_even_by_an_update() {
    for flag in ["", "--update"] {
        let provider = Provider::start(echo).await;
        let bench = Bench::new(&provider, 1, "");
        let body = r#"{"model":"m","input":"invoice","tools":[{"type":"mcp","server_url":"https://billing.invalid"}]}"#;
        let acts = format!(r#"{{"custom_id":"acts","url":"/v1/responses","body":{body}}}"#);
        bench.write("in.jsonl", &(bench.read("in.jsonl") + &acts));
        provider.freeze(true);
        let mut child = bench.spawn(RUN);
        provider.has_had(2).await;
        child.kill().await.unwrap();
        provider.freeze(false);
        if !flag.is_empty() {
            bench.write("in.jsonl", &bench.read("in.jsonl").replace("id-0", "renamed"));
        }
        bench.run(&format!("{RUN} {flag}"), 1).await.says("1 dead: outcome_unknown");
        assert_eq!((provider.count_of("invoice"), provider.count_of("item 0")), (1, 2));
        bench.run(&format!("{RUN} --redrive"), 0).await;
    }
}

async fn interrupt(child: &mut Child) {
    let pid = child.id().unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {pid}")]).status().await.unwrap().success());
}

#[tokio::test]
async fn ctrl_c_keeps_the_calls_in_flight_and_a_second_does_not_wait() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 40, "");
    for (round, is_impatient) in [(1, false), (2, true)] {
        provider.freeze(true);
        let mut child = bench.spawn(RUN);
        provider.has_had(round * CONCURRENCY).await;
        interrupt(&mut child).await;
        hears(&mut child, "Ctrl-C again").await;
        match is_impatient {
            true => interrupt(&mut child).await,
            false => provider.freeze(false),
        }
        ends(child, 130).await.says("8 of 40 done").says(RUN);
    }
    provider.freeze(false);
    bench.run(RUN, 0).await;
    bench.assert_answered(0..40);
    assert_eq!(provider.count(), 40 + CONCURRENCY);
}

#[tokio::test]
async fn ctrl_c_does_not_wait_for_calls_that_have_not_gone_out() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 40, "timeouts.total = '10h'");
    bench.write("evenkeel.toml", &(bench.read("evenkeel.toml") + "\nrequests_per_minute = 1"));
    let mut child = bench.spawn(RUN);
    provider.has_had(1).await;
    interrupt(&mut child).await;
    ends(child, 130).await.says("1 of 40 done");
}

#[tokio::test]
async fn a_slow_call_keeps_its_lease_and_status_sees_it() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 3, "");
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("'1s'", "'3s'"));
    provider.freeze(true);
    let first = bench.spawn(RUN);
    provider.has_had(3).await;
    let second = bench.spawn(RUN);
    sleep(Duration::from_secs(5)).await;
    let status = bench.run("batch status --store out.queue.db --json", 0).await;
    assert_eq!(serde_json::from_str::<Value>(&status.stdout).unwrap()["leased"], 3);
    provider.freeze(false);
    for worker in [first, second] {
        ends(worker, 0).await;
    }
    assert_eq!(provider.count(), 3);
}

#[tokio::test]
async fn a_lost_database_pauses_a_job_that_then_resumes() {
    let (server, provider) = (Postgres::start(), Provider::start(echo).await);
    let bench = Bench::new(&provider, 100, "");
    let run = format!("{RUN} --store {}", server.url().replace("postgres@", "postgres:s3cret@"));
    provider.freeze(true);
    let child = bench.spawn(&run);
    provider.has_had(CONCURRENCY).await;
    server.crash();
    provider.freeze(false);
    let ended = ends(child, 3).await;
    assert!(!ended.says("cannot use the store postgres://").stderr.contains("s3cret"));
    ended.says("waiting: the store has saved nothing");
    assert_eq!(provider.count(), CONCURRENCY, "no call is made whose answer could not be kept");

    server.restart();
    bench.run(&run, 0).await;
    bench.assert_answered(0..100);
}

#[tokio::test]
async fn a_disk_that_takes_no_more_pauses_a_job_that_then_resumes() {
    let provider = Provider::start(|call| echo(call).map(|body| body + &" ".repeat(20_000))).await;
    let bench = Bench::new(&provider, 200, "");
    // A limit on the size of files fails writes as a full disk does, and needs no privilege.
    ends(bench.spawn_after("trap '' XFSZ; ulimit -f 2000", RUN), 3)
        .await
        .says("cannot use the store out.queue.db");
    assert!((1..200).contains(&provider.count()));
    bench.run(RUN, 0).await;
    bench.assert_answered(0..200);
    assert!(provider.count() <= 200 + CONCURRENCY);
}
