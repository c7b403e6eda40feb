//! Translation among Chat Completions, Responses, Messages and Gemini.
//!
//! Each API is read into, and written from, one neutral form ([`request`] and [`reply`]) by its folder in
//! `api`. Nothing here does I/O, reads a clock or draws a random number: the same input gives the same bytes.
//!
//! | To | Call |
//! |---|---|
//! | Translate a request for one deployment | [`request()`], which also gives the [`Context`] for the way back |
//! | Translate its reply | [`reply()`] |
//! | Translate its stream | [`StreamTranslator`]: `push` each run of events, then `finish` |
//! | Report its failure | [`error()`] |
//! | Pass a request through untranslated | [`strip()`] first, for every deployment |
//! | Count tokens without a provider | [`count_tokens()`] |
//!
//! A request is read, put in order for the target model ([`fit`], [`history`], [`models`]) and written, while the [`omissions`]
//! notes what could not be carried. A reply or stream is read into events, gathered ([`assemble`]) and written.
//! What must survive until the next turn travels in the caller's history, as a [`mark`].

mod assemble;
mod brackets;
mod events;
mod fit;
mod hints;
mod history;
pub(super) mod ids;
pub mod mark;
pub(super) mod models;
pub(super) mod omissions;
pub(super) mod reply;
pub(super) mod request;
pub(super) mod schema;
mod sources;
mod stop;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::dialect::Dialect;
use crate::api::{Api, TextApi};
use crate::json::node::{Document, Node, count_values};
use assemble::Assembler;
pub(super) use assemble::MAX_BLOCKS;
use evenkeel_core::{Error, ErrorKind};
pub use events::StreamTranslator;
use models::Model;
use omissions::Omissions;
pub(crate) use omissions::Refusal;
use reply::{Event, unusable};
use request::ReplyOptions;

/// A request as it arrived.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    pub api: Api,
    pub body: &'a [u8],
    /// Whether the path is Gemini's `:streamGenerateContent`. The other APIs say so in the body.
    pub path_streams: bool,
    /// Whether the query has `alt=sse`. A Gemini stream without it is a JSON array.
    pub alt_sse: bool,
    /// In seconds since 1970, for a reply whose provider states no date.
    pub date: u64,
}

/// The deployment that a request is translated for.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub api: Api,
    /// Signed reasoning goes back only to a deployment of the same name and API, unless it is Claude's.
    pub deployment: &'a str,
    /// The deployment's model or, if it has none, the one that the caller named.
    pub model: &'a str,
    /// The model behind that name, if the operator has said.
    pub base_model: Option<&'a str>,
    pub max_output_tokens: Option<u64>,
    pub drop: &'a [String],
    /// The operator has said that it goes on with an unfinished answer, whatever its model's name suggests.
    pub takes_prefill: bool,
    pub left_out: LeftOut,
}

/// What a deployment has refused, and only translation can leave out.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub reasoning: bool,
    /// We then cut the answer at them.
    pub stops: bool,
}

#[derive(Debug)]
pub struct Translated {
    /// The path and query as a caller of the target's API would send them, such as `/v1/messages`.
    pub path: String,
    pub body: String,
    /// What the target's API needs, besides the key and the type. Headers of the caller's API must not be sent on.
    pub headers: &'static [(&'static str, &'static str)],
    /// For `x-evenkeel-dropped`. Each name is safe in a header and has no comma.
    pub dropped: Vec<String>,
    pub context: Arc<Context>,
}

/// What is needed to translate the answer to one request. It holds none of the turns.
#[derive(Debug)]
pub struct Context {
    caller: &'static dyn TextApi,
    target: &'static dyn TextApi,
    model: String,
    issuer: String,
    /// Differs from turn to turn, for the ids that a provider leaves us to make.
    salt: String,
    options: ReplyOptions,
    wants_array: bool,
    wants_json: bool,
    echo: reply::Echo,
    date: u64,
    renamed: history::Renamed,
    enforced: fit::Enforced,
}

impl Context {
    /// For `x-evenkeel-translated`, such as `chat->messages`.
    pub fn direction(&self) -> String {
        format!("{}->{}", self.caller.fields().api.as_str(), self.target.fields().api.as_str())
    }
}

/// About the most memory that translating or repairing `body` takes, the result included.
pub fn memory_needed(body: &[u8]) -> usize {
    /// For its place in the index and in the neutral form, and for a longer spelling in the other API.
    const BYTES_PER_VALUE: usize = 56;
    body.len() + count_values(body) * BYTES_PER_VALUE
}

/// Translates a request. [`Refusal::Blocked`] skips this deployment, and [`Refusal::Malformed`] is the caller's
/// mistake. Either displays as the message of a 400.
pub fn request(incoming: Incoming<'_>, target: Target<'_>) -> Result<Translated, Refusal> {
    let no_text = || Refusal::Blocked(Api::Embeddings.as_str().to_owned());
    let (from, to) = incoming.api.text().zip(target.api.text()).ok_or_else(no_text)?;
    let document = Document::parse(incoming.body)?;
    let mut omissions = Omissions::new(target.drop);
    let mut request = from.read_request(document.root(), &mut omissions)?;
    if request.turns.is_empty() && request.system.is_empty() {
        return Err(Refusal::malformed(from.fields().history, "must hold at least one message"));
    }
    document.free_index();
    let wants_json = request.format.is_some();
    request.stream |= incoming.path_streams;
    request.cap = match (request.cap, target.max_output_tokens) {
        (Some(asked), Some(most)) => Some(asked.min(most)),
        (None, most) if target.api == Api::Messages => most,
        (asked, _) => asked,
    };

    let mut model = Model::of(target.api, target.base_model.unwrap_or(target.model));
    // OpenAI's APIs take a last turn of the assistant's, but answer it with a new message.
    let starts_afresh = request.is_prefilled && matches!(target.api, Api::Chat | Api::Responses);
    model.takes_prefill =
        target.takes_prefill || (model.takes_prefill && (model.takes_prefix || !starts_afresh));
    if target.left_out.stops {
        model.most_stops = 0;
    }
    let issuer = mark::digest(&[target.deployment, target.api.as_str()], 12);
    let salt = format!("{issuer} {} {}", incoming.body.len(), request.turns.len());
    let enforced = fit::fit(&mut request, target.api, &model, &mut omissions)?;
    let mut issuers = vec![issuer];
    issuers.extend(model.is_claude.then(|| claude_issuer(&request, &model)));
    let issuer = issuers.last().cloned().unwrap_or_default();
    if target.left_out.reasoning {
        issuers.clear();
        omissions.drop("reasoning");
    }
    let renamed = history::prepare(&mut request, &model, &issuers, &mut omissions)?;
    let body = to.write_request(&request, target.model, &model, &mut omissions)?.finish();

    let (path, headers) = (to.path(target.model, request.stream), to.fields().headers);
    let context = Arc::new(Context {
        caller: from,
        target: to,
        model: target.model.to_owned(),
        issuer,
        salt,
        options: request.options,
        wants_array: incoming.api == Api::Gemini && !incoming.alt_sse,
        wants_json,
        echo: request.echo.clone(),
        date: incoming.date,
        renamed,
        enforced,
    });
    Ok(Translated { path, body, headers, dropped: omissions.into_dropped(), context })
}

/// Claude's thinking is good at any deployment. The newer models refuse it once the system text or the tools have changed.
fn claude_issuer(request: &request::Request<'_>, model: &Model) -> String {
    let system = request.system.iter().map(|text| text.as_escaped());
    let tools = request
        .tools
        .iter()
        .flat_map(|tool| [&*tool.name.name, tool.description.as_escaped(), &*tool.schema]);
    let bound = system.chain(tools).filter(|_| model.binds_reasoning);
    mark::digest(&Vec::from_iter(["claude"].into_iter().chain(bound)), 12)
}

/// Translates the body of a successful reply. An error is a failure of the attempt, like any other bad reply.
pub fn reply(context: &Arc<Context>, body: &[u8]) -> Result<String, Error> {
    let reply = read_reply(context, body)?;
    Ok(context.caller.write_reply(&reply, context.options)?.finish())
}

fn read_reply(context: &Arc<Context>, body: &[u8]) -> Result<reply::Reply, Error> {
    let document = parse_reply(body)?;
    let (body, mut events) = (document.root(), Vec::new());
    check_for_error(body)?;
    context.target.read_reply(body, &mut events)?;
    let mut assembler = Assembler::new(Arc::clone(context));
    assembler.sources.read(body);
    events.into_iter().chain([Event::End]).try_for_each(|event| assembler.take(event))?;
    Ok(assembler.reply)
}

/// Parses a reply, or one event of it.
fn parse_reply(json: &[u8]) -> Result<Document<'_>, Error> {
    /// Far more than a model can write. Each may become an event, which takes many times its own size.
    const MAX_VALUES: usize = 1 << 19;
    if json.len() > MAX_VALUES && count_values(json) > MAX_VALUES {
        return Err(unusable("it holds more than 524,288 JSON values"));
    }
    Document::parse(json).map_err(|_| unusable("it is not JSON"))
}

/// The router finds errors inside a 200 before it translates. This makes sure that none can pass for an answer.
fn check_for_error(body: Node<'_>) -> Result<(), Error> {
    if super::json::is_set(serde_json::from_str(body.at("error").raw()).ok().flatten())
        || body.at("type").word() == "error"
    {
        return Err(evenkeel_core::classify::failure(
            StatusCode::OK,
            HeaderMap::new(),
            body.raw().to_owned().into(),
            std::time::UNIX_EPOCH,
        ));
    }
    Ok(())
}

/// The status and body that tell the caller of a translated deployment's failure, in the caller's envelope.
pub fn error(caller: Api, error: &Error) -> (u16, String) {
    let kind = error.kind();
    let status = match error.status() {
        // Only Anthropic's SDKs know 529.
        Some(529) => 503,
        Some(status @ 400..600) => status,
        _ => kind.status(),
    };
    // Agents shorten their history when they see their own provider's words for this.
    let (code, preface) = match (kind, caller) {
        (ErrorKind::ContextLength, Api::Chat | Api::Responses) => ("context_length_exceeded", ""),
        (ErrorKind::ContextLength, Api::Messages) if !error.message().contains("prompt is too long") => {
            (kind.as_str(), "prompt is too long: ")
        }
        _ => (kind.as_str(), ""),
    };
    (status, Dialect::from(caller).envelope(status, code, &format!("{preface}{}", error.message())))
}

/// Takes out of a request that passes through to `model` what translated replies left in its history, and the
/// reasoning whose signature or id `is_foreign`. `None` means that the body is to be sent as it is.
pub fn strip(api: Api, model: &str, body: &[u8], is_foreign: &dyn Fn(&str) -> bool) -> Option<String> {
    let document = Document::parse(body).ok()?;
    let must_go = |seal: Node<'_>| {
        mark::is_mark(seal) || (seal.is_string() && seal.word() != mark::UNSIGNED && is_foreign(seal.word()))
    };
    api.text()?.strip(document.root(), &Model::of(api, model), &must_go).map(|body| body.finish())
}

/// The reply to a call that counts tokens, from our own estimate. Chat has no such call.
pub fn count_tokens(api: Api, body: &[u8]) -> Option<String> {
    Some(api.text()?.token_count(super::estimate::input_tokens(body))?.finish())
}
