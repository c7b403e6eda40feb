//! An answer counts only for the address, the model and the request that gave it.

use serde_json::json;
use sqlx::{AnyConnection, Connection};

use crate::bench::{Bench, RUN};
use crate::provider::{Call, Provider, answer, echo, failure};

const ASK: &str = "batch ask in.csv --config evenkeel.toml --output out.csv --model m --prompt '{{text}}'";

fn by_model(call: &Call) -> http::Response<String> {
    match call.body["model"].as_str().unwrap() {
        "misspelt" => failure(404, "model_not_found"),
        model => answer(call, &format!("by {model}")),
    }
}

/// Deployments on default settings, in the order in which they are tried.
fn deploy(bench: &Bench, deployments: &[(&Provider, &str)]) {
    let section = |(n, (provider, model)): (usize, &(&Provider, &str))| {
        format!("[deployments.d{n}]\nbase_url = '{}'\nmodel = '{model}'\n", provider.url)
    };
    bench.write("evenkeel.toml", &deployments.iter().enumerate().map(section).collect::<String>());
}

fn bench(provider: &Provider) -> Bench {
    let bench = Bench::new(provider, 1, "");
    bench.write_table([0]);
    bench
}

#[tokio::test]
async fn another_model_or_address_is_asked_again_and_going_back_costs_nothing() {
    for (command, flag) in [(ASK.to_owned(), ""), (RUN.replace("out.jsonl", "out.csv"), "--update")] {
        let (mock, real) = (Provider::start(by_model).await, Provider::start(by_model).await);
        let bench = bench(&mock);
        for (round, (provider, model, calls)) in
            [(&mock, "a", 1), (&real, "a", 2), (&real, "b", 3), (&real, "a", 3)].into_iter().enumerate()
        {
            deploy(&bench, &[(provider, model)]);
            if (1..3).contains(&round) && !flag.is_empty() {
                bench.run(&command, 2).await.says("another model or address");
            }
            bench.run(&format!("{command} {flag}"), 0).await;
            assert!(bench.read("out.csv").contains(&format!("by {model}")));
            assert_eq!(mock.count() + real.count(), calls);
        }
    }
}

#[tokio::test]
async fn a_fallback_is_named_and_its_answer_lasts_only_while_it_stands_in_for_the_same_model() {
    let provider = Provider::start(by_model).await;
    let bench = bench(&provider);
    deploy(&bench, &[(&provider, "misspelt"), (&provider, "tiny")]);
    for _ in 0..2 {
        bench.run(ASK, 0).await.says("1 answered by the fallback tiny");
        assert!(bench.read("out.csv").ends_with("answer,answered_by,error\nr0,item 0,by tiny,tiny,\n"));
        bench.run(RUN, 0).await.says("1 answered by the fallback tiny");
        assert_eq!(bench.rows("out.jsonl")[0]["answered_by"], "tiny");
        assert_eq!(provider.count(), 4);
    }
    bench.run("batch export --store out.queue.db --job in.jsonl --output sheet.csv", 0).await;
    assert!(bench.read("sheet.csv").ends_with("\"answered_by\"\n\"id-0\",\"by tiny\",\"\",\"\",\"tiny\"\n"));

    deploy(&bench, &[(&provider, "right"), (&provider, "tiny")]);
    bench.run(ASK, 0).await;
    assert!(bench.read("out.csv").ends_with("answer,error\nr0,item 0,by right,\n"));
}

#[tokio::test]
async fn outputs_in_two_folders_are_two_jobs() {
    let bench = bench(&Provider::start(echo).await);
    for folder in ["may", "june"] {
        std::fs::create_dir(bench.path(folder)).unwrap();
        for command in [ASK, RUN] {
            bench.run(&command.replace("--output ", &format!("--store jobs.db --output {folder}/")), 0).await;
        }
    }
    let status = bench.run("batch status --store jobs.db", 0).await;
    status.says("table/may/out: ").says("table/june/out: ").says("may/in.jsonl: ").says("june/in.jsonl: ");
}

#[tokio::test]
async fn the_order_of_a_schemas_properties_is_part_of_a_request_and_no_other_order_is() {
    let provider = Provider::start(echo).await;
    let bench = bench(&provider);
    for (schema, calls) in [
        (r#"{"type":"object","properties":{"why":{},"answer":{}}}"#, 1),
        (r#"{"properties":{"why":{},"answer":{}},"type":"object"}"#, 1),
        (r#"{"properties":{"answer":{},"why":{}},"type":"object"}"#, 2),
    ] {
        let line =
            json!({"custom_id": "a", "url": "/v1/chat/completions", "body": {"model": "m", "schema": 0}});
        bench.write("in.jsonl", &line.to_string().replace(":0", &format!(":{schema}")));
        bench.run(&format!("{RUN} --update"), 0).await;
        assert_eq!(provider.count(), calls);
    }
}

/// The fixture is of this command, run on one row and then updated to another.
#[tokio::test]
async fn a_version_1_job_keeps_its_answers_its_source_and_its_hashes() {
    let (provider, other) = (Provider::start(echo).await, Provider::start(echo).await);
    let bench = bench(&provider);
    let fixture = include_str!("../fixtures/batch/updated-v1.sqlite.sql")
        .replace("http://provider.invalid/v1", &provider.url);
    sqlx::any::install_default_drivers();
    let mut store = AnyConnection::connect(&format!("sqlite://{}?mode=rwc", bench.path("jobs.db").display()))
        .await
        .unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(fixture)).execute(&mut store).await.unwrap();
    store.close().await.unwrap();
    std::fs::create_dir(bench.path("may")).unwrap();
    let run = async |provider: &Provider, prompt: &str, flag: &str, code| {
        let body = format!(
            r#"{{"model":"m","messages":[{{"content":"{prompt}"}}],"schema":{{"properties":{{"b":{{}},"a":{{}}}}}}}}"#
        );
        bench
            .write("in.jsonl", &format!(r#"{{"custom_id":"a","url":"/v1/chat/completions","body":{body}}}"#));
        let command = "batch run in.jsonl --store jobs.db --output may/out.jsonl";
        bench.run(&format!("{command} --upstream {} {flag}", provider.url), code).await
    };
    run(&other, "second", "", 2).await.says("another model or address");
    for (prompt, flag) in [("second", ""), ("first", "--update"), ("second", "--update")] {
        run(&provider, prompt, flag, 0).await;
        assert!(bench.read("may/out.jsonl").contains(&format!("stored: {prompt}")));
    }
    assert_eq!(provider.count() + other.count(), 0);
}

#[tokio::test]
async fn a_damaged_store_is_refused_and_left_as_it_is() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 200, "");
    bench.run(&format!("{RUN} --limit 100"), 0).await;
    let sound = std::fs::read(bench.path("out.queue.db")).unwrap();
    let mut scratched = sound.clone();
    scratched[sound.len() - 4096..].fill(0xff);
    for damaged in [&scratched[..], &sound[..sound.len() / 2], &sound[1..]] {
        std::fs::write(bench.path("out.queue.db"), damaged).unwrap();
        bench.run(RUN, 2).await.says("cannot use the store out.queue.db");
        assert!(std::fs::read(bench.path("out.queue.db")).unwrap() == damaged);
    }
    assert_eq!(provider.count(), 100);
}
