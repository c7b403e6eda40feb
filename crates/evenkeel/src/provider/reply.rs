//! Tells an answer from a failure inside a 200. Only structure is read, never generated text.

use serde::Deserialize;

use super::endpoint::{Endpoint, Purpose};
use super::json::{Field, is, is_json, is_set, object, plain_text, read};
use super::usage::usage;
use crate::Usage;

/// Anything larger is taken for an answer without a second reading.
const LARGEST_FLAT_ERROR: usize = 4096;

/// What a good reply says about itself.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Answer<'a> {
    pub(crate) usage: Option<Usage>,
    /// The id of what the provider may have stored.
    pub(crate) id: Option<&'a str>,
}

#[derive(Deserialize)]
struct TopLevel<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    name: Field<'a>,
    error: Field<'a>,
    r#type: Field<'a>,
    object: Field<'a>,
    status: Field<'a>,
    usage: Field<'a>,
    #[serde(rename = "usageMetadata")]
    usage_metadata: Field<'a>,
    choices: Option<Vec<Choice<'a>>>,
    content: Option<serde::de::IgnoredAny>,
    output: Option<serde::de::IgnoredAny>,
    candidates: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    error: Field<'a>,
    finish_reason: Field<'a>,
}

/// Reads the body of a 2xx. `None` means that it holds no answer, and should be classified.
pub(crate) fn answer<'a>(endpoint: &Endpoint, body: &'a [u8]) -> Option<Answer<'a>> {
    let top = object::<TopLevel<'a>>(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body));
    // A stored job's own failure is the answer to asking about it.
    if !endpoint.is_model_call() {
        return Some(Answer { usage: None, id: top.ok().and_then(|top| plain_text(top.id.or(top.name))) });
    }
    let generates = endpoint.grammar().is_some();
    let Ok(top) = top else {
        // Unusual but whole: a bare list of scores, or text that is not UTF-8.
        let is_list = body.trim_ascii_start().starts_with(b"[");
        return (is_json(body) && if is_list { !generates } else { str::from_utf8(body).is_err() })
            .then(Answer::default);
    };

    let choices = top.choices.as_deref().unwrap_or_default();
    let has_failed = is_set(top.error)
        || is(top.r#type, "error")
        || is(top.object, "error")
        || is(top.status, "failed")
        || choices.iter().any(|choice| {
            is_set(choice.error) || is(choice.finish_reason, "error") || was_cut(choice.finish_reason)
        });
    let has_answer = !choices.is_empty()
        || top.content.is_some()
        || top.output.is_some()
        || is(top.object, "response")
        || top.candidates.is_some_and(|candidates| !candidates.is_empty());
    let is_empty = endpoint.purpose != Purpose::Generate && body.trim_ascii() == b"{}";
    (!has_failed && !is_empty && (has_answer || !(generates || is_flat_error(body))))
        .then(|| Answer { usage: usage(top.usage.or(top.usage_metadata)), id: plain_text(top.id) })
}

/// Whether a `finish_reason` is vLLM's, DeepSeek's or Z.ai's way to say that the server gave up half way.
pub(super) fn was_cut(finish_reason: Field<'_>) -> bool {
    matches!(plain_text(finish_reason), Some("abort" | "insufficient_system_resource" | "network_error"))
}

#[derive(Deserialize)]
struct Flat<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    #[serde(alias = "status_code")]
    code: Field<'a>,
    #[serde(alias = "msg", alias = "status_msg")]
    message: Field<'a>,
    detail: Field<'a>,
    base_resp: Field<'a>,
    #[serde(alias = "result", alias = "results")]
    data: Field<'a>,
}

/// Whether `json` is an error that has no `error` field, such as `{"code":500,"message":"…"}`.
pub(super) fn is_flat_error(json: &[u8]) -> bool {
    let has_bad_code = |flat: &Flat<'_>| {
        let code = flat.code.map_or("", |code| code.get().trim_matches('"'));
        plain_text(flat.message).is_some()
            && !["", "0", "200", "ok", "success"].iter().any(|good| code.eq_ignore_ascii_case(good))
    };
    json.len() <= LARGEST_FLAT_ERROR
        && object::<Flat<'_>>(json).is_ok_and(|flat| {
            let says_so = is(flat.r#type, "error") || plain_text(flat.detail).is_some();
            let is_bad =
                says_so || has_bad_code(&flat) || read(flat.base_resp).as_ref().is_some_and(has_bad_code);
            is_bad && !is_set(flat.data)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_answer(path: &str, body: &str) -> bool {
        answer(&Endpoint::of(&http::Method::POST, path, &http::HeaderMap::new()), body.as_bytes()).is_some()
    }

    #[test]
    fn a_200_without_an_answer_is_a_failure() {
        for body in [
            "",
            "{}",
            "<html>",
            r#"{"choices":[]}"#,
            r#"{"choices":[{"message":{"content":"cut"#,
            r#"{"choices":[{"finish_reason":"error"}]}"#,
            r#"{"status":"failed","output":[]}"#,
            r#"[{"error":{"code":503}}]"#,
        ] {
            assert!(!is_answer("/v1/chat/completions", body), "{body}");
        }
    }

    #[test]
    fn answers_that_mention_errors_are_answers() {
        assert!(is_answer("/v1/responses", r#"{"error":null,"status":"incomplete","output":[]}"#));
        assert!(is_answer("/v1/messages", r#"  {"content":[{"text":"{\"error\":1}"}]}"#));
        assert!(is_answer("/rerank", r#"[{"index":0,"score":0.9}]"#));
        assert!(is_answer("/v1/fine_tuning/jobs", r#"{"status":"failed","error":{"code":"bad_file"}}"#));
    }
}
