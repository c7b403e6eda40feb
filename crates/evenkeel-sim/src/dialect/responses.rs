//! OpenAI's Responses API.

use super::openai::{CREATED, SERVER_ERROR};
use super::{Dialect, MockAnswer, interleave};

const PREAMBLE_EVENTS: u32 = 4;
const NO_ERROR: &str = r#""error":null,"incomplete_details":null"#;
const NO_OUTPUT: &str = r#""output":[],"usage":null"#;

pub struct Responses;

impl Dialect for Responses {
    fn whole(&self, answer: &MockAnswer<'_>) -> String {
        finished(answer, &item(answer, last_status(answer), &part(&answer.text())))
    }

    fn preamble(&self, answer: &MockAnswer<'_>) -> String {
        let started = response(answer, "in_progress", NO_ERROR, NO_OUTPUT);
        numbered(
            0,
            [
                ("response.created", r#""response":"#, &started),
                ("response.in_progress", r#""response":"#, &started),
                (
                    "response.output_item.added",
                    r#""output_index":0,"item":"#,
                    &item(answer, "in_progress", ""),
                ),
                ("response.content_part.added", &in_part(answer, "part"), &part("")),
            ],
        )
    }

    fn delta(&self, answer: &MockAnswer<'_>, index: u32, text: &str) -> String {
        numbered(
            PREAMBLE_EVENTS + index,
            [("response.output_text.delta", &in_part(answer, "delta"), &quoted(text))],
        )
    }

    fn end(&self, answer: &MockAnswer<'_>, deltas: u32) -> String {
        let text = answer.text();
        let part = part(&text);
        let item = item(answer, last_status(answer), &part);
        let last = if answer.plan.capped { "response.incomplete" } else { "response.completed" };
        numbered(
            PREAMBLE_EVENTS + deltas,
            [
                ("response.output_text.done", &in_part(answer, "text"), &quoted(&text)),
                ("response.content_part.done", &in_part(answer, "part"), &part),
                ("response.output_item.done", r#""output_index":0,"item":"#, &item),
                (last, r#""response":"#, &finished(answer, &item)),
            ],
        )
    }

    fn error_event(&self, answer: &MockAnswer<'_>) -> String {
        let cause = format!(r#""code":"server_error","message":"{SERVER_ERROR}""#);
        let trouble = format!(r#""error":{{{cause}}},"incomplete_details":null"#);
        numbered(
            PREAMBLE_EVENTS,
            [
                ("error", r#""error":"#, &format!(r#"{{"type":"server_error",{cause},"param":null}}"#)),
                ("response.failed", r#""response":"#, &response(answer, "failed", &trouble, NO_OUTPUT)),
            ],
        )
    }
}

/// Each event is its name, its fields up to the last one's value, and that value.
fn numbered<const N: usize>(first: u32, events: [(&str, &str, &str); N]) -> String {
    let mut digits = itoa::Buffer::new();
    let numbered = events.into_iter().zip(first..).map(|((name, fields, value), number)| {
        let around = ["event: ", "\ndata: {\"type\":\"", r#"","sequence_number":"#, ",", "", "}\n\n"];
        interleave(around, [name, name, digits.format(number), fields, value, ""])
    });
    numbered.collect()
}

fn response(answer: &MockAnswer<'_>, status: &str, trouble: &str, output: &str) -> String {
    let fields = [
        r#"{"id":"resp_"#,
        r#"","object":"response","created_at":"#,
        r#","status":""#,
        r#"","model":"#,
        ",",
        r#","parallel_tool_calls":true,"tool_choice":"auto","tools":[],"#,
        "}",
    ];
    interleave(
        fields,
        [
            &answer.id,
            itoa::Buffer::new().format(CREATED),
            status,
            &answer.mock_request.model,
            trouble,
            output,
            "",
        ],
    )
}

fn last_status(answer: &MockAnswer<'_>) -> &'static str {
    if answer.plan.capped { "incomplete" } else { "completed" }
}

fn finished(answer: &MockAnswer<'_>, item: &str) -> String {
    let (input, output, total) = answer.usage();
    let [mut first, mut second, mut third] = [itoa::Buffer::new(); 3];
    let fields = [
        r#""output":["#,
        r#"],"usage":{"input_tokens":"#,
        r#","input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},"output_tokens":"#,
        r#","output_tokens_details":{"reasoning_tokens":0},"total_tokens":"#,
        "}",
    ];
    let output =
        interleave(fields, [item, first.format(input), second.format(output), third.format(total), ""]);
    let capped = r#""error":null,"incomplete_details":{"reason":"max_output_tokens"}"#;
    response(answer, last_status(answer), if answer.plan.capped { capped } else { NO_ERROR }, &output)
}

fn item(answer: &MockAnswer<'_>, status: &str, content: &str) -> String {
    let fields =
        [r#"{"id":"msg_"#, r#"","type":"message","role":"assistant","status":""#, r#"","content":["#, "]}"];
    interleave(fields, [&answer.id, status, content, ""])
}

fn part(text: &str) -> String {
    [r#"{"type":"output_text","text":""#, text, r#"","annotations":[]}"#].concat()
}

/// The simulated answer has nothing to escape.
fn quoted(text: &str) -> String {
    ["\"", text, "\""].concat()
}

/// The fields of an event about the answer's one text part, up to the value of `key`.
fn in_part(answer: &MockAnswer<'_>, key: &str) -> String {
    let fields = [r#""item_id":"msg_"#, r#"","output_index":0,"content_index":0,"logprobs":[],""#, r#"":"#];
    interleave(fields, [&answer.id, key, ""])
}
