//! What a request has the provider read besides its text: media, what is stored there, and what its own tools find.

use serde_json::value::RawValue;

use crate::estimate::bytes_paid_for;
use crate::json::{Field, items, members, object, plain_text, read};
use crate::stored::scan::{SEALED_REASONING, strings};
use crate::stored::{State, state, unescaped};

/// Speech takes at least this many characters of base64 for each token.
const AUDIO_BYTES_PER_TOKEN: usize = 25;
/// Providers explain tools to the model in a prompt of their own.
const TOOL_PREAMBLE: u64 = 1000;
/// How often a tool is taken to run if the request does not say. Anthropic's loop pauses there.
const USUAL_RUNS: u64 = 10;
const MOST_RUNS: u64 = 10_000;

/// The starts of tools' types, or of Gemini's keys, in lower case and without underscores.
const SEARCHES: &[&str] = &["websearch", "googlesearch", "enterprisewebsearch", "googlemaps", "xsearch"];
#[rustfmt::skip]
const OTHER_HOSTED: &[&str] = &[
    "webfetch", "urlcontext", "filesearch", "retrieval", "codeinterpreter", "codeexecution", "mcp", "imagegeneration", "advisor",
];

#[derive(Debug, Default)]
pub struct Unseen {
    /// The most tokens in what it carries in another form than text. `u64::MAX` if nothing tells.
    pub tokens: u64,
    pub images: u64,
    pub has_audio: bool,
    /// The ids of stored things whose sizes an earlier reply has told.
    pub sized: Vec<Vec<u8>>,
    pub tool_runs: u64,
    pub states_tool_runs: bool,
    pub searches: bool,
}

impl Unseen {
    pub fn in_request(body: &[u8]) -> Self {
        let mut unseen = Self::default();
        unseen.read_content(body);
        if let Ok(request) = object(body) {
            unseen.read_tools(request);
        }
        unseen
    }

    fn add(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
    }

    fn read_content(&mut self, body: &[u8]) {
        let has = |word: &str| memchr::memmem::find(body, word.as_bytes()).is_some();
        // Anthropic and Bedrock give images and documents the same `source`.
        let mut sources = 0;
        let mut text_bytes = body.len();
        strings(body, |owner, key, value| {
            let (owner, key) = (unescaped(owner), unescaped(key));
            let state = state(&owner, &key, value);
            if state.is_some() || holds_media(&owner, &key) {
                text_bytes -= value.len();
            }
            match (&*owner, &*key, state) {
                (b"", b"previous_response_id" | b"previous_interaction_id", _)
                | (b"", b"cachedContent" | b"cached_content", _) => self.sized.push(value.into()),
                (_, _, Some(State::Stored)) => self.add(u64::MAX),
                (SEALED_REASONING, b"id", _) => {}
                (_, _, Some(State::Item | State::ReasoningItem)) => self.sized.push(value.into()),
                (_, _, Some(State::Encrypted | State::Signed)) => self.add(value.len() as u64),
                (_, b"image_url" | b"images", _) | (b"image_url", b"url", _) => self.images += 1,
                (b"source", b"url" | b"bytes", _) => sources += 1,
                (b"input_audio", b"format", _) => self.has_audio = true,
                (_, b"media_type" | b"mimeType" | b"mime_type", _) => match value {
                    _ if value.starts_with(b"image") => self.images += 1,
                    _ if value.starts_with(b"audio") => self.has_audio = true,
                    _ if value.starts_with(b"text") && *owner == *b"source" => {}
                    _ if *owner == *b"response_format" => {}
                    _ => self.add(u64::MAX),
                },
                (_, b"file_data" | b"fileUri" | b"file_uri" | b"uri", _)
                | (_, b"file_url" | b"document_url" | b"video_url" | b"audio_url", _)
                | (b"video_url" | b"audio_url", b"url", _) => self.add(u64::MAX),
                _ => {}
            }
        });
        // The estimate takes any long base64 for a file, but in a text or a tool's arguments it is billed as text.
        self.add(text_bytes.saturating_sub(bytes_paid_for(body)) as u64);
        if sources > 0 && ["\"document\"", "\"video\"", "\"audio\""].into_iter().any(has) {
            self.add(u64::MAX);
        }
        self.images += sources;
        if self.has_audio {
            self.add((body.len() / AUDIO_BYTES_PER_TOKEN) as u64);
        }
    }

    fn read_tools(&mut self, request: &RawValue) {
        let count = |field: Field<'_>| read::<f64>(field).map(|count| (count as u64).min(MOST_RUNS));
        let (mut stated, mut has_open_ended) = (None, false);
        members(request, |name, value| match name {
            "max_tool_calls" => stated = count(Some(value)),
            "web_search_options" => (self.searches, self.tool_runs) = (true, self.tool_runs + 1),
            "mcp_servers" => items(value, |_| has_open_ended = true),
            "tools" | "toolConfig" => {
                self.add(TOOL_PREAMBLE);
                items(value, |tool| {
                    let (mut is_hosted, mut uses) = (false, None);
                    members(tool, |key, value| {
                        let kind = if key == "type" {
                            read(Some(value)).unwrap_or_default()
                        } else {
                            key.to_owned()
                        };
                        let kind = kind.replace('_', "").to_ascii_lowercase();
                        let is_among = |starts: &[&str]| starts.iter().any(|start| kind.starts_with(start));
                        self.searches |= is_among(SEARCHES);
                        is_hosted |= is_among(SEARCHES) || is_among(OTHER_HOSTED);
                        uses = uses.or_else(|| count(Some(value).filter(|_| key == "max_uses")));
                    });
                    has_open_ended |= is_hosted && uses.is_none();
                    self.tool_runs += uses.unwrap_or(0);
                });
            }
            _ => {}
        });
        if has_open_ended {
            self.tool_runs += stated.unwrap_or(USUAL_RUNS);
        }
        self.states_tool_runs = stated.is_some() || !has_open_ended;
        self.tool_runs = self.tool_runs.min(MOST_RUNS);
    }
}

/// Whether the string at this key is a file's content or address. The owner of `data` is its object's type.
fn holds_media(owner: &[u8], key: &[u8]) -> bool {
    match key {
        b"data" => owner != b"text",
        b"bytes" | b"file_data" | b"images" | b"url" => true,
        _ => key.ends_with(b"_url"),
    }
}

/// What a reply, or the last event of a stream, has stored, with the most tokens that each thing adds to a later prompt.
pub fn sizes_in(reply: &[u8]) -> Vec<(String, u64)> {
    #[derive(serde::Deserialize)]
    struct Stored<'a> {
        #[serde(borrow, alias = "interaction")]
        response: Field<'a>,
        #[serde(alias = "name")]
        id: Field<'a>,
        #[serde(alias = "usageMetadata")]
        usage: Field<'a>,
        status: Field<'a>,
        r#type: Field<'a>,
        output: Option<Vec<Stored<'a>>>,
    }
    let Ok(top) = object::<Stored<'_>>(reply) else { return Vec::new() };
    let stored = read(top.response).unwrap_or(top);
    let is_running = matches!(plain_text(stored.status), Some("queued" | "in_progress"));
    let Some(usage) = crate::usage::usage(stored.usage).filter(|_| !is_running) else { return Vec::new() };
    let reasoning =
        stored.output.iter().flatten().filter(|item| plain_text(item.r#type) == Some("reasoning"));
    let all = reasoning.map(|item| (item.id, usage.output)).chain([(stored.id, usage.input + usage.output)]);
    all.filter_map(|(id, tokens)| Some((read(id)?, tokens))).collect()
}
