//! What a request is, as far as its method and path tell.

use std::ops::Range;

use http::{HeaderMap, Method};

pub use super::api::Api;
use super::api::{Chat, Gemini, Interactions, Media, Messages, Responses};
use super::dialect::Dialect;
use super::stream::Grammar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    Embed,
    Rerank,
    /// Images, audio, video, and calls whose bodies are in each model's own format.
    Media,
    /// Token counting and moderation: model calls that are not billed by the token.
    Inspect,
    ListModels,
    Other,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub purpose: Purpose,
    pub api: Option<Api>,
    pub dialect: Dialect,
    /// Where the path names the model.
    pub model: Option<Range<usize>>,
    /// Whether the path, and not the body, asks for a stream.
    pub streams: bool,
    grammar: Option<&'static dyn Grammar>,
    /// A stored key goes to it only if `allow_paths` says so.
    pub needs_allow_path: bool,
    /// It is answered with a job that runs on, so it must not be sent twice.
    pub starts_job: bool,
    /// It reads or cancels a job, whose usage or address the reply may hold.
    pub polls_job: bool,
    /// It is no model call, but may start work that is paid for, as a new batch does.
    pub may_spend: bool,
}

/// One kind of model call.
#[derive(Clone, Copy)]
struct Row {
    purpose: Purpose,
    api: Option<Api>,
    grammar: Option<&'static dyn Grammar>,
    needs_allow_path: bool,
    starts_job: bool,
}

impl Row {
    fn new(purpose: Purpose, api: Option<Api>) -> Self {
        Self { purpose, api, grammar: None, needs_allow_path: false, starts_job: false }
    }

    fn generates(api: Api, grammar: &'static dyn Grammar) -> Self {
        Self { grammar: Some(grammar), ..Self::new(Purpose::Generate, Some(api)) }
    }

    fn needs_allow_path(self) -> Self {
        Self { needs_allow_path: true, ..self }
    }
}

/// The table of model calls, by the path after its version. `NAME` stands for a model that the path names.
///
/// A new row takes `needs_allow_path`, so that an upgrade never widens what a stored key is lent to.
fn model_call(path: &str) -> Option<Row> {
    use Purpose::{Embed, Generate, Inspect, Rerank};
    let media = || Row::new(Purpose::Media, None).needs_allow_path();
    Some(match path {
        // OpenAI, and the servers that copy it.
        "chat/completions" | "completions" | "fim/completions" => Row::generates(Api::Chat, &Chat),
        "responses" | "responses/compact" => Row::generates(Api::Responses, &Responses),
        "embeddings" => Row::new(Embed, Some(Api::Embeddings)),
        "responses/input_tokens" => Row::new(Inspect, Some(Api::Responses)),
        "moderations" | "tokenize" => Row::new(Inspect, None),
        "rerank" | "reranking" => Row::new(Rerank, None),
        "images/generations"
        | "images/edits"
        | "images/variations"
        | "audio/speech"
        | "audio/transcriptions"
        | "audio/translations" => Row { grammar: Some(&Media), ..media() },
        "videos" | "videos/edits" | "videos/extensions" => Row { starts_job: true, ..media() },
        "decisions" | "ocr" => media(),

        // Anthropic, on its own API and on Vertex.
        "messages" | "anthropic/NAME:rawPredict" | "anthropic/NAME:streamRawPredict" => {
            Row::generates(Api::Messages, &Messages)
        }
        "messages/count_tokens" | "anthropic/count-tokens:rawPredict" => {
            Row::new(Inspect, Some(Api::Messages))
        }
        "complete" => Row::new(Generate, None).needs_allow_path(),

        // Gemini and Vertex.
        "NAME:generateContent" | "NAME:streamGenerateContent" => Row::generates(Api::Gemini, &Gemini),
        "NAME:embedContent" | "NAME:batchEmbedContents" => Row::new(Embed, Some(Api::Gemini)),
        "NAME:countTokens" => Row::new(Inspect, Some(Api::Gemini)),
        "NAME:computeTokens" => Row::new(Inspect, None).needs_allow_path(),
        "NAME:predict" | "NAME:rawPredict" | "NAME:streamRawPredict" => media(),
        "NAME:predictLongRunning" => Row { starts_job: true, ..media() },
        "interactions" => Row::generates(Api::Gemini, &Interactions).needs_allow_path(),

        // Bedrock.
        "NAME/converse" | "NAME/converse-stream" => Row::new(Generate, None),
        "NAME/invoke" | "NAME/invoke-with-response-stream" => media(),
        "NAME/count-tokens" => Row::new(Inspect, None).needs_allow_path(),

        // Cohere's and Ollama's own APIs.
        "chat" | "api/chat" | "api/generate" => Row::new(Generate, None),
        "embed" | "api/embed" | "api/embeddings" => Row::new(Embed, None),
        _ => return None,
    })
}

const AZURE: &str = "/openai/deployments/";

impl Endpoint {
    pub fn of(method: &Method, path: &str, headers: &HeaderMap) -> Self {
        let path = path.trim_end_matches('/');
        let azure = azure_name(path);
        let tail = match &azure {
            Some(name) => path[name.end..].trim_start_matches('/'),
            None => after_version(path),
        };
        let find = || by_tail(tail).map(Self::new).or_else(|| by_verb(path, tail)).or_else(|| by_end(tail));
        let known = (*method == Method::POST).then(find).flatten();
        let mut endpoint = known.unwrap_or_else(|| Self::other(method, tail));
        if endpoint.api.is_none() && (endpoint.needs_allow_path || !endpoint.is_model_call()) {
            endpoint.dialect = dialect_of(path, headers);
        }
        Self { model: endpoint.model.or(azure), ..endpoint }
    }

    fn new(Row { purpose, api, grammar, needs_allow_path, starts_job }: Row) -> Self {
        Self {
            purpose,
            api,
            dialect: api.map_or(Dialect::OpenAi, Dialect::from),
            model: None,
            streams: false,
            grammar,
            needs_allow_path,
            starts_job,
            polls_job: false,
            may_spend: false,
        }
    }

    /// A request that runs no model.
    fn other(method: &Method, tail: &str) -> Self {
        if *method == Method::GET && (tail == "models" || tail.starts_with("models/")) {
            return Self::new(Row::new(Purpose::ListModels, None));
        }
        let job = tail.strip_suffix("/cancel").unwrap_or(tail);
        let (polls_job, grammar): (_, Option<&dyn Grammar>) = match job.rsplit('/').nth(1) {
            Some("responses") => (true, Some(&Responses)),
            Some("interactions") => (true, Some(&Interactions)),
            collection => (collection == Some("batches") || job == "messages/batches", None),
        };
        let is_free = tail.ends_with("cancel") || tail == "files" || tail.starts_with("uploads");
        Self {
            grammar,
            polls_job,
            may_spend: *method == Method::POST && !is_free,
            ..Self::new(Row::new(Purpose::Other, None).needs_allow_path())
        }
    }

    pub fn is_model_call(&self) -> bool {
        !matches!(self.purpose, Purpose::ListModels | Purpose::Other)
    }

    /// Whether its body must be JSON that may name a model. Others may be forms, or leave the model out.
    pub fn is_text_call(&self) -> bool {
        self.is_model_call() && !self.needs_allow_path
    }

    /// The grammar of its streams, if that is known.
    pub fn grammar(&self) -> Option<&'static dyn Grammar> {
        self.grammar
    }

    /// The API, if the call asks for text in one of those that are translated.
    pub fn text_api(&self) -> Option<Api> {
        self.grammar?.text_api()
    }

    /// Whether it starts a turn in Gemini's Interactions.
    pub fn is_interaction(&self) -> bool {
        self.api == Some(Api::Gemini) && self.grammar.is_some() && self.text_api().is_none()
    }
}

/// For a path that several families of SDKs may call.
fn dialect_of(path: &str, headers: &HeaderMap) -> Dialect {
    if headers.contains_key("anthropic-version") {
        Dialect::Anthropic
    } else if headers.contains_key("x-goog-api-key")
        || (path.contains("/v1beta/") && !path.contains("/openai/"))
    {
        Dialect::Gemini
    } else {
        Dialect::OpenAi
    }
}

/// The rows for a verb are reached only through [`by_verb`].
fn by_tail(tail: &str) -> Option<Row> {
    model_call(tail).filter(|_| !tail.starts_with("NAME") && !tail.starts_with("anthropic/"))
}

/// Gemini's and Vertex's `models/NAME:verb`, and Bedrock's `model/NAME/verb`.
fn by_verb(path: &str, tail: &str) -> Option<Endpoint> {
    let joint = if tail.starts_with("model/") { '/' } else { ':' };
    let (head, verb) = path.rsplit_once(joint)?;
    let (collection, name) = head.rsplit_once('/')?;
    let is_anthropics = collection.contains("/anthropic/") && verb.ends_with("awPredict");
    let row = match (collection.rsplit('/').next()?, joint) {
        // Here the body names the model.
        ("models", ':') if is_anthropics && name == "count-tokens" => {
            return model_call(&format!("anthropic/{name}:{verb}")).map(Endpoint::new);
        }
        ("models", ':') if is_anthropics => model_call(&format!("anthropic/NAME:{verb}"))?,
        ("models", ':') | ("model", '/') => model_call(&format!("NAME{joint}{verb}"))?,
        ("tunedModels" | "endpoints", ':') => {
            let row = model_call(&format!("NAME:{verb}"))?;
            if row.purpose == Purpose::Generate { row } else { row.needs_allow_path() }
        }
        _ => return None,
    };
    let model = Some(head.len() - name.len()..head.len());
    Some(Endpoint { model, streams: verb.contains("stream"), ..Endpoint::new(row) })
}

/// A model call below a prefix, as in Vertex's `projects/…/endpoints/openapi/chat/completions`. Most single words
/// prove nothing: `threads/x/messages` appends to a thread.
fn by_end(tail: &str) -> Option<Endpoint> {
    let mut ends = tail.rmatch_indices('/').map(|(at, _)| &tail[at + 1..]);
    let word = ends.next().filter(|word| matches!(*word, "embeddings" | "interactions"));
    by_tail(word.or_else(|| ends.next())?).map(|row| Endpoint::new(row.needs_allow_path()))
}

/// Where an Azure-style path names its deployment.
pub fn azure_name(path: &str) -> Option<Range<usize>> {
    let start = if path.starts_with("/v1/") { 3 } else { 0 };
    let (name, _) = path[start..].strip_prefix(AZURE)?.split_once('/')?;
    Some(start + AZURE.len()..start + AZURE.len() + name.len())
}

/// Whether a path segment is like `v1` or `v1beta`.
pub fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_alphanumeric))
}

/// The part of a path that names the resource.
pub fn after_version(path: &str) -> &str {
    let whole = path.trim_start_matches('/');
    let mut rest = whole;
    let mut tail = loop {
        match rest.split_once('/') {
            Some((segment, after)) if is_version(segment) => break after,
            Some((_, after)) => rest = after,
            None => break whole,
        }
    };
    // An SDK that adds its own version, given a base URL that ends in one.
    if let Some((_, after)) = tail.split_once('/').filter(|(segment, _)| is_version(segment)) {
        tail = after;
    }
    tail.strip_prefix("openai/").unwrap_or(tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> (Purpose, Option<Api>, Option<&str>) {
        let endpoint = Endpoint::of(&Method::POST, path, &HeaderMap::new());
        (endpoint.purpose, endpoint.api, endpoint.model.map(|range| &path[range]))
    }

    #[test]
    fn model_calls_are_known_under_any_prefix() {
        for path in [
            "/v1/chat/completions",
            "/chat/completions/",
            "/api/v1/completions",
            "/v1beta/openai/chat/completions",
        ] {
            assert_eq!(post(path), (Purpose::Generate, Some(Api::Chat), None), "{path}");
        }
        assert_eq!(post("/v1/v1/messages"), (Purpose::Generate, Some(Api::Messages), None));
        assert_eq!(post("/openai/responses"), (Purpose::Generate, Some(Api::Responses), None));
    }

    #[test]
    fn the_model_is_found_in_the_path() {
        assert_eq!(
            post("/openai/deployments/big/embeddings"),
            (Purpose::Embed, Some(Api::Embeddings), Some("big"))
        );
        assert_eq!(
            post("/v1beta/models/flash:countTokens"),
            (Purpose::Inspect, Some(Api::Gemini), Some("flash"))
        );
        assert_eq!(post("/model/nova-v1:0/converse"), (Purpose::Generate, None, Some("nova-v1:0")));
    }

    #[test]
    fn look_alikes_with_side_effects_are_not_model_calls() {
        for path in [
            "/v1/threads/t1/messages",
            "/v1/messages/batches",
            "/v1/responses/r1/cancel",
            "/v1beta/models/m:batchGenerateContent",
        ] {
            assert_eq!(post(path).0, Purpose::Other, "{path}");
        }
    }
}
