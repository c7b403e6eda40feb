//! OpenAI's chat completions, and the older completions and embeddings beside them.

use super::openai::{self, CREATED};
use super::{Answer, Dialect, Problem};
use crate::sim::ask::Api;

const EMBEDDING_DIMENSIONS: usize = 16;
const CHOICE: &str = r#"{"index":0,"#;
const FINISH: &str = r#","logprobs":null,"finish_reason":"#;
const DONE: &str = "data: [DONE]\n\n";

pub struct Chat;

impl Dialect for Chat {
    fn whole(&self, answer: &Answer<'_>) -> String {
        let (object, open, close) = match answer.ask.api {
            Api::Embeddings => return embeddings(answer),
            Api::Completions => ("text_completion", r#""text":""#, "\""),
            _ => ("chat.completion", r#""message":{"role":"assistant","content":""#, "\"}"),
        };
        let (head, text, usage) = (head(answer, object), answer.text(), usage(answer));
        [&head, CHOICE, open, &text, close, FINISH, finish_reason(answer), "}]", &usage, "}"].concat()
    }

    fn preamble(&self, answer: &Answer<'_>) -> String {
        match answer.ask.api {
            Api::Completions => String::new(),
            _ => chunk(answer, [r#""delta":{"role":"assistant","content":""}"#, "", ""], "null"),
        }
    }

    fn delta(&self, answer: &Answer<'_>, _: u32, text: &str) -> String {
        match answer.ask.api {
            Api::Completions => chunk(answer, [r#""text":""#, text, "\""], "null"),
            _ => chunk(answer, [r#""delta":{"content":""#, text, "\"}"], "null"),
        }
    }

    fn end(&self, answer: &Answer<'_>, _: u32) -> String {
        let nothing = if answer.ask.api == Api::Completions { r#""text":"""# } else { r#""delta":{}"# };
        let finish = chunk(answer, [nothing, "", ""], finish_reason(answer));
        match answer.ask.wants_stream_usage {
            true => [&finish, "data: ", &chunk_head(answer), "]", &usage(answer), "}\n\n", DONE].concat(),
            false => finish + DONE,
        }
    }

    fn error_event(&self, _: &Answer<'_>) -> String {
        format!("data: {}\n\n", openai::error(Problem::ServerError).1)
    }
}

/// Up to the first of `choices`.
fn head(answer: &Answer<'_>, object: &str) -> String {
    let (id, model) = (answer.fate.id, &answer.ask.model);
    format!(r#"{{"id":"chatcmpl-{id:x}","object":"{object}","created":{CREATED},"model":{model},"choices":["#)
}

fn chunk_head(answer: &Answer<'_>) -> String {
    head(answer, if answer.ask.api == Api::Completions { "text_completion" } else { "chat.completion.chunk" })
}

fn chunk(answer: &Answer<'_>, [open, text, close]: [&str; 3], finish_reason: &str) -> String {
    ["data: ", &chunk_head(answer), CHOICE, open, text, close, FINISH, finish_reason, "}]}\n\n"].concat()
}

fn finish_reason(answer: &Answer<'_>) -> &'static str {
    if answer.fate.capped { r#""length""# } else { r#""stop""# }
}

fn usage(answer: &Answer<'_>) -> String {
    let (input, output, total) = answer.usage();
    format!(r#","usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}}}"#)
}

fn embeddings(answer: &Answer<'_>) -> String {
    let mut rng = fastrand::Rng::with_seed(answer.ask.prompt_hash);
    let rows = (0..answer.ask.inputs).map(|index| {
        let vector: [f32; EMBEDDING_DIMENSIONS] = std::array::from_fn(|_| rng.f32() - 0.5);
        format!(r#"{{"object":"embedding","index":{index},"embedding":{vector:?}}}"#)
    });
    let (data, model, tokens) =
        (rows.collect::<Vec<_>>().join(","), &answer.ask.model, answer.ask.input_tokens);
    let usage = format!(r#"{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}"#);
    format!(r#"{{"object":"list","data":[{data}],"model":{model},"usage":{usage}}}"#)
}
