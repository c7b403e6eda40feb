//! How each API formats an answer and an error. Answers are written as strings and not built as JSON trees, because
//! a simulation makes millions of them.

mod chat;
mod gemini;
mod messages;
mod openai;
mod responses;

use std::ops::Range;
use std::time::{Duration, SystemTime};

use http::header::IntoHeaderName;
use http::{HeaderMap, HeaderValue, request};

use crate::call_plan::CallPlan;
use crate::request::{Api, MockRequest};

pub trait Dialect: Sync {
    /// The body of a plain answer.
    fn whole(&self, answer: &MockAnswer<'_>) -> String;
    /// The events before the first token.
    fn preamble(&self, answer: &MockAnswer<'_>) -> String;
    /// The text event numbered `index`.
    fn delta(&self, answer: &MockAnswer<'_>, index: u32, text: &str) -> String;
    /// The events that finish a stream of `deltas` text events.
    fn end(&self, answer: &MockAnswer<'_>, deltas: u32) -> String;
    /// A server's failure inside a stream.
    fn error_event(&self, answer: &MockAnswer<'_>) -> String;

    fn ping(&self) -> &'static str {
        ": keep-alive\n\n"
    }

    /// A status and a body.
    fn error(&self, problem: Problem<'_>) -> (u16, String) {
        openai::error(problem)
    }

    /// Adds the headers that tell of rate limits, in a scenario that began at the date `start`.
    fn describe_quota(&self, plan: &CallPlan, _start: SystemTime, headers: &mut HeaderMap) {
        openai::describe_quota(plan, headers);
    }

    fn models(&self) -> String {
        openai::MODELS.to_owned()
    }
}

#[derive(Clone, Copy)]
pub enum Problem<'a> {
    RateLimited(Duration),
    /// A rate limit that names no wait.
    Throttled,
    BadKey,
    GatewayTimeout,
    NoCredit,
    Overloaded,
    ServerError,
    TooLarge {
        limit: u64,
        requested: u32,
    },
    BadRequest(&'a str),
    NoModel,
    NotFound,
}

const NOT_FOUND: &str = "The simulated provider has no such method and path.";

pub struct MockAnswer<'a> {
    pub mock_request: &'a MockRequest,
    pub plan: &'a CallPlan,
    /// The [`CallPlan`]'s id, in hexadecimal.
    id: String,
    is_terse: bool,
}

impl<'a> MockAnswer<'a> {
    pub fn new(mock_request: &'a MockRequest, plan: &'a CallPlan, is_terse: bool) -> Self {
        Self { mock_request, plan, id: format!("{:x}", plan.id), is_terse }
    }

    /// All the words at once. They always stand beside the usage, which is what the router goes by.
    fn text(&self) -> String {
        if let Some(json) = &self.mock_request.structured {
            return json.to_string();
        }
        words(0..self.plan.output_tokens.min(if self.is_terse { 1 } else { u32::MAX }))
    }

    /// Input, output and total tokens.
    pub fn usage(&self) -> (u32, u32, u32) {
        let (input, output) = (self.mock_request.input_tokens, self.plan.output_tokens);
        (input, output, input.saturating_add(output))
    }
}

pub fn of(api: Api) -> &'static dyn Dialect {
    match api {
        Api::Responses => &responses::Responses,
        Api::Messages => &messages::Messages,
        Api::Gemini => &gemini::Gemini,
        _ => &chat::Chat,
    }
}

/// The dialect of a request that is not a model call.
pub fn guess(head: &request::Parts) -> &'static dyn Dialect {
    if head.headers.contains_key("anthropic-version") {
        of(Api::Messages)
    } else if head.headers.contains_key("x-goog-api-key") || head.uri.path().contains("/v1beta/") {
        of(Api::Gemini)
    } else {
        of(Api::Chat)
    }
}

/// These tokens of the one answer that every prompt gets, at a word for each token.
pub fn words(tokens: Range<u32>) -> String {
    const ANSWER: &str = " This is a simulated answer. No model was called to write it.";
    const WORD_STARTS: [usize; 12] = [0, 5, 8, 10, 20, 28, 31, 37, 41, 48, 51, 57];
    let place =
        |token: u32| (token as usize / WORD_STARTS.len(), WORD_STARTS[token as usize % WORD_STARTS.len()]);
    let ((first_round, start), (last_round, end)) = (place(tokens.start), place(tokens.end));
    let rounds = last_round - first_round;
    let mut text = ANSWER.repeat(rounds + 1);
    text.truncate(rounds * ANSWER.len() + end);
    // The first word of all has no space before it.
    text.drain(..start + usize::from(tokens.start == 0 && tokens.end > 0));
    text
}

/// Each field and then its value, which is quicker than `format!`.
fn interleave<const N: usize>(fields: [&str; N], values: [&str; N]) -> String {
    std::array::from_fn::<_, N, _>(|at| [fields[at], values[at]]).as_flattened().concat()
}

/// A server-sent event whose name is repeated as its `type`. `fields` starts with a comma, or is empty.
fn typed_event(name: &str, fields: std::fmt::Arguments<'_>) -> String {
    format!("event: {name}\ndata: {{\"type\":\"{name}\"{fields}}}\n\n")
}

fn set(headers: &mut HeaderMap, name: impl IntoHeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}

pub fn whole_seconds(wait: Duration) -> u64 {
    wait.as_millis().div_ceil(1000) as u64
}
