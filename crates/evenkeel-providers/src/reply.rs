//! Tells an answer from a failure inside a 200. Only structure is read, never generated text.

use std::borrow::Cow;

use http::HeaderMap;
use serde::Deserialize;

use super::ending::{Ending, botched, voids_answer};
use super::endpoint::{Endpoint, Purpose};
use super::json::{Field, is, is_json, is_set, object, plain_text, read};
use super::usage::{searches, usage, usage_beside, whole};
use evenkeel_core::Usage;
use evenkeel_core::usage::Extra;

const BOM: &[u8] = b"\xEF\xBB\xBF";
/// Anything larger is taken for an answer without a second reading.
const LARGEST_FLAT_ERROR: usize = 4096;

/// What a good reply says about itself.
#[derive(Debug, Default, PartialEq)]
pub struct ParsedReply<'a> {
    pub usage: Option<Usage>,
    /// The id of what the provider may have stored.
    pub id: Option<Cow<'a, str>>,
    pub ending: Ending,
    /// Its usage says that the model wrote nothing.
    pub states_no_output: bool,
}

/// A 2xx that holds no answer.
#[derive(Debug, PartialEq)]
pub enum NoAnswer {
    /// The classifier should say why.
    Unexplained,
    /// The model finished for this reason with nothing to show, and was paid.
    Botched(&'static str, Option<Usage>),
}

#[derive(Deserialize)]
struct TopLevel<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    error: Field<'a>,
    r#type: Field<'a>,
    object: Field<'a>,
    status: Field<'a>,
    usage: Field<'a>,
    #[serde(rename = "usageMetadata", alias = "usage_info")]
    usage_metadata: Field<'a>,
    meta: Field<'a>,
    service_tier: Field<'a>,
    duration: Field<'a>,
    choices: Option<Vec<Choice<'a>>>,
    content: Option<serde::de::IgnoredAny>,
    output: Field<'a>,
    candidates: Option<Vec<Candidate<'a>>>,
    #[serde(rename = "promptFeedback")]
    prompt_feedback: Field<'a>,
    incomplete_details: Field<'a>,
    stop_reason: Field<'a>,
    #[serde(rename = "stopReason")]
    converse_stop_reason: Field<'a>,
    finish_reason: Field<'a>,
    done_reason: Field<'a>,
    done: Field<'a>,
    embeddings: Field<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    finish_reason: Field<'a>,
    grounding_metadata: Field<'a>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    error: Field<'a>,
    finish_reason: Field<'a>,
}

/// Reads the body of a 2xx.
pub fn answer<'a>(endpoint: &Endpoint, body: &'a [u8]) -> Result<ParsedReply<'a>, NoAnswer> {
    let top = object::<TopLevel<'a>>(body.strip_prefix(BOM).unwrap_or(body));
    // A stored job's own failure is the answer to asking about it.
    if !endpoint.is_model_call() {
        return Ok(top.map(|top| top.answer()).unwrap_or_default());
    }
    let generates = endpoint.purpose == Purpose::Generate && endpoint.api.is_some();
    let Ok(top) = top else {
        // Unusual but whole: a bare list of scores, a transcript, or text that is not UTF-8.
        let is_whole = match body.trim_ascii_start().first() {
            Some(b'[') if is_json(body) => !generates,
            Some(b'{') if endpoint.purpose == Purpose::Media => is_json(body),
            Some(first) if endpoint.purpose == Purpose::Media => *first != b'<',
            _ => is_json(body) && str::from_utf8(body).is_err(),
        };
        return is_whole.then(ParsedReply::default).ok_or(NoAnswer::Unexplained);
    };

    let ending = top.ending();
    if ending == Ending::Botched
        && let Some(reason) = top.reasons().find_map(botched)
        && (top.reasons().any(|reason| voids_answer(reason).is_some())
            || Ending::Whole.with_content(body) == Ending::Empty)
    {
        return Err(NoAnswer::Botched(reason, top.answer().usage));
    }
    let (choices, candidates) =
        (top.choices.as_deref().unwrap_or_default(), top.candidates.as_deref().unwrap_or_default());
    let has_failed = is_set(top.error)
        || is(top.r#type, "error")
        || is(top.object, "error")
        || ending == Ending::Broken
        || choices.iter().any(|choice| is_set(choice.error));
    let has_answer = !choices.is_empty()
        || top.content.is_some()
        || top.output.is_some()
        || is(top.object, "response")
        || (endpoint.is_interaction() && top.status.is_some())
        || !candidates.is_empty();
    let is_empty = endpoint.purpose != Purpose::Generate && body.trim_ascii() == b"{}";
    if has_failed || is_empty || (!has_answer && (generates || is_flat_error(body))) {
        return Err(NoAnswer::Unexplained);
    }
    let mut answer = top.answer();
    let ollamas = top.done.or(top.embeddings).and_then(|_| ollama_usage(body));
    answer.usage = answer.usage.or(ollamas);
    if endpoint.purpose == Purpose::Generate {
        let has_usage = is_set(top.usage.or(top.usage_metadata)) || answer.usage.is_some();
        answer.states_no_output = has_usage && answer.usage.is_none_or(|usage| usage.output == 0);
        // An ordinary answer is read only once.
        answer.ending = if answer.states_no_output { ending.with_content(body) } else { ending };
    } else if endpoint.purpose == Purpose::Embed && has_no_vectors(body) {
        answer.states_no_output = true;
        answer.ending = Ending::Empty;
    }
    Ok(answer)
}

fn has_no_vectors(reply: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Vectors {
        #[serde(alias = "embeddings", alias = "embedding", alias = "predictions")]
        data: Vec<serde::de::IgnoredAny>,
    }
    reply.len() <= LARGEST_FLAT_ERROR && object::<Vectors>(reply).is_ok_and(|vectors| vectors.data.is_empty())
}

/// Ollama's own API has no usage object, and gives the counts at the top.
pub(super) fn ollama_usage(reply: &[u8]) -> Option<Usage> {
    #[derive(Deserialize)]
    struct Counts<'a> {
        #[serde(borrow)]
        prompt_eval_count: Field<'a>,
        eval_count: Field<'a>,
    }
    let counts: Counts<'_> = object(reply).ok()?;
    let [input, output] = [counts.prompt_eval_count, counts.eval_count].map(|count| count.and_then(whole));
    input.or(output).map(|_| Usage::new(input.unwrap_or(0), output.unwrap_or(0)))
}

/// How a reply says that it ends.
pub(super) fn stated_ending(body: &[u8]) -> Ending {
    object::<TopLevel<'_>>(body.strip_prefix(BOM).unwrap_or(body)).map(|top| top.ending()).unwrap_or_default()
}

impl<'a> TopLevel<'a> {
    fn reasons(&self) -> impl Iterator<Item = Field<'a>> {
        let choices = self.choices.iter().flatten().map(|choice| choice.finish_reason);
        let candidates = self.candidates.iter().flatten().map(|candidate| candidate.finish_reason);
        let reasons = [self.stop_reason, self.converse_stop_reason, self.finish_reason, self.done_reason];
        choices.chain(candidates).chain(reasons)
    }

    fn ending(&self) -> Ending {
        let stated = self.reasons().filter_map(Ending::stated);
        let is_blocked =
            self.prompt_feedback.is_some_and(|feedback| feedback.get().contains("\"blockReason\""));
        let goes_on = self.done.is_some_and(|done| done.get() == "false");
        stated
            .chain(is_blocked.then_some(Ending::Refused))
            .chain(goes_on.then_some(Ending::Unfinished))
            .fold(Ending::of_status(self.status, self.incomplete_details), Ending::max)
    }

    fn answer(&self) -> ParsedReply<'a> {
        let by_duration = || {
            let mut usage = Usage::default();
            usage.extras.add(Extra::AudioSeconds, whole(self.duration?)?);
            Some(usage)
        };
        let is_running = is(self.status, "queued") || is(self.status, "in_progress");
        let stated = self.usage.or(self.usage_metadata).filter(|_| !is_running);
        let mut usage = usage_beside(stated, self.service_tier, self.output).or_else(|| usage(self.meta));
        if let Some((usage, candidates)) = usage.as_mut().zip(self.candidates.as_ref()) {
            usage
                .extras
                .add(Extra::WebSearches, candidates.iter().map(|one| searches(one.grounding_metadata)).sum());
        }
        ParsedReply {
            usage: usage.or_else(by_duration),
            id: plain_text(self.id).map(Cow::Borrowed),
            ..ParsedReply::default()
        }
    }
}

/// Bedrock's `invoke` states its tokens in headers, whatever the model's own format.
pub fn usage_in_headers(headers: &HeaderMap) -> Option<Usage> {
    let count = |name| headers.get(name)?.to_str().ok()?.parse::<u32>().ok().map(u64::from);
    let input = count("x-amzn-bedrock-input-token-count")?;
    Some(Usage::new(input, count("x-amzn-bedrock-output-token-count").unwrap_or(0)))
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
        answer(&Endpoint::of(&http::Method::POST, path, &http::HeaderMap::new()), body.as_bytes()).is_ok()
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
