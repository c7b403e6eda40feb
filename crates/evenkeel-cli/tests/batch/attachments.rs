//! `batch ask` with files, conversations, and several models and samples.

use serde_json::{Value, json};

use crate::bench::{Bench, ends};
use crate::provider::{Call, Provider, answer};

const ASK: &str = "batch ask t/in.jsonl --config evenkeel.toml --output out.jsonl --model m";
const PDF: &str = "%PDF-1.4\none";
const PDF_IN_BASE64: &str = "JVBERi0xLjQKb25l";
const GIF: &str = "GIF89a\0two";
const GIF_IN_BASE64: &str = "R0lGODlhAHR3bw==";

/// The table is in the folder `t`, beside `a.pdf` and `b.gif`.
fn bench(provider: &Provider, rows: &[Value]) -> Bench {
    let bench = Bench::new(provider, 0, "");
    std::fs::create_dir(bench.path("t")).unwrap();
    bench.write("t/in.jsonl", &rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    bench.write("t/a.pdf", PDF);
    bench.write("t/b.gif", GIF);
    bench
}

fn column(bench: &Bench, name: &str) -> Vec<Value> {
    bench.rows("out.jsonl").iter().map(|row| row[name].clone()).collect()
}

fn numbered(call: &Call) -> http::Response<String> {
    answer(call, &format!("{} {}", call.body["model"].as_str().unwrap(), call.number))
}

#[tokio::test]
async fn each_api_gets_the_conversation_and_the_files_again_when_an_answer_is_refused() {
    let data_url = format!("data:application/pdf;base64,{PDF_IN_BASE64}");
    for (api, turns, pdf, content) in [
        ("chat", "messages", "/3/content/0/file/file_data", &*data_url),
        ("responses", "input", "/2/content/0/file_data", &data_url),
        ("messages", "messages", "/2/content/0/source/data", PDF_IN_BASE64),
    ] {
        let provider = Provider::start(|call| answer(call, [r#"{"n":9}"#, r#"{"n":2}"#][call.number])).await;
        let talk = json!([{"role": "user", "content": "Hi", "toxic": false}, {"role": "assistant", "content": "Ho"}]);
        let bench = bench(&provider, &[json!({"talk": talk, "files": ["a.pdf", "b.gif"]})]);
        let question =
            "--system Brief --messages talk --attach files --prompt Count --field n:1..5 --details";
        bench.run(&format!("{ASK} --api {api} {question}"), 0).await;

        for call in provider.calls() {
            assert_eq!(call.body[turns].pointer(pdf).unwrap(), content, "{api}");
            let sent = call.body.to_string();
            assert!(
                ["Brief", "Hi", "Ho", GIF_IN_BASE64, "Count"].iter().all(|words| sent.contains(words)),
                "{sent}"
            );
            assert!(!sent.contains("toxic"), "{sent}");
        }
        let row = &bench.rows("out.jsonl")[0];
        assert_eq!(
            json!([row["n"], row["answered_by"], row["output_tokens"], row["cost"]]),
            json!([2, "m", 10, 0.04])
        );
        let store = std::fs::read(bench.path("out.queue.db")).unwrap();
        assert!(!String::from_utf8_lossy(&store).contains(PDF_IN_BASE64));
    }
}

#[tokio::test]
async fn a_file_is_known_by_its_content_and_one_that_cannot_be_sent_fails_its_own_row() {
    let provider = Provider::start(numbered).await;
    let cells = [
        (json!("a.pdf"), ""),
        (json!(PDF), ""),
        (json!({"bytes": PDF_IN_BASE64, "path": "gone.pdf"}), ""),
        (json!(format!("data:application/pdf;base64,{PDF_IN_BASE64}")), ""),
        (json!("gone.pdf"), "cannot find \"gone.pdf\""),
        (json!("in.jsonl"), "is not a PNG"),
        (json!("huge.pdf"), "larger than 32 MiB"),
        (json!("."), "is not a file"),
        (json!("../secret.gif"), "--attach-root"),
        (json!("link.gif"), "--attach-root"),
        (json!("s3://bucket/a.pdf"), "is not a path, or a URL"),
        (json!("https://files.invalid/a.PDF?page=2"), "takes a PDF only as a file"),
    ];
    let bench = bench(&provider, &cells.clone().map(|(cell, _)| json!({"scan": cell})));
    bench.write("secret.gif", GIF);
    std::os::unix::fs::symlink("../secret.gif", bench.path("t/link.gif")).unwrap();
    std::fs::File::create(bench.path("t/huge.pdf")).unwrap().set_len(1 << 30).unwrap();
    let ask = format!("{ASK} --prompt Read --attach scan");

    bench.run(&format!("{ask} --dry-run"), 0).await.says("(first: line 5) cannot be sent");
    bench.run(&ask, 1).await.says("8 failed with bad_attachment");
    for (error, (cell, cause)) in column(&bench, "error").iter().zip(cells) {
        assert!(error.as_str().map_or(cause.is_empty(), |error| error.contains(cause)), "{cell}: {error}");
    }
    assert_eq!(provider.count(), 1);

    std::fs::rename(bench.path("t/a.pdf"), bench.path("t/gone.pdf")).unwrap();
    bench.run(&format!("{ask} --attach-root ."), 1).await;
    let answers = column(&bench, "answer");
    assert_eq!(json!([answers[0], answers[4], answers[8], answers[9]]), json!([null, "m 0", "m 1", "m 1"]));
}

#[tokio::test]
async fn a_file_that_changes_before_its_turn_is_not_answered_under_its_old_content() {
    let provider = Provider::start(numbered).await;
    let bench = bench(&provider, &[]);
    let ask = "batch ask t --config evenkeel.toml --output out.jsonl --model m --prompt Read --concurrency 1";
    provider.freeze(true);
    let running = bench.spawn(ask);
    provider.has_had(1).await;
    bench.write("t/b.gif", "GIF89a\0three");
    provider.freeze(false);
    ends(running, 1).await.says("\"b.gif\" was changed while the job ran");

    bench.run(ask, 0).await;
    assert_eq!([column(&bench, "file"), column(&bench, "answer")], [["a.pdf", "b.gif"], ["m 0", "m 1"]]);
}

#[tokio::test]
async fn each_model_and_sample_is_a_request_of_its_own_even_with_a_cache() {
    let provider = Provider::start(numbered).await;
    let bench = bench(&provider, &[json!({"text": "a"}), json!({"text": null}), json!({"text": "a"})]);
    bench.configure(&provider, "cache.ttl = '1h'");
    let ask = format!("{ASK} --prompt '{{{{text}}}}' --set temperature=0 --concurrency 1");
    bench.run(&ask, 0).await;
    bench.run(&format!("{ask} --model n --samples 2 --prefix x_"), 0).await;

    let labels = bench.rows("out.jsonl").into_iter().map(|row| json!([row["x_model"], row["x_sample"]]));
    assert!(labels.eq((0..12).map(|row| json!([if row % 4 < 2 { "m" } else { "n" }, row % 2 + 1]))));
    let answers = column(&bench, "x_answer");
    assert_eq!(answers[..4], ["m 0", "m 1", "n 2", "n 3"]);
    assert!(answers[4..8].iter().all(Value::is_null) && answers[8..] == answers[..4]);
}

#[tokio::test]
async fn vectors_are_written_again_only_if_the_file_would_differ() {
    let provider = Provider::start(numbered).await;
    let bench = bench(&provider, &[json!({"id": 1, "text": "a"})]);
    let embed = "batch embed t/in.jsonl --config evenkeel.toml --output out.jsonl --model m --column text";
    bench.run(embed, 0).await.says("Wrote 1 row");
    bench.run(embed, 0).await.says("out.jsonl is up to date, with 1 row: 1 answered");

    bench.write("t/in.jsonl", r#"{"id":2,"text":"a"}"#);
    bench.run(embed, 0).await;
    assert_eq!(
        bench.read("out.jsonl"),
        "{\"id\":2,\"text\":\"a\",\"embedding\":[0.5,-1.0],\"error\":null}\n"
    );
    bench.run(&format!("{embed} --prefix x_"), 0).await.says("Wrote 1 row");
    std::fs::remove_file(bench.path("out.jsonl")).unwrap();
    bench.run(embed, 0).await.says("Wrote 1 row");
    assert_eq!(provider.count(), 1);
}
