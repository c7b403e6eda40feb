//! OpenAI's chat and completions, and the many servers that copy them. Either a `finish_reason` for every choice
//! or `[DONE]` ends the answer, since some send only one of the two.

use serde::Deserialize;

use crate::api::Api;
use crate::ending::Ending;
use crate::json::{Field, is, is_set, object};
use crate::reply::is_flat_error;
use crate::stream::{EventKind, Grammar, Reader, progress_if};
use crate::usage::{usage, usage_beside};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    error: Field<'a>,
    object: Field<'a>,
    usage: Field<'a>,
    service_tier: Field<'a>,
    obfuscation: Field<'a>,
    choices: Option<Vec<Choice<'a>>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    text: Field<'a>,
    finish_reason: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Field<'a>,
    reasoning: Field<'a>,
    reasoning_content: Field<'a>,
    reasoning_details: Field<'a>,
    refusal: Field<'a>,
    tool_calls: Field<'a>,
    function_call: Field<'a>,
    audio: Field<'a>,
    images: Field<'a>,
    executed_tools: Field<'a>,
}

impl Grammar for super::Chat {
    fn text_api(&self) -> Option<Api> {
        Some(Api::Chat)
    }

    fn read_event(&self, reader: &mut Reader, _: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let chunk: Chunk<'_> = object(data)?;
        reader.note_usage(chunk.usage, usage_beside(chunk.usage, chunk.service_tier, None));
        if is_set(chunk.error)
            || is(chunk.object, "error")
            || (chunk.choices.is_none() && is_flat_error(data))
        {
            return Ok(EventKind::Failure);
        }
        let mut has_progress = false;
        let choices = chunk.choices.unwrap_or_default();
        let is_alone = choices.len() == 1;
        for choice in choices {
            if is_set(choice.error) {
                return Ok(EventKind::Failure);
            }
            reader.note_usage(choice.usage, usage(choice.usage));
            let delta = choice.delta.unwrap_or_default();
            let reasoning = [delta.reasoning, delta.reasoning_content, delta.reasoning_details]
                .into_iter()
                .find(|one| is_set(*one));
            let outputs = [
                choice.text,
                delta.content,
                reasoning.flatten(),
                delta.refusal,
                delta.audio,
                delta.images,
                delta.executed_tools,
            ];
            let mut has_token = reader.count(outputs);
            if reader.count([delta.tool_calls, delta.function_call]) {
                has_token |=
                    reader.tool_calls.add(choice.index.unwrap_or(0), delta.tool_calls, delta.function_call);
            } else if is_set(delta.refusal) {
                reader.stop = reader.stop.max(Some(Ending::Refused));
            } else if is_alone {
                reader.expect_more(data, &outputs, &[chunk.obfuscation]);
            }
            let stop = reader.note_stop(choice.finish_reason);
            if stop == Some(Ending::Broken) {
                return Ok(EventKind::Failure);
            }
            let has_finished = stop.is_some();
            reader.note_choice(choice.index, has_token, has_finished);
            has_progress |= has_token || has_finished;
        }
        Ok(progress_if(has_progress))
    }
}
