//! OpenAI's chat and completions, and the many servers that copy them. Either a `finish_reason` for every choice
//! or `[DONE]` ends the answer, since some send only one of the two.

use serde::Deserialize;

use crate::provider::json::{Field, is, is_set, object};
use crate::provider::reply::{is_flat_error, was_cut};
use crate::provider::stream::{EventKind, Reader, progress_if};
use crate::provider::usage::{usage, usage_beside};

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

pub(crate) fn read(reader: &mut Reader, data: &[u8]) -> serde_json::Result<EventKind> {
    let chunk: Chunk<'_> = object(data)?;
    reader.reported = usage_beside(chunk.usage, chunk.service_tier, None).or(reader.reported);
    if is_set(chunk.error) || is(chunk.object, "error") || (chunk.choices.is_none() && is_flat_error(data)) {
        return Ok(EventKind::Failure);
    }
    let mut has_progress = false;
    let choices = chunk.choices.unwrap_or_default();
    let is_alone = choices.len() == 1;
    for choice in choices {
        if is_set(choice.error) || is(choice.finish_reason, "error") {
            return Ok(EventKind::Failure);
        }
        reader.reported = usage(choice.usage).or(reader.reported);
        let delta = choice.delta.unwrap_or_default();
        let reasoning = [delta.reasoning, delta.reasoning_content, delta.reasoning_details]
            .into_iter()
            .find(|one| is_set(*one));
        let outputs = [
            choice.text,
            delta.content,
            reasoning.flatten(),
            delta.refusal,
            delta.tool_calls,
            delta.function_call,
            delta.audio,
            delta.images,
            delta.executed_tools,
        ];
        let has_token = reader.count(outputs);
        if is_alone {
            reader.expect_more(data, &outputs, &[chunk.obfuscation]);
        }
        let has_finished = is_set(choice.finish_reason) && !is(choice.finish_reason, "null");
        if has_finished && was_cut(choice.finish_reason) {
            return Ok(EventKind::Failure);
        }
        reader.note_choice(choice.index, has_token, has_finished);
        has_progress |= has_token || has_finished;
    }
    Ok(progress_if(has_progress))
}
