//! No file or answer is lost, and nothing changes without a warning.

use crate::bench::{Bench, RUN};
use crate::provider::{Provider, echo};

const MAKE: &str = "batch make table.csv --model m --prompt '{{text}}' --output";
const TABLE: &str = "id,text\nr1,good\n";

#[tokio::test]
async fn no_command_replaces_a_file_that_it_did_not_write() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 2, "");
    bench.write("table.csv", TABLE);
    bench.run(RUN, 0).await;
    let export = "batch export --store out.queue.db --output";
    let (run, errors) = (RUN.replace(" out.jsonl", ""), format!("{RUN} --errors"));
    for (command, name, mine) in [
        (&*run, "mine.csv", TABLE),
        (&run, "saved-again.csv", "\u{feff}custom_id,answer,flaw,error\r\nid-0,corrected,,\r\n"),
        (&errors, "mine.jsonl", &bench.read("in.jsonl")),
        (export, "openai.jsonl", r#"{"id":"batch_req_67a1f0","custom_id":"a_1"}"#),
        (MAKE, "mine.jsonl", &bench.read("in.jsonl")),
        (MAKE, "answers.jsonl", &bench.read("out.jsonl")),
    ] {
        bench.write(name, mine);
        bench.run(&format!("{command} {name}"), 2).await.says("already there");
        assert_eq!(bench.read(name), mine);
    }
    assert_eq!(provider.count(), 2);

    for (command, name) in [(MAKE, "made.jsonl"), (export, "a.csv"), (export, "a.tsv"), (export, "a.jsonl")] {
        bench.write(name, "");
        for _ in 0..2 {
            assert!(!bench.run(&format!("{command} {name}"), 0).await.stderr.contains("warning"));
        }
    }
}

#[tokio::test]
async fn a_file_has_the_format_of_its_name_or_is_refused() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 1, "");
    bench.write("table.csv", TABLE);
    for name in ["out.xlsx", "out.JSON", "out.parquet", "out.csv.gz"] {
        bench.run(&RUN.replace("out.jsonl", name), 2).await.says("does not write that format");
    }
    bench.run(&format!("{MAKE} requests.csv"), 2).await.says(".jsonl");
    assert_eq!(provider.count(), 0);
    bench.run(&RUN.replace("out.jsonl", "out.tsv"), 0).await;
    assert!(bench.read("out.tsv").ends_with("\"error\"\n\"id-0\"\t\"re: item 0\"\t\"\"\t\"\"\n"));
}

#[tokio::test]
async fn a_limit_on_a_finished_job_keeps_its_output() {
    let bench = Bench::new(&Provider::start(echo).await, 6, "");
    bench.run(RUN, 0).await;
    assert!(!bench.run(&format!("{RUN} --limit 2"), 0).await.stderr.contains("--limit"));
    bench.assert_answered(0..6);
}

#[tokio::test]
async fn answers_that_the_job_does_not_have_are_set_aside() {
    let provider = Provider::start(echo).await;
    for ending in ["csv", "jsonl"] {
        let (bench, run) = (Bench::new(&provider, 6, ""), RUN.replace("out.jsonl", &format!("out.{ending}")));
        bench.run(&format!("{run} --limit 3"), 0).await;
        assert!(!bench.run(&run, 0).await.stderr.contains("warning"));
        let (whole, aside) = (bench.read(&format!("out.{ending}")), format!("out.old-1.{ending}"));
        bench.run(&format!("{run} --store new.db --limit 2"), 0).await.says(&aside);
        assert_eq!(bench.read(&aside), whole);
    }
}

#[tokio::test]
async fn an_id_that_is_changed_is_pointed_out() {
    let bench = Bench::new(&Provider::start(echo).await, 0, "");
    bench.write("table.csv", "id,text\n -xYz_12,good\n");
    bench.run(&format!("{MAKE} in.jsonl --id-column id"), 0).await.says("around 1 id (first: \"-xYz_12\")");
    let run = RUN.replace("out.jsonl", "out.csv");
    bench.run(&run, 0).await.says("apostrophe was put before 1 cell (first: the custom_id of \"-xYz_12\")");
}

#[tokio::test]
async fn a_spend_limit_holds_over_runs() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 500, "spend = { limit = 0.5, per = 'month' }");
    bench.run(RUN, 3).await;
    let paid_for = provider.count();
    bench.run(RUN, 3).await.says("budget_exceeded");
    assert!((1..=25).contains(&paid_for) && provider.count() == paid_for, "{paid_for}");
}
