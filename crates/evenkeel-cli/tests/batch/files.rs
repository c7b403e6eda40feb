//! What goes in and what comes out.

use crate::bench::{Bench, RUN, hears};
use crate::provider::{Provider, echo};

#[tokio::test]
async fn a_sheet_comes_back_as_a_sheet_through_each_api() {
    let provider = Provider::start(echo).await;
    for api in ["chat", "responses", "messages", "embeddings"] {
        let bench = Bench::new(&provider, 0, "");
        bench.write("table.csv", "\u{feff}id;text\r\n;\r\n=1+1;\"é \"\"{{id}}\"\"\nb\"\r\n");
        let make = "batch make table.csv --model m --prompt '{{text}}' --id-column id --output in.jsonl";
        bench.run(&format!("{make} --api {api}"), 0).await;
        bench.run(RUN, 0).await;
        bench.run("batch export --store out.queue.db --output out.csv", 0).await;

        let answer = if api == "embeddings" { "[0.5,-1.0]" } else { "re: é \"\"{{id}}\"\"\nb" };
        assert_eq!(
            bench.read("out.csv").split_once('\n').unwrap().1,
            format!("\"'=1+1\",\"{answer}\",\"\",\"\"\n")
        );
        let call = provider.calls().pop().unwrap();
        assert_eq!(
            call.headers.get("anthropic-version").is_some_and(|version| version == "2023-06-01"),
            api == "messages"
        );
    }
}

#[tokio::test]
async fn a_row_with_nothing_for_the_prompt_is_left_out() {
    let bench = Bench::new(&Provider::start(echo).await, 0, "");
    bench.write("table.csv", "id,text,price\na,hi,1\nTotal,,1\n");
    let make = "batch make table.csv --model m --prompt '{{text}}' --id-column id --output in.jsonl";
    bench.run(make, 0).await.says("left out 1 row (first: line 3)");
    assert_eq!(bench.rows("in.jsonl").len(), 1);
}

#[tokio::test]
async fn an_empty_row_keeps_its_number() {
    let bench = Bench::new(&Provider::start(echo).await, 0, "");
    for saved in ["id,text\n1,a\n,\n3,b\n,\n", "id,text\n1,a\n\n3,b", "text\r\na\r\n\r\nb\r\n\r\n"] {
        bench.write("table.txt", saved);
        let make = "batch make table.txt --model m --prompt '{{text}}' --output in.jsonl";
        bench.run(make, 0).await.says("1 row (first: above line 4)");
        let ids: Vec<_> = bench.rows("in.jsonl").iter().map(|row| row["custom_id"].clone()).collect();
        assert_eq!(ids, ["row-1", "row-3"], "{saved:?}");
    }
}

#[tokio::test]
async fn a_cut_answer_is_kept_and_is_no_success() {
    let provider =
        Provider::start(|call| echo(call).map(|body| body.replace("\"stop\"", "\"length\""))).await;
    let bench = Bench::new(&provider, 2, "");
    bench.run(RUN, 1).await.says("2 done, but cut short");
    bench.assert_answered(0..2);
}

#[tokio::test]
async fn a_limit_runs_the_first_lines_and_the_rest_follow_later() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 30, "");
    for _ in 0..2 {
        bench.run(&format!("{RUN} --limit 5"), 0).await.says("$0.1000");
        bench.assert_answered(0..5);
    }
    bench.run(RUN, 0).await;
    bench.assert_answered(0..30);
    assert_eq!(
        (provider.count(), &bench.rows("out.jsonl")[0]["response"]["request_id"]),
        (30, &"req_1".into())
    );
}

#[tokio::test]
async fn a_changed_input_is_refused_unless_it_is_a_new_job() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 2, "");
    bench.run(RUN, 0).await;
    bench.write("in.jsonl", &bench.read("in.jsonl").replace("item", "other"));
    bench.run(RUN, 2).await.says("--job");
    bench.assert_answered(0..2);
    bench.run(&format!("{RUN} --job second"), 0).await;
    bench.run("batch export --store out.queue.db --output x.csv", 2).await.says("\"in.jsonl\", \"second\"");
}

#[tokio::test]
async fn nothing_is_called_or_made_by_a_dry_run_or_a_command_that_cannot_succeed() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 137, "");
    bench.run(&format!("{RUN} --dry-run"), 0).await.says("137").says("$");
    bench.run(&RUN.replace("out.jsonl", "in.jsonl"), 2).await.says("the same file");
    bench.run(&RUN.replace("out.jsonl", "nowhere/out.jsonl"), 2).await.says("cannot write nowhere/out.jsonl");
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("'*'", "other"));
    bench.run(RUN, 2).await.says("line 1: ");
    assert_eq!((provider.count(), std::fs::read_dir(bench.path("")).unwrap().count()), (0, 2));
}

#[tokio::test]
async fn a_waiting_job_names_the_address_that_it_cannot_reach_and_why() {
    let bench = Bench::new(&Provider::start(echo).await, 24, "");
    // Bound and not listening, so it refuses connections and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let mut job =
        bench.spawn(&format!("batch run in.jsonl --upstream http://{address}/v1 --output out.jsonl"));
    let line = hears(&mut job, "waiting: ").await;
    assert!(line.contains(&address) && line.contains("connect"), "{line}");
}

#[tokio::test]
async fn the_demo_needs_no_key_and_no_file() {
    let bench = Bench::new(&Provider::start(echo).await, 0, "");
    bench.run("batch run --demo --output out.jsonl", 0).await;
    assert_eq!(bench.rows("out.jsonl").len(), 100);
}
