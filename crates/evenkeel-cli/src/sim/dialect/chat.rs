//! OpenAI's chat completions, and the older completions and embeddings beside them.

use super::openai::{self, CREATED};
use super::{Answer, Dialect, Problem};
use crate::sim::ask::Api;

const EMBEDDING_DIMENSIONS: usize = 16;

pub struct Chat;

impl Dialect for Chat {
    fn whole(&self, answer: &Answer<'_>) -> String {
        let (text, finish) = (answer.text(), finish_reason(answer));
        let (object, content) = match answer.ask.api {
            Api::Embeddings => return embeddings(answer),
            Api::Completions => ("text_completion", format!(r#""text":"{text}""#)),
            _ => ("chat.completion", format!(r#""message":{{"role":"assistant","content":"{text}"}}"#)),
        };
        envelope(answer, object, &choice(&content, finish), &usage(answer))
    }

    fn preamble(&self, answer: &Answer<'_>) -> String {
        match answer.ask.api {
            Api::Completions => String::new(),
            _ => chunk(answer, &choice(r#""delta":{"role":"assistant","content":""}"#, "null"), ""),
        }
    }

    fn delta(&self, answer: &Answer<'_>, _: u32, text: &str) -> String {
        let content = match answer.ask.api {
            Api::Completions => format!(r#""text":"{text}""#),
            _ => format!(r#""delta":{{"content":"{text}"}}"#),
        };
        chunk(answer, &choice(&content, "null"), "")
    }

    fn end(&self, answer: &Answer<'_>, _: u32) -> String {
        let nothing = if answer.ask.api == Api::Completions { r#""text":"""# } else { r#""delta":{}"# };
        let mut events = chunk(answer, &choice(nothing, finish_reason(answer)), "");
        if answer.ask.wants_stream_usage {
            events += &chunk(answer, "", &usage(answer));
        }
        events + "data: [DONE]\n\n"
    }

    fn error_event(&self, _: &Answer<'_>) -> String {
        format!("data: {}\n\n", openai::error(Problem::ServerError).1)
    }
}

fn envelope(answer: &Answer<'_>, object: &str, choice: &str, usage: &str) -> String {
    let (id, model) = (answer.fate.id, &answer.ask.model);
    format!(
        r#"{{"id":"chatcmpl-{id:x}","object":"{object}","created":{CREATED},"model":{model},"choices":[{choice}]{usage}}}"#
    )
}

fn chunk(answer: &Answer<'_>, choice: &str, usage: &str) -> String {
    let object = if answer.ask.api == Api::Completions { "text_completion" } else { "chat.completion.chunk" };
    ["data: ", &envelope(answer, object, choice, usage), "\n\n"].concat()
}

fn choice(content: &str, finish_reason: &str) -> String {
    [r#"{"index":0,"#, content, r#","logprobs":null,"finish_reason":"#, finish_reason, "}"].concat()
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
