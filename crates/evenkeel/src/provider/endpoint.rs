//! What a request is, as far as its method and path tell.

use std::ops::Range;

use http::{HeaderMap, Method};

use super::dialect::Dialect;
use super::stream::Grammar;

/// An API that a deployment may or may not serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions and completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// Gemini's own API.
    Gemini,
    /// OpenAI's embeddings.
    Embeddings,
}

impl Api {
    pub(crate) fn dialect(self) -> Dialect {
        match self {
            Self::Messages => Dialect::Anthropic,
            Self::Gemini => Dialect::Gemini,
            Self::Chat | Self::Responses | Self::Embeddings => Dialect::OpenAi,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Generate,
    Embed,
    Rerank,
    /// Token counting and moderation: model calls that are not billed by the token.
    Inspect,
    ListModels,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) purpose: Purpose,
    pub(crate) api: Option<Api>,
    pub(crate) dialect: Dialect,
    /// Where the path names the model.
    pub(crate) model: Option<Range<usize>>,
    /// Whether the path, and not the body, asks for a stream.
    pub(crate) streams: bool,
}

const AZURE: &str = "/openai/deployments/";

impl Endpoint {
    pub(crate) fn of(method: &Method, path: &str, headers: &HeaderMap) -> Self {
        let path = path.trim_end_matches('/');
        let azure = azure_name(path);
        let tail = match &azure {
            Some(name) => path[name.end..].trim_start_matches('/'),
            None => after_version(path),
        };
        let known = match *method {
            Method::POST => {
                by_tail(tail).map(|(purpose, api)| Self::new(purpose, api)).or_else(|| by_verb(path, tail))
            }
            _ => None,
        };
        if let Some(known) = known {
            return Self { model: known.model.or(azure), ..known };
        }
        let lists = *method == Method::GET && (tail == "models" || tail.starts_with("models/"));
        let dialect = if headers.contains_key("anthropic-version") {
            Dialect::Anthropic
        } else if headers.contains_key("x-goog-api-key")
            || (path.contains("/v1beta/") && !path.contains("/openai/"))
        {
            Dialect::Gemini
        } else {
            Dialect::OpenAi
        };
        Self {
            dialect,
            model: azure,
            ..Self::new(if lists { Purpose::ListModels } else { Purpose::Other }, None)
        }
    }

    fn new(purpose: Purpose, api: Option<Api>) -> Self {
        Self { purpose, api, dialect: api.map_or(Dialect::OpenAi, Api::dialect), model: None, streams: false }
    }

    pub(crate) fn is_model_call(&self) -> bool {
        !matches!(self.purpose, Purpose::ListModels | Purpose::Other)
    }

    /// The grammar of its answers, if it generates them in one that is known.
    pub(crate) fn grammar(&self) -> Option<Grammar> {
        match self.api.filter(|_| self.purpose == Purpose::Generate)? {
            Api::Chat => Some(Grammar::Chat),
            Api::Responses => Some(Grammar::Responses),
            Api::Messages => Some(Grammar::Messages),
            Api::Gemini => Some(Grammar::Gemini),
            Api::Embeddings => None,
        }
    }
}

/// The whole tail must match: `threads/x/messages` appends to a thread, and is no model call.
fn by_tail(tail: &str) -> Option<(Purpose, Option<Api>)> {
    use Purpose::{Embed, Generate, Inspect, Rerank};
    Some(match tail {
        "chat/completions" | "completions" | "fim/completions" => (Generate, Some(Api::Chat)),
        "responses" | "responses/compact" => (Generate, Some(Api::Responses)),
        "messages" => (Generate, Some(Api::Messages)),
        "embeddings" => (Embed, Some(Api::Embeddings)),
        "responses/input_tokens" => (Inspect, Some(Api::Responses)),
        "messages/count_tokens" => (Inspect, Some(Api::Messages)),
        "moderations" | "tokenize" => (Inspect, None),
        "rerank" | "reranking" => (Rerank, None),
        // Cohere's and Ollama's own APIs.
        "chat" | "api/chat" | "api/generate" => (Generate, None),
        "embed" | "api/embed" | "api/embeddings" => (Embed, None),
        _ => return None,
    })
}

/// Gemini's and Vertex's `models/NAME:verb`, and Bedrock's `model/NAME/verb`.
fn by_verb(path: &str, tail: &str) -> Option<Endpoint> {
    use Purpose::{Embed, Generate, Inspect};
    let (head, verb) = path.rsplit_once(if tail.starts_with("model/") { '/' } else { ':' })?;
    let (collection, name) = head.rsplit_once('/')?;
    let (purpose, api) = match (collection.rsplit('/').next()?, verb) {
        ("models" | "tunedModels" | "endpoints", "generateContent" | "streamGenerateContent") => {
            (Generate, Some(Api::Gemini))
        }
        ("models", "embedContent" | "batchEmbedContents") => (Embed, Some(Api::Gemini)),
        ("models", "countTokens") => (Inspect, Some(Api::Gemini)),
        ("models", "rawPredict" | "streamRawPredict") if collection.contains("/anthropic/") => {
            (Generate, Some(Api::Messages))
        }
        ("model", "converse" | "converse-stream") => (Generate, None),
        _ => return None,
    };
    let model = Some(head.len() - name.len()..head.len());
    Some(Endpoint { model, streams: verb.contains("stream"), ..Endpoint::new(purpose, api) })
}

/// Where an Azure-style path names its deployment.
pub(crate) fn azure_name(path: &str) -> Option<Range<usize>> {
    let start = if path.starts_with("/v1/") { 3 } else { 0 };
    let (name, _) = path[start..].strip_prefix(AZURE)?.split_once('/')?;
    Some(start + AZURE.len()..start + AZURE.len() + name.len())
}

/// Whether a path segment is like `v1` or `v1beta`.
pub(crate) fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_alphanumeric))
}

/// The part of a path that names the resource.
pub(crate) fn after_version(path: &str) -> &str {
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
