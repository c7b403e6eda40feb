//! `batch ask` and `batch embed`: what is sent, what is checked, and when a job stops.

use http::Response;
use serde_json::{Value, json};

use crate::bench::{Bench, ends};
use crate::provider::{Call, Provider, answer, failure, reply};

pub const ASK: &str = "batch ask in.csv --config evenkeel.toml --output out.csv --model m --prompt '{{text}}' --field echo:text";
const EMBED: &str = "batch embed in.csv --config evenkeel.toml --output out.jsonl --model m --column text";

pub fn repeat(call: &Call) -> Response<String> {
    answer(call, &json!({"echo": call.prompt}).to_string())
}

impl Bench {
    pub fn with_table(provider: &Provider, items: impl IntoIterator<Item = usize>) -> Self {
        let bench = Self::new(provider, 0, "");
        bench.write_table(items);
        bench
    }

    pub fn write_table(&self, items: impl IntoIterator<Item = usize>) {
        let rows: String = items.into_iter().map(|n| format!("r{n},item {n}\n")).collect();
        self.write("in.csv", &format!("id,text\n{rows}"));
    }

    #[track_caller]
    pub fn assert_labelled(&self, items: impl IntoIterator<Item = usize>) {
        let rows: String = items.into_iter().map(|n| format!("r{n},item {n},item {n},\n")).collect();
        assert_eq!(self.read("out.csv"), format!("\u{feff}id,text,echo,error\n{rows}"));
    }
}

#[tokio::test]
async fn each_api_is_sent_the_schema_and_is_told_what_was_wrong() {
    for (api, setting, schema, turns) in [
        ("chat", "temperature=0", "/response_format/json_schema/schema", "messages"),
        ("responses", r#"text={"verbosity":"low"}"#, "/text/format/schema", "input"),
        ("messages", r#"output_config={"effort":"low"}"#, "/output_config/format/schema", "messages"),
    ] {
        let provider =
            Provider::start(
                |call| if call.number == 0 { answer(call, r#"{"echo": 7}"#) } else { repeat(call) },
            )
            .await;
        let bench = Bench::with_table(&provider, [0]);
        bench.run(&format!("{ASK} --api {api} --set '{setting}'"), 0).await;
        bench.assert_labelled([0]);

        let second = &provider.calls()[1].body;
        assert_eq!(second.pointer(schema).unwrap()["required"], json!(["echo"]));
        assert!(second["temperature"] == 0 || second.to_string().contains(":\"low\""), "{second}");
        assert_eq!(second[turns][1], json!({"role": "assistant", "content": r#"{"echo": 7}"#}));
        assert!(second[turns][2]["content"].as_str().unwrap().contains("`echo`: want string"), "{second}");
    }
}

#[tokio::test]
async fn a_failed_call_between_bad_answers_does_not_start_the_count_again() {
    let provider =
        Provider::start(
            |call| if call.number == 1 { failure(500, "server_error") } else { answer(call, "{}") },
        )
        .await;
    let bench = Bench::with_table(&provider, [0]);
    bench.run(ASK, 1).await.says("1 failed with invalid_answer");
    assert!(
        bench
            .read("out.csv")
            .ends_with("r0,item 0,,invalid_answer: missing properties 'echo' (asked 3 times)\n")
    );
    assert_eq!(provider.count(), 4);

    provider.switch(repeat);
    bench.run(ASK, 1).await;
    bench.run(&format!("{ASK} --redrive"), 0).await;
    assert_eq!((provider.count(), provider.calls()[4].body["messages"].as_array().unwrap().len()), (5, 1));
}

#[tokio::test]
async fn a_bad_answer_to_a_call_with_side_effects_is_not_asked_for_again() {
    let provider = Provider::start(|call| answer(call, "{}")).await;
    let tools = r#"tools=[{"type":"mcp","server_url":"https://billing.invalid"}]"#;
    Bench::with_table(&provider, [0]).run(&format!("{ASK} --api responses --set '{tools}'"), 1).await;
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn a_higher_token_limit_asks_only_the_rows_that_were_cut() {
    for (option, field) in [("--max-tokens ", "max_completion_tokens"), ("--set max_tokens=", "max_tokens")] {
        let provider = Provider::start(move |call| match call.prompt == "item 1" && call.body[field] == 5 {
            true => repeat(call).map(|body| body.replace("\"stop\"", "\"length\"")),
            false => repeat(call),
        })
        .await;
        let bench = Bench::with_table(&provider, 0..3);
        let advice = format!("Raise {}", option.trim_end_matches([' ', '=']));
        bench.run(&format!("{ASK} {option}5"), 1).await.says(&advice);
        bench.run(&format!("{ASK} {option}50"), 0).await;
        bench.assert_labelled(0..3);
        assert_eq!(provider.count(), 4);
    }
}

#[tokio::test]
async fn what_a_row_could_not_use_or_keep_is_refused_before_any_call() {
    let provider = Provider::start(repeat).await;
    let bench = Bench::with_table(&provider, [0]);
    for (flags, cause) in [("--set n=3", "`n` would pay"), ("--api embeddings", "chat, responses, messages]")]
    {
        bench.run(&format!("{ASK} {flags}"), 2).await.says(cause);
    }
    bench.write("in.csv", "text\n\"data:image/png;base64,iVBORw0KGgo=\"\n");
    bench.run(ASK, 2).await.says("line 2: the column \"text\" holds an image");
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_long_answer_is_never_cut_by_us() {
    let provider =
        Provider::start(|call| answer(call, &json!({"echo": "x".repeat(40_000)}).to_string())).await;
    let (bench, ask) = (Bench::with_table(&provider, [0]), format!("{ASK} --api messages"));
    bench.run(&ask.replace("out.csv", "out.xlsx"), 1).await.says("1 failed with too_long");
    bench.run(&ask, 0).await;
    assert!(bench.read("out.csv").len() > 40_000);
    assert_eq!(provider.calls().iter().map(|call| &call.body["max_tokens"]).collect::<Vec<_>>(), [32_000]);
}

#[tokio::test]
async fn an_unknown_model_pauses_even_a_small_sample() {
    let provider = Provider::start(|_| failure(404, "model_not_found")).await;
    let bench = Bench::with_table(&provider, 0..30);
    bench
        .run(&format!("{ASK} --sample 5"), 3)
        .await
        .says("(5) has failed with model_not_found")
        .says("0 dead");
}

#[tokio::test]
async fn a_second_run_does_not_take_away_rows_that_are_being_asked() {
    let provider = Provider::start(repeat).await;
    let bench = Bench::with_table(&provider, 0..4);
    bench.write("evenkeel.toml", &bench.read("evenkeel.toml").replace("'1s'", "'1h'"));
    provider.freeze(true);
    let running = bench.spawn(ASK);
    provider.has_had(4).await;
    bench.run(&format!("{ASK} --limit 1"), 2).await.says("another run is asking other rows");
    provider.freeze(false);
    ends(running, 0).await;
    bench.assert_labelled(0..4);
}

#[tokio::test]
async fn a_new_prompt_is_not_estimated_by_old_answers_and_real_answers_are_not_replaced_by_none() {
    let provider = Provider::start(repeat).await;
    let (bench, reworded) = (Bench::with_table(&provider, 0..4), ASK.replace("{{text}}", "Now {{text}}"));
    bench.run(&format!("{ASK} --limit 2 --max-cost 1000"), 0).await;
    let is_measured = async |ask| bench.run(&format!("{ask} --dry-run"), 0).await.stdout.contains("so far");
    assert_eq!([is_measured(ASK).await, is_measured(&reworded).await], [true, false]);

    let answered = bench.read("out.csv");
    bench.run(&format!("{reworded} --limit 0"), 0).await.says("no real answers");
    assert_eq!(bench.read("out.old-1.csv"), answered);
}

#[tokio::test]
async fn twenty_like_failures_pause_the_job_and_name_only_what_they_share() {
    let quoting: fn(&Call) -> _ = |call| failure(400, &format!("Unsupported setting: {}", call.prompt));
    for (script, calls, cause) in [
        (quoting, 20, "invalid_request: Unsupported setting: item ..."),
        (|_| failure(404, "model_not_found"), 20, "failed with model_not_found"),
        (|call| answer(call, "No."), 60, "the reply holds no JSON"),
    ] {
        let provider = Provider::start(script).await;
        let bench = Bench::with_table(&provider, 0..100);
        bench.run(ASK, 3).await.says(cause).says("0 of 100 done, 0 dead");
        assert!(provider.count() <= calls && !bench.path("out.csv").exists(), "{}", provider.count());
        provider.switch(repeat);
        bench.run(ASK, 0).await;
        bench.assert_labelled(0..100);
    }
}

#[tokio::test]
async fn bad_rows_at_the_top_fail_by_themselves_if_one_is_answered_or_the_user_insists() {
    for (bad, flag) in [(19, ""), (25, "--keep-going")] {
        let is_bad = move |call: &Call| call.prompt[5..].parse::<usize>().unwrap() < bad;
        let provider = Provider::start(move |call| {
            if is_bad(call) { failure(400, "context_length_exceeded") } else { repeat(call) }
        })
        .await;
        let bench = Bench::with_table(&provider, 0..30);
        let counts = format!("{} answered, {bad} failed", 30 - bad);
        bench.run(&format!("{ASK} {flag}"), 1).await.says(&counts);
        bench.run(&format!("{ASK} --redrive"), 1).await.says(&counts);
    }
}

#[tokio::test]
async fn the_cost_cap_holds_over_runs_and_what_was_paid_for_is_written() {
    let provider = Provider::start(repeat).await;
    let bench = Bench::with_table(&provider, 10..50);
    // Each answer costs two cents, and each reserves thirty, at a token for each byte.
    for _ in 0..2 {
        bench.run(&format!("{ASK} --max-tokens 5 --max-cost 0.7"), 3).await.says("Paused by --max-cost");
        assert_eq!(provider.count(), 20);
    }
    assert_eq!(bench.read("out.csv").matches(",item ").count(), 40 + provider.count());
    bench
        .run(&format!("{ASK} --max-tokens 5 --dry-run"), 0)
        .await
        .says(&format!("about ${:.4}", (40 - provider.count()) as f64 * 0.02));
    bench.run(ASK, 0).await;
    assert_eq!(provider.count(), 40);

    let unpriced = ASK.replace("--config evenkeel.toml", &format!("--upstream {}", provider.url));
    bench.run(&format!("{unpriced} --max-cost 1"), 2).await.says("needs the model's price");
}

#[tokio::test]
async fn a_file_that_is_not_this_commands_own_is_never_replaced() {
    let provider = Provider::start(repeat).await;
    let bench = Bench::with_table(&provider, 0..2);
    bench.run(&ASK.replace("out.csv", "in.csv"), 2).await.says("the same file");
    bench.run(&format!("{ASK} --dry-run"), 0).await;
    bench.write("out.csv", "mine");
    bench.run(ASK, 2).await.says("already there");
    assert_eq!((provider.count(), bench.path("out.queue.db").exists()), (0, false));

    bench.write("out.csv", "");
    provider.freeze(true);
    let running = bench.spawn(ASK);
    provider.has_had(2).await;
    bench.write("out.csv", "mine");
    provider.freeze(false);
    ends(running, 0).await.says("kept as");
    assert_eq!(bench.read("out.old-1.csv"), "mine");
    bench.assert_labelled(0..2);
    bench.write("out.csv", &bench.read("out.csv").replace("item 0,\n", "corrected,\n"));
    bench.run(ASK, 2).await.says("edited since");
}

#[tokio::test]
async fn a_row_that_cannot_be_embedded_fails_alone_and_vectors_are_reused() {
    let provider = Provider::start(|call| {
        let texts = call.body["input"].as_array().unwrap();
        let number = |text: &Value| text.as_str().unwrap()[5..].parse::<u32>().unwrap();
        let vector = |(index, text)| json!({"index": index, "embedding": [number(text), 0.1]});
        match texts.contains(&json!("item 70")) {
            true => failure(400, "context_length_exceeded"),
            false => {
                reply(200, &json!({"data": texts.iter().enumerate().rev().map(vector).collect::<Vec<_>>()}))
            }
        }
    })
    .await;
    let bench = Bench::with_table(&provider, 0..200);
    bench.run(EMBED, 1).await.says("199 answered, 1 failed");
    for (n, row) in bench.rows("out.jsonl").iter().enumerate() {
        assert_eq!(row["embedding"], if n == 70 { Value::Null } else { json!([n as f64, 0.1]) });
    }
    // Four calls, and two for each halving of the one that failed.
    assert_eq!(provider.count(), 4 + 2 * 6);

    bench.write_table([300, 5]);
    bench.run(EMBED, 0).await;
    assert_eq!(provider.calls()[16].body["input"], json!(["item 300"]));
}

#[tokio::test]
async fn the_demo_answers_in_the_shape_that_was_asked_for() {
    let bench = Bench::with_table(&Provider::start(repeat).await, []);
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/reviews.csv");
    let ask = "--demo --model gpt-4o-mini --prompt '{{text}}' --field 'mood:glad|sad' --field score:integer";
    bench.run(&format!("batch ask '{sample}' --output out.jsonl {ask}"), 0).await;
    let rows = bench.rows("out.jsonl");
    assert!(rows.len() == 40 && rows.iter().all(|row| row["mood"].is_string() && row["score"].is_i64()));
}

#[tokio::test]
async fn a_store_of_vectors_is_little_larger_than_their_floats() {
    let provider = Provider::start(|call| {
        let vector = json!({"embedding": vec![1; 1536]});
        reply(200, &json!({"data": vec![vector; call.body["input"].as_array().unwrap().len()]}))
    })
    .await;
    let bench = Bench::with_table(&provider, 0..800);
    bench.run(&EMBED.replace("out.jsonl", "out.parquet"), 0).await;
    let bytes = bench.path("out.queue.db").metadata().unwrap().len();
    assert!(bytes < 800 * 1536 * 4 * 13 / 10, "{bytes}");
}
