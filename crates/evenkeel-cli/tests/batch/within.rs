//! `--within`: no row is lost or paid for twice, and nothing is left at the provider.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel_testkit::Postgres;
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection};

use crate::batch_api::{Batch, BatchApi};
use crate::bench::{Bench, ends, in_time};
use crate::provider::{Provider, echo};
use crate::tables::ASK;

/// Each answer costs a cent in a batch.
async fn start(rows: usize, settings: &str) -> (Bench, BatchApi) {
    let (bench, api) = (Bench::with_table(&Provider::start(echo).await, 0..rows), BatchApi::start().await);
    let price = "{ input = 1000.0, output = 2000.0 }";
    bench.write(
        "evenkeel.toml",
        &format!("[deployments.only]\nbase_url = '{}'\nprice = {price}\n{settings}", api.url),
    );
    (bench, api)
}

impl BatchApi {
    /// Gives how many answers were billed in batches, and how many as ordinary calls.
    #[track_caller]
    fn assert_clean(&self) -> (usize, usize) {
        let mut account = self.account.lock();
        account.work();
        let different: BTreeSet<_> = account.bill.iter().map(|(prompt, turns, _)| (prompt, turns)).collect();
        assert_eq!(different.len(), account.bill.len(), "a row was paid for twice");
        assert!(account.files.is_empty() && account.batches.iter().all(|batch| batch.is_deleted));
        let batched = account.bill.iter().filter(|(.., is_batched)| *is_batched).count();
        (batched, account.bill.len() - batched)
    }

    /// Starts the command, and kills it while its batch runs.
    async fn leave_a_batch(&self, bench: &Bench, command: &str) {
        self.account.lock().is_stalled = true;
        let mut child = bench.spawn(command);
        self.is_polled().await;
        child.kill().await.unwrap();
    }
}

async fn status(bench: &Bench, store: &str) -> Value {
    serde_json::from_str(&bench.run(&format!("batch status --json --store {store}"), 0).await.stdout).unwrap()
}

/// `EVENKEEL_KILL_SEED` tries other moments.
async fn survives_kills(store: &str, api_name: &str) {
    const ROUNDS: usize = 10;
    let seed = std::env::var("EVENKEEL_KILL_SEED").map_or(25, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let (bench, api) = start(0, "[spend]\nlimit = 1000").await;
    // Each new --within starts the time again, so a slow machine makes no ordinary calls.
    let ask = |round: usize| {
        format!(
            "{ASK} --store {store} --api {api_name} --max-tokens 5 --max-cost 500 --within {}s",
            40 + round
        )
    };
    for round in 1..=ROUNDS {
        bench.write_table(0..10 * round);
        let (mut log, mut workers) =
            (api.log.subscribe(), [bench.spawn(&ask(round)), bench.spawn(&ask(round))]);
        let goal = log.borrow().len() + rng.usize(2..12);
        let [first, second] = &mut workers;
        tokio::select! {
            _ = in_time(log.wait_for(|log| log.len() >= goal)) => {}
            _ = async { (first.wait().await, second.wait().await) } => {}
        }
        tokio::time::sleep(Duration::from_micros(rng.u64(..8000))).await;
        for worker in &mut workers {
            let _ = worker.start_kill();
        }
        for worker in &mut workers {
            worker.wait().await.unwrap();
        }
    }
    for worker in [bench.spawn(&ask(0)), bench.spawn(&ask(0))] {
        ends(worker, 0).await;
    }
    bench.assert_labelled(0..10 * ROUNDS);
    assert_eq!(api.assert_clean(), (11 * ROUNDS, 0));
    assert_eq!(status(&bench, store).await["cost"], 1.1);

    // The spend limit has that cost too, and nothing is still set aside.
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("limit = 1000", "limit = 1.1001"));
    bench.write_table([1000]);
    let refusal = bench.run(&format!("{ASK} --store {store} --max-tokens 5"), 3).await;
    assert!(!refusal.says("$1.1 is spent").stderr.contains("not known"));
}

#[tokio::test]
async fn kills_of_two_workers_lose_no_row_and_pay_for_none_twice_on_sqlite() {
    tokio::join!(survives_kills("queue.db", "chat"), survives_kills("queue.db", "messages"));
}

#[tokio::test]
async fn kills_of_two_workers_lose_no_row_and_pay_for_none_twice_on_postgres() {
    let servers = [Postgres::start(), Postgres::start()];
    let urls = servers.each_ref().map(Postgres::url);
    tokio::join!(survives_kills(&urls[0], "chat"), survives_kills(&urls[1], "messages"));
}

#[tokio::test]
async fn repeated_foreign_and_broken_results_change_nothing() {
    for api_name in ["chat", "messages"] {
        let (bench, api) = start(5, "").await;
        api.account.lock().spoil = Some(|lines| {
            let mut failed: Value = serde_json::from_str(&lines[0]).unwrap();
            failed["response"]["status_code"] = 400.into();
            failed["result"] = json!({"type": "expired"});
            let foreign = lines[1].replace("evenkeel-", "evenkeel-0").replace("item", "foreign");
            let beyond = lines[1].replacen("-3\"", "-9\"", 1).replace("item", "beyond");
            let repeats = lines.iter().map(|line| line.replace("item", "repeated"));
            [failed.to_string(), foreign, beyond, lines[2][..40].into(), "\0".into()]
                .into_iter()
                .chain(lines.clone())
                .chain(repeats)
                .collect()
        });
        bench.run(&format!("{ASK} --api {api_name} --within 40s"), 0).await;
        bench.assert_labelled(0..5);
        assert_eq!(api.assert_clean(), (5, 0));
        assert_eq!(status(&bench, "out.queue.db").await["cost"], 0.05);
    }
}

#[tokio::test]
async fn results_that_stay_cut_pause_the_job_until_they_are_whole_or_given_up() {
    for (flag, ordinary) in [("", 0), ("--redrive", 2)] {
        let (bench, api) = start(5, "").await;
        api.account.lock().spoil = Some(|lines| [&lines[..3], &[lines[3][..60].into()]].concat());
        bench.run(&format!("{ASK} --within 30s"), 3).await.says("3 answered").says("--redrive");
        assert_eq!(api.account.lock().bill.len(), 5);
        api.account.lock().spoil.take_if(|_| flag.is_empty());
        bench.run(&format!("{ASK} {flag}"), 0).await;
        bench.assert_labelled(0..5);
        assert_eq!(api.account.lock().bill.len(), 5 + ordinary);
    }
}

#[tokio::test]
async fn what_is_late_gets_ordinary_calls_unless_the_money_does_not_cover_them() {
    let (bench, api) = start(4, "").await;
    api.account.lock().is_stalled = true;
    let ask = format!("{ASK} --max-tokens 1000 --within 6s");
    bench.run(&format!("{ask} --max-cost 6"), 3).await.says("left running");
    assert_eq!(status(&bench, "out.queue.db").await["submitted"], 4);
    assert!(!api.account.lock().batches[0].is_cancelled);
    bench.run(&ask, 0).await;
    bench.assert_labelled(0..4);
    assert_eq!(api.assert_clean(), (1, 3));
}

#[tokio::test]
async fn a_change_while_a_batch_runs_asks_only_what_is_new() {
    let (bench, api) = start(4, "").await;
    api.leave_a_batch(&bench, &format!("{ASK} --max-tokens 50 --within 60s")).await;
    api.account.lock().is_stalled = false;
    for items in [&[5, 3, 2][..], &[0, 1, 2, 3]] {
        bench.write_table(items.iter().copied());
        bench.run(&format!("{ASK} --max-tokens 99 --within 60s"), 0).await;
        bench.assert_labelled(items.iter().copied());
    }
    assert_eq!(api.assert_clean(), (5, 0));
}

/// Python's calls are such temporary jobs, and have another name for each version of a frame.
#[tokio::test]
async fn rows_in_another_jobs_batch_are_not_paid_for_again() {
    let server = Postgres::start();
    for store in ["queue.db", &server.url()] {
        let (bench, api) = start(4, "").await;
        let ask = format!("{ASK} --store {store} --temporary-output --within 60s");
        let earlier = ask.replace("out.csv", "earlier.csv");
        api.account.lock().is_stalled = true;
        let mut running = bench.spawn(&earlier);
        api.is_polled().await;
        bench.write_table([5, 3, 2]);
        bench.run(&ask, 2).await.says("Finish that job first");
        running.kill().await.unwrap();
        api.account.lock().is_stalled = false;
        bench.run(&format!("{ASK} --store {store}"), 2).await.says("Finish that job first");
        bench.run(&ask, 0).await;
        bench.assert_labelled([5, 3, 2]);
        bench.write_table(0..4);
        bench.run(&earlier, 0).await.says("4 answered before");
        assert_eq!(api.assert_clean(), (5, 0));
    }
}

#[tokio::test]
async fn a_dry_run_halves_the_price_once_for_a_batch_or_the_flex_tier() {
    let (bench, api) = start(500, "").await;
    let ask = format!("batch ask in.csv --output out.csv --upstream {} --model gpt-5-mini", api.url);
    let dollars = async |flags: &str| {
        let command = format!("{ask} --prompt '{{{{text}}}}' --max-tokens 200 --dry-run {flags}");
        let said = bench.run(&command, 0).await.stdout;
        said.split('$').nth(1).unwrap().split([' ', ';']).next().unwrap().parse::<f64>().unwrap()
    };
    let (full, flex) = (dollars("").await, r#"--set 'service_tier="flex"'"#);
    for flags in ["--within 8h", flex, &format!("--within 8h {flex}")] {
        assert!((full / dollars(flags).await - 2.0).abs() < 0.01, "{flags}");
    }
}

#[tokio::test]
async fn a_batch_for_another_prompt_or_model_is_cancelled_and_its_answers_are_not_used() {
    for (prompt, setting) in [("{{id}}", ""), ("{{text}}", "model = 'other'")] {
        let (bench, api) = start(3, "").await;
        api.leave_a_batch(&bench, &format!("{ASK} --within 60s")).await;
        bench.write("evenkeel.toml", &(bench.read("evenkeel.toml") + setting));
        bench.run(&ASK.replace("{{text}}", prompt), 0).await.says("3 answered");
        let account = api.account.lock();
        assert!(account.batches[0].is_cancelled && account.batches[0].is_deleted);
        assert_eq!(account.bill.iter().filter(|(.., is_batched)| !is_batched).count(), 3);
    }
}

#[tokio::test]
async fn a_deployment_that_translates_and_renames_submits_what_it_would_have_sent() {
    let (bench, api) = start(2, "translate_to = 'messages'\nmodel = 'claude-haiku-4-5'").await;
    bench.run(&format!("{ASK} --within 40s"), 0).await;
    bench.assert_labelled(0..2);
    assert_eq!(api.assert_clean(), (2, 0));
    assert_eq!(api.account.lock().batches[0].rows[0]["params"]["model"], "claude-haiku-4-5");

    bench.write(
        "evenkeel.toml",
        &bench.read("evenkeel.toml").replace("'messages'", "'gemini'").replace("claude", "gemini"),
    );
    bench.run(&format!("{ASK} --within 40s"), 3).await.says("has no Batch API");
}

#[tokio::test]
async fn a_batch_in_a_store_of_version_3_is_collected() {
    let server = Postgres::start();
    sqlx::any::install_default_drivers();
    for fixture in [
        include_str!("../fixtures/batch/table-v3.sqlite.sql"),
        include_str!("../fixtures/batch/table-v3.postgres.sql"),
    ] {
        let (bench, api) = start(2, "").await;
        let body = json!({"messages": [{"content": "item 1"}]});
        let row =
            json!({"custom_id": "evenkeel-000000000000002a-1", "url": "/v1/chat/completions", "body": body});
        api.account.lock().batches.push(Batch { rows: vec![row], metadata: json!({}), ..Batch::default() });
        let (store, url) = match fixture.contains("BYTEA") {
            true => (server.url(), server.url()),
            false => ("queue.db".into(), format!("sqlite://{}?mode=rwc", bench.path("queue.db").display())),
        };
        let mut connection = AnyConnection::connect(&url).await.unwrap();
        let statements = sqlx::AssertSqlSafe(fixture.replace("http://provider.invalid/v1", &api.url));
        sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        bench.run(&format!("{ASK} --store {store}"), 0).await;
        bench.assert_labelled(0..2);
        assert_eq!(api.assert_clean(), (1, 0));
    }
}

#[tokio::test]
async fn the_demo_has_both_batch_apis() {
    let (bench, _) = start(20, "").await;
    for api_name in ["chat", "messages"] {
        let ask = ASK.replace("--config evenkeel.toml", "--demo");
        bench.run(&format!("{ask} --api {api_name} --within 30s"), 0).await.says("20 answered");
    }
}
