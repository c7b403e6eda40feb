//! OpenAI's chat completions, and the older completions and embeddings beside them.

use super::openai::{self, CREATED};
use super::{Dialect, MockAnswer, Problem, interleave};
use crate::request::Api;

const EMBEDDING_DIMENSIONS: usize = 16;
const CHOICE: &str = r#"{"index":0,"#;
const FINISH: &str = r#","logprobs":null,"finish_reason":"#;
const DONE: &str = "data: [DONE]\n\n";

pub struct Chat;

impl Dialect for Chat {
    fn whole(&self, answer: &MockAnswer<'_>) -> String {
        let (object, open, close) = match answer.mock_request.api {
            Api::Embeddings => return embeddings(answer),
            _ if answer.mock_request.is_legacy => ("text_completion", r#""text":""#, "\""),
            _ => ("chat.completion", r#""message":{"role":"assistant","content":""#, "\"}"),
        };
        let (head, text, usage) = (head(answer, object), answer.text(), usage(answer));
        [&head, CHOICE, open, &text, close, FINISH, finish_reason(answer), "}]", &usage, "}"].concat()
    }

    fn preamble(&self, answer: &MockAnswer<'_>) -> String {
        if answer.mock_request.is_legacy {
            String::new()
        } else {
            chunk(answer, [r#""delta":{"role":"assistant","content":""}"#, "", ""], "null")
        }
    }

    fn delta(&self, answer: &MockAnswer<'_>, _: u32, text: &str) -> String {
        if answer.mock_request.is_legacy {
            chunk(answer, [r#""text":""#, text, "\""], "null")
        } else {
            chunk(answer, [r#""delta":{"content":""#, text, "\"}"], "null")
        }
    }

    fn end(&self, answer: &MockAnswer<'_>, _: u32) -> String {
        let nothing = if answer.mock_request.is_legacy { r#""text":"""# } else { r#""delta":{}"# };
        let finish = chunk(answer, [nothing, "", ""], finish_reason(answer));
        match answer.mock_request.wants_stream_usage {
            true => [&finish, "data: ", &chunk_head(answer), "]", &usage(answer), "}\n\n", DONE].concat(),
            false => finish + DONE,
        }
    }

    fn error_event(&self, _: &MockAnswer<'_>) -> String {
        format!("data: {}\n\n", openai::error(Problem::ServerError).1)
    }
}

/// Up to the first of `choices`.
fn head(answer: &MockAnswer<'_>, object: &str) -> String {
    let (id, model, mut digits) = (&answer.id, &answer.mock_request.model, itoa::Buffer::new());
    let fields =
        [r#"{"id":"chatcmpl-"#, r#"","object":""#, r#"","created":"#, r#","model":"#, r#","choices":["#];
    interleave(fields, [id, object, digits.format(CREATED), model, ""])
}

fn chunk_head(answer: &MockAnswer<'_>) -> String {
    head(answer, if answer.mock_request.is_legacy { "text_completion" } else { "chat.completion.chunk" })
}

fn chunk(answer: &MockAnswer<'_>, [open, text, close]: [&str; 3], finish_reason: &str) -> String {
    ["data: ", &chunk_head(answer), CHOICE, open, text, close, FINISH, finish_reason, "}]}\n\n"].concat()
}

fn finish_reason(answer: &MockAnswer<'_>) -> &'static str {
    if answer.plan.capped { r#""length""# } else { r#""stop""# }
}

fn usage(answer: &MockAnswer<'_>) -> String {
    let (input, output, total) = answer.usage();
    let [mut first, mut second, mut third] = [itoa::Buffer::new(); 3];
    let fields = [r#","usage":{"prompt_tokens":"#, r#","completion_tokens":"#, r#","total_tokens":"#, "}"];
    interleave(fields, [first.format(input), second.format(output), third.format(total), ""])
}

/// Written from integers, since printing floats would take half of a simulation's time.
fn vector(rng: &mut fastrand::Rng) -> String {
    let (mut vector, mut digits) = (String::with_capacity(10 * EMBEDDING_DIMENSIONS), itoa::Buffer::new());
    for at in 0..EMBEDDING_DIMENSIONS {
        let (comma, sign) = (if at == 0 { "" } else { "," }, if rng.bool() { "-" } else { "" });
        // The leading 1 keeps the fraction's zeros.
        vector.extend([comma, sign, "0.", &digits.format(rng.u32(1_000_000..1_500_000))[1..]]);
    }
    vector
}

fn embeddings(answer: &MockAnswer<'_>) -> String {
    let mut rng = fastrand::Rng::with_seed(answer.mock_request.prompt_hash);
    let rows = (0..answer.mock_request.inputs).map(|index| {
        let vector = vector(&mut rng);
        format!(r#"{{"object":"embedding","index":{index},"embedding":[{vector}]}}"#)
    });
    let (data, model, tokens) =
        (rows.collect::<Vec<_>>().join(","), &answer.mock_request.model, answer.mock_request.input_tokens);
    let usage = format!(r#"{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}"#);
    format!(r#"{{"object":"list","data":[{data}],"model":{model},"usage":{usage}}}"#)
}
