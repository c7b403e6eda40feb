use serde_json::json;

use super::*;

const OPENAI: &str = concat!(
    "\u{feff}",
    r#"{"id":"r","custom_id":"a","response":{"status_code":200,"request_id":"q","body":{"x":1}},"error":null}"#,
    "\r\n",
    "\n<html>\n",
    r#"{"custom_id":"cut","response":{"status_code":200,"body":{"x"#,
    "\n",
    r#"{"custom_id":"says nothing","response":null,"error":null}"#,
    "\n",
    r#"{"custom_id":"b","response":{"status_code":529,"body":{}},"error":null}"#,
    "\n",
    r#"{"custom_id":"c","response":null,"error":{"code":"batch_expired"}}"#,
);
const ANTHROPIC: &str = concat!(
    r#"{"custom_id":"a","result":{"type":"succeeded","message":{"x":1}}}"#,
    "\n",
    r#"{"custom_id":"says nothing","result":{"type":"succeeded"}}"#,
    "\n",
    r#"{"custom_id":"b","result":{"type":"errored","error":{"error":{"type":"overloaded_error"}}}}"#,
    "\n",
    r#"{"custom_id":"c","result":{"type":"canceled"}}"#,
    "\n",
    r#"{"custom_id":"cut","result":{"type":"succeeded","message":{}}"#,
);

fn read(url: &str, file: &str, chunk: usize, longest: usize) -> Vec<String> {
    let (mut reader, mut results) = (ResultsReader::new(api_for(url), longest), Vec::new());
    let mut keep = |result: RowResult<'_>| {
        results.push(match result.outcome {
            RowOutcome::Reply { status, .. } => format!("{} {status}", result.id),
            RowOutcome::NotRun => result.id,
        });
    };
    file.as_bytes().chunks(chunk).for_each(|chunk| reader.push(chunk, &mut keep));
    reader.end_line(&mut keep);
    results
}

#[test]
fn only_whole_results_are_read_however_the_file_arrives() {
    for (url, file) in [("/v1/responses", OPENAI), ("/v1/messages", ANTHROPIC)] {
        for chunk in [1, 7, 1000] {
            assert_eq!(read(url, file, chunk, 1000), ["a 200", "b 529", "c"]);
        }
    }
    assert_eq!(read("/v1/responses", OPENAI, 7, 80), ["b 529", "c"]);
}

#[test]
fn a_full_queue_is_told_from_a_bad_batch() {
    for (code, message, refusal) in [
        (
            "token_limit_exceeded",
            "Reached. Limit: 2,000,000 enqueued tokens.",
            Refusal::QueueFull { tokens: Some(2_000_000) },
        ),
        ("token_limit_exceeded", "Full", Refusal::QueueFull { tokens: None }),
        ("server_error", "", Refusal::Passing),
        ("model_not_found", "No", Refusal::Lasting("model_not_found: No".into())),
    ] {
        let batch =
            json!({"id": "b", "status": "failed", "errors": {"data": [{"code": code, "message": message}]}});
        assert_eq!(api_for("/v1/responses").read_batch(&batch).unwrap().refusal, Some(refusal));
    }
}

#[test]
fn an_id_cannot_lead_to_another_path() {
    for id in ["", "..", "a/b", "a?b", "a#", "a b"] {
        assert_eq!(read_id(&json!(id)), None);
    }
}

#[test]
fn each_text_to_embed_counts_as_a_row() {
    for (input, rows) in
        [(json!("a"), 1), (json!(["a", "b"]), 2), (json!([7, 8, 9]), 1), (json!([[7], [8]]), 2)]
    {
        assert_eq!(rows_in("/v1/embeddings", json!({"input": input}).to_string().as_bytes()), rows);
    }
}
