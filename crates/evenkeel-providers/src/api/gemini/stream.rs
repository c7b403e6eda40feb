//! Gemini's `streamGenerateContent`, which has no sentinel: a `finishReason` ends the answer.

use serde::Deserialize;

use crate::api::Api;
use crate::dialect::Dialect;
use crate::ending::{botched, voids_answer};
use crate::framing::sse;
use crate::json::{Field, is_set, object};
use crate::stream::{EventKind, Grammar, Reader, progress_if};
use crate::usage::{searches, usage};
use evenkeel_core::ErrorKind;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow)]
    error: Field<'a>,
    usage_metadata: Field<'a>,
    prompt_feedback: Option<Feedback<'a>>,
    candidates: Option<Vec<Candidate<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback<'a> {
    #[serde(borrow)]
    block_reason: Field<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    content: Option<Content<'a>>,
    finish_reason: Field<'a>,
    grounding_metadata: Field<'a>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    parts: Option<Vec<Part<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    #[serde(borrow)]
    text: Field<'a>,
    function_call: Field<'a>,
    inline_data: Field<'a>,
    executable_code: Field<'a>,
    code_execution_result: Field<'a>,
    file_data: Field<'a>,
    tool_call: Field<'a>,
    tool_response: Field<'a>,
    audio_transcription: Field<'a>,
}

impl Grammar for super::Gemini {
    fn text_api(&self) -> Option<Api> {
        Some(Api::Gemini)
    }

    fn read_event(&self, reader: &mut Reader, _: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let chunk: Chunk<'_> = object(data)?;
        reader.note_usage(chunk.usage_metadata, usage(chunk.usage_metadata));
        if is_set(chunk.error) || chunk.prompt_feedback.is_some_and(|feedback| is_set(feedback.block_reason))
        {
            return Ok(EventKind::Failure);
        }
        let mut has_progress = false;
        for candidate in chunk.candidates.unwrap_or_default() {
            reader.searches = reader.searches.max(searches(candidate.grounding_metadata));
            let parts = candidate.content.and_then(|content| content.parts).unwrap_or_default();
            let has_token = reader.count(parts.iter().flat_map(|part| {
                [
                    part.text,
                    part.function_call,
                    part.inline_data,
                    part.executable_code,
                    part.code_execution_result,
                    part.file_data,
                    part.tool_call,
                    part.tool_response,
                    part.audio_transcription,
                ]
            }));
            if let Some(reason) = botched(candidate.finish_reason)
                .filter(|_| !has_token && !reader.has_started)
                .or_else(|| voids_answer(candidate.finish_reason))
            {
                return Ok(EventKind::Botched(reason));
            }
            let has_finished = reader.note_stop(candidate.finish_reason).is_some();
            reader.note_choice(candidate.index, has_token, has_finished);
            has_progress |= has_token || has_finished;
        }
        Ok(progress_if(has_progress))
    }

    /// The SDK would try to parse a comment.
    fn keep_alive(&self) -> &'static str {
        "\n\n"
    }

    fn has_error_form(&self, event: &sse::Event<'_>) -> bool {
        event.data.starts_with(br#"{"error":"#)
    }

    fn error_event(&self, kind: ErrorKind, message: &str) -> String {
        format!("data: {}\n\n", Dialect::Gemini.envelope(kind.status(), kind.as_str(), message))
    }
}
