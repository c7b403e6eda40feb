//! Nothing is paid for twice, on either store.

use std::time::Duration;

use evenkeel_testkit::Postgres;
use serde_json::{Value, json};
use sqlx::{AnyConnection, Connection};

use crate::bench::{Bench, CONCURRENCY, RUN, ends};
use crate::provider::{Provider, answer, echo, failure};
use crate::tables::{ASK, repeat};

/// Each promise is a function of the `--store` option's value.
macro_rules! on_both_stores {
    ($($promise:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $promise() {
                super::$promise("queue.db").await;
            })*
        }

        /// One server for all, because starting one takes longer than the suite.
        #[tokio::test]
        async fn postgres_keeps_every_promise() {
            let server = Postgres::start();
            $(
                println!("{}", stringify!($promise));
                $promise(&server.url()).await;
                server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
            )*
        }
    };
}

on_both_stores!(
    only_what_is_new_is_asked,
    a_sample_grows_and_other_rows_wait,
    workers_that_start_together_share_the_table,
    kills_lose_no_row_and_repeat_only_calls_in_flight,
    an_update_carries_each_rows_own_result,
    stores_that_were_written_before_resume,
    a_job_of_the_first_release_goes_on_and_can_be_updated,
);

async fn only_what_is_new_is_asked(store: &str) {
    let provider = Provider::start(repeat).await;
    let (bench, ask) = (Bench::with_table(&provider, [0, 1, 2, 1]), format!("{ASK} --store {store}"));
    bench.run(&ask, 0).await.says("3 rows to ask (1 the same as another)");
    bench.assert_labelled([0, 1, 2, 1]);
    for items in [&[3, 2, 0][..], &[0, 1, 2, 3]] {
        bench.write_table(items.iter().copied());
        bench.run(&ask, 0).await;
        bench.assert_labelled(items.iter().copied());
        assert_eq!(provider.count(), 4);
    }
    bench.run(&ask.replace("{{text}}", "Now {{text}}"), 0).await.says("4 rows will be asked again");
    bench.run(&ask, 0).await;
    bench.run(&ask.replace("out.csv", "other.tsv"), 0).await;
    assert_eq!(provider.count(), 8);
    bench.run(&format!("batch status --store {store} --job out"), 0).await.says("4 of 4 done");
    bench.run(&format!("batch export --store {store} --job out --output x.csv"), 2).await.says("--limit 0");

    bench.write("evenkeel.toml", &(bench.read("evenkeel.toml") + "\nmodel = 'new'"));
    bench.run(&ask, 0).await.says("This job has answers from \"m\" at");
    bench.run(&ask.replace("out.csv", "third.csv"), 0).await.says("0 rows to ask");
    bench.run(&format!("{ask} --job afresh"), 0).await;
    assert_eq!(provider.count(), 16);
}

async fn a_sample_grows_and_other_rows_wait(store: &str) {
    let provider =
        Provider::start(
            |call| if call.number < 4 { repeat(call) } else { failure(429, "insufficient_quota") },
        )
        .await;
    let (bench, ask) = (Bench::with_table(&provider, 0..60), format!("{ASK} --store {store}"));
    bench.run(&format!("{ask} --limit 4"), 0).await;
    // This leaves every other row in the queue.
    bench.run(&ask, 3).await.says("4 answered");
    provider.switch(repeat);
    let before = provider.count();
    bench.run(&format!("{ask} --limit 0"), 0).await.says("4 answered");
    bench.run(&format!("{ask} --limit 6"), 0).await.says("6 answered, 0 failed, 54 not asked");
    bench.write_table(10..60);
    bench.run(&format!("{ask} --sample 5"), 0).await.says("5 answered");
    bench.write_table((10..60).rev());
    bench.run(&format!("{ask} --sample 8"), 0).await.says("8 answered");
    assert_eq!(provider.count() - before, 2 + 8);
}

async fn workers_that_start_together_share_the_table(store: &str) {
    let provider = Provider::start(repeat).await;
    let (bench, ask) = (Bench::with_table(&provider, 0..300), format!("{ASK} --store {store}"));
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("'1s'", "'1h'"));
    for worker in [bench.spawn(&ask), bench.spawn(&ask)] {
        ends(worker, 0).await;
    }
    bench.assert_labelled(0..300);
    assert_eq!(provider.count(), 300);
    bench.run(&format!("batch status --store {store}"), 0).await.says("300 of 300 done");
}

async fn kills_lose_no_row_and_repeat_only_calls_in_flight(store: &str) {
    const ROWS: usize = 900;
    const KILLS: usize = 20;
    // Every third row's first answer is bad, so that kills fall between an answer and its repair too.
    let provider = Provider::start(|call| {
        let is_third = call.prompt[5..].parse::<usize>().unwrap().is_multiple_of(3);
        if is_third && call.body["messages"][1].is_null() { answer(call, "{}") } else { repeat(call) }
    })
    .await;
    let (bench, ask) = (Bench::with_table(&provider, 0..ROWS), format!("{ASK} --store {store}"));
    // A run that waited for the dead leases would never end.
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("'1s'", "'1h'"));
    let mut rng = fastrand::Rng::with_seed(16);
    for kill in 1..=KILLS as u64 {
        let (goal, mut child) = (provider.count() + rng.usize(1..50), bench.spawn(&ask));
        // The first fall somewhere in starting, making the tables or loading.
        let moment = Duration::from_millis(if kill <= 6 { rng.u64(..60 * kill) } else { 180_000 });
        let _ = tokio::time::timeout(moment, provider.has_had(goal)).await;
        provider.freeze(true);
        child.kill().await.unwrap();
        provider.freeze(false);
        assert!(!bench.path("out.csv").exists());
    }
    bench.run(&ask, 0).await;
    bench.assert_labelled(0..ROWS);
    let repeated = provider.count() - ROWS - ROWS / 3;
    assert!(repeated <= KILLS * CONCURRENCY, "{repeated}");
    println!("{KILLS} kills repeated {repeated} calls");
}

async fn an_update_carries_each_rows_own_result(store: &str) {
    let provider = Provider::start(|call| answer(call, &format!("{}{}", call.prompt, call.number))).await;
    let (bench, run) = (Bench::new(&provider, 0, ""), format!("{RUN} --store {store}"));
    let answers = async |rows: &[(&str, &str)], flags: &str| {
        let line = |(id, prompt): &(&str, &str)| {
            let body = json!({"model": "m", "messages": [{"content": prompt}]});
            format!("{}\n", json!({"custom_id": id, "url": "/v1/chat/completions", "body": body}))
        };
        bench.write("in.jsonl", &rows.iter().map(line).collect::<String>());
        let said = bench.run(&format!("{run} {flags}"), 0).await.stdout;
        let text = |row: &Value| {
            row["response"]["body"]["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
        };
        (bench.rows("out.jsonl").iter().map(text).collect::<Vec<_>>(), said)
    };
    let (first, _) = answers(&[("1", "a"), ("2", "a"), ("3", "b")], "").await;
    let edited = [("2", "a"), ("1", "a"), ("3", "c")];
    assert!(answers(&edited, "--update --dry-run").await.1.starts_with("Rows    1\n"));
    bench.run(&run, 2).await.says("--update");
    assert_eq!(answers(&edited, "--update").await.0, [&first[1], &first[0], "c3"]);
    assert_eq!(
        answers(&[("9", "b"), ("1", "a"), ("5", "d")], "--update --limit 2").await.0,
        [&*first[2], &first[0]]
    );
    bench.run(&format!("{run} --dry-run"), 0).await.says("Rows    1\n");
    bench
        .run(&format!("batch status --store {store}"), 0)
        .await
        .says("in.jsonl: 2 of 3 done")
        .says("$0.0800");
    assert_eq!(provider.count(), 4);
}

/// Puts a fixture in place of the store, and then makes these changes to it.
async fn restore(bench: &Bench, provider: &Provider, store: &str, name: &str, changes: &str) {
    let (url, dialect, before, after) = match store.contains("://") {
        true => (
            store.to_owned(),
            "postgres",
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public;",
            "SELECT setval('evenkeel_batch_jobs_job_seq', 1)",
        ),
        false => (format!("sqlite://{}?mode=rwc", bench.path(store).display()), "sqlite", "", ""),
    };
    let fixture = format!("{}/tests/fixtures/batch/{name}.{dialect}.sql", env!("CARGO_MANIFEST_DIR"));
    let fixture =
        std::fs::read_to_string(fixture).unwrap().replace("http://provider.invalid/v1", &provider.url);
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(&url).await.unwrap();
    let statements = sqlx::AssertSqlSafe(format!("{before}{fixture}{changes}{after}"));
    sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

async fn stores_that_were_written_before_resume(store: &str) {
    // The first release's store has none of the tables that `batch ask` needs.
    for (name, turns) in [("store-v1", &[1, 1][..]), ("table-v1", &[3]), ("table-v2", &[3])] {
        let provider = Provider::start(repeat).await;
        let bench = Bench::with_table(&provider, 0..2);
        restore(&bench, &provider, store, name, "").await;
        bench.run(&format!("{ASK} --store {store}"), 0).await;
        bench.assert_labelled(0..2);
        let sent: Vec<_> =
            provider.calls().iter().map(|call| call.body["messages"].as_array().unwrap().len()).collect();
        assert_eq!(sent, turns);
    }
}

/// The fixture has an answer, a dead letter and a leased row. They are given real requests, and those requests' digest.
async fn a_job_of_the_first_release_goes_on_and_can_be_updated(store: &str) {
    const DIGEST: &str = "7e5552ad9407c3c27f23594054ea20f2ea24e378d8553b6f5d0eda87854ad39c";
    let provider = Provider::start(echo).await;
    let (bench, run) = (Bench::new(&provider, 0, ""), format!("{RUN} --store {store}"));
    let body = |id: &str| format!(r#"{{"model":"m","messages":[{{"content":"{id}"}}]}}"#);
    let line =
        |id| format!("{{\"custom_id\":\"{id}\",\"url\":\"/v1/chat/completions\",\"body\":{}}}\n", body(id));
    let bytes = if store.contains("://") { "BYTEA" } else { "BLOB" };
    let changes = format!(
        "UPDATE evenkeel_batch_jobs SET name = 'in.jsonl', digest = '{DIGEST}';
         UPDATE evenkeel_batch_lines SET body = CAST('{}' AS {bytes});",
        body("' || custom_id || '")
    );
    restore(&bench, &provider, store, "store-v1", &changes).await;
    for (input, flag, answered) in
        [(["a", "b", "c"], "", ["a", "c"]), (["c", "b", "a"], "--update", ["c", "a"])]
    {
        bench.write("in.jsonl", &input.map(line).concat());
        bench.run(&format!("{run} {flag}"), 1).await;
        assert_eq!(
            Vec::from_iter(bench.rows("out.jsonl").iter().map(|row| row["custom_id"].clone())),
            answered
        );
        assert_eq!(bench.rows("out.errors.jsonl")[0]["custom_id"], "b");
        assert_eq!(provider.count(), 1);
    }
}

#[tokio::test]
async fn make_takes_a_prompt_file_settings_and_an_encoding() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 0, "");
    std::fs::write(bench.path("table.csv"), b"text\ncaf\xe9\n").unwrap();
    bench.write("prompt.txt", "\u{feff}Rate:\r\n{{text}}\r\n");
    let make = r#"batch make table.csv --model m --prompt-file prompt.txt --output in.jsonl --set 'x={"b": 1.0, "a": 2}'"#;
    bench.run(make, 2).await.says("--encoding");
    for _ in 0..2 {
        bench.run(&format!("{make} --encoding latin-1"), 0).await;
    }
    let body = r#"{"messages":[{"content":"Rate:\ncafé","role":"user"}],"model":"m","x":{"b":1.0,"a":2}}"#;
    assert!(bench.read("in.jsonl").contains(body), "{}", bench.read("in.jsonl"));
}
