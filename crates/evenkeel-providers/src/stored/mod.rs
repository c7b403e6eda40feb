//! What a provider stores or seals, and so only that provider can take back: where requests name it, and where
//! replies give it out.

pub mod listing;
pub(crate) mod scan;

use std::borrow::Cow;
use std::cell::LazyCell;

use bytes::Bytes;
use memchr::memmem;
use percent_encoding::percent_decode_str;

use super::endpoint::{Endpoint, Purpose, is_version};
use super::request::{Format, RequestFields};
use scan::{SEALED_REASONING, strings};

const BOM: &[u8] = "\u{feff}".as_bytes();
const LONGEST_ID: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The id of something that the provider keeps.
    Stored,
    /// Text that only its maker can decrypt.
    Encrypted,
    /// Signed or encrypted reasoning, which a request can do without.
    Signed,
    /// The id of such reasoning.
    ReasoningItem,
    /// An id that the provider may or may not look up, so that it too may be good anywhere.
    Item,
}

impl State {
    pub fn is_id(self) -> bool {
        matches!(self, Self::Stored | Self::Item | Self::ReasoningItem)
    }

    /// Whether a deployment that did not make it may still take it.
    pub fn may_travel(self) -> bool {
        self.is_reasoning() || self == Self::Item
    }

    pub fn is_reasoning(self) -> bool {
        matches!(self, Self::Signed | Self::ReasoningItem)
    }
}

/// How a reply comes to hold a piece of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    /// It is the id of what the reply describes.
    Itself,
    /// It is the id of something that a model makes while it answers.
    Part,
    /// Someone else may have made it.
    Mention,
}

/// The words of paths that are no ids. Gemini lets a caller choose a file's id, which must not capture a path.
const PATH_WORDS: &str = "assistants audio batches cachedContents cancel chat checkpoints complete completions \
    containers content conversations documents download evals file_batches fileSearchStores files fine_tuning \
    input_items interactions items jobs locations messages models openai operations parts projects responses results runs search \
    skills threads upload uploads vector_stores versions videos";

/// The table of stored state. `owner` is the key of the enclosing object, or for an item of `input` its `type`.
pub(crate) fn state(owner: &[u8], key: &[u8], value: &[u8]) -> Option<State> {
    let has = |part: &str| memmem::find(value, part.as_bytes()).is_some();
    Some(match (owner, key) {
        // OpenAI.
        (b"", b"previous_response_id" | b"conversation" | b"assistant_id") => State::Stored,
        (
            b"",
            b"training_file" | b"validation_file" | b"input_file_id" | b"output_file_id" | b"error_file_id",
        ) => State::Stored,
        (
            b"conversation" | b"container" | b"prompt" | b"audio" | b"voice" | b"video" | b"item_reference",
            b"id",
        ) => State::Stored,
        (_, b"file_id" | b"file_ids" | b"vector_store_ids" | b"container_id" | b"video_id") => State::Stored,
        (b"" | b"tools", b"container") if value != b"auto" => State::Stored,
        (b"reasoning", b"encrypted_content") => State::Signed,
        (b"reasoning" | SEALED_REASONING, b"id") => State::ReasoningItem,
        (_, b"encrypted_content" | b"encrypted_edit_state") => State::Encrypted,
        (b"image_generation_call", b"id") => State::Item,

        // Mistral and xAI.
        (_, b"library_ids" | b"collection_ids") => State::Stored,

        // Anthropic. Its own skills, such as `pdf`, are everywhere.
        (b"thread", b"previous_message_id") | (_, b"memory_store_id") => State::Stored,
        (_, b"skill_id") if value.starts_with(b"skill") => State::Stored,
        (_, b"encrypted_index" | b"encrypted_stdout") | (b"", b"fallback_credit_token") => State::Encrypted,
        (b"compaction", b"signature") => State::Encrypted,
        (_, b"signature") | (b"redacted_thinking", b"data") => State::Signed,

        // Gemini. A URI may also be a public one, or in the caller's own bucket.
        (b"", b"cachedContent" | b"cached_content" | b"previous_interaction_id" | b"environment_id") => {
            State::Stored
        }
        (_, b"fileUri" | b"file_uri" | b"uri")
            if value.starts_with(b"files") || (has("/v1") && has("/files") && !has("gs:")) =>
        {
            State::Stored
        }
        (_, b"fileName" | b"file_name") if value.starts_with(b"files") && has("/") => State::Stored,
        (
            _,
            b"fileSearchStoreNames"
            | b"file_search_store_names"
            | b"ragCorpus"
            | b"rag_corpus"
            | b"datastore",
        ) => State::Stored,
        (_, b"continuationToken" | b"continuation_token") => State::Encrypted,
        (_, b"thoughtSignature" | b"thought_signature") if !has("_validator") => State::Signed,
        _ => return None,
    })
}

/// Whether a request reads or changes what is stored, and runs no model.
pub fn is_about_stored(endpoint: &Endpoint, path: &str) -> bool {
    endpoint.purpose == Purpose::Other
        || (endpoint.purpose == Purpose::ListModels && path.contains("/operations"))
}

/// The state that a request's body names, in order. That includes the requests in a batch's input file.
pub fn named_in(body: &Bytes, endpoint: &Endpoint) -> Vec<(State, Bytes)> {
    let (mut named, is_other) = (Vec::new(), endpoint.purpose == Purpose::Other);
    let mut read = |json| {
        strings(json, |owner, key, value| {
            let (owner, key) = (unescaped(owner), unescaped(key));
            // These calls are too many for the table, and all name what they work on alike.
            let is_id = is_other && owner.is_empty() && is_id_field(&key) && *key != *b"custom_id";
            let is_tuned = is_other && *key == *b"model" && is_fine_tuned(&unescaped(value));
            let state = state(&owner, &key, value).or((is_id || is_tuned).then_some(State::Item));
            named.extend(state.map(|state| (state, body.slice_ref(value))));
        });
    };
    if body.trim_ascii_start().starts_with(b"{") {
        read(body);
    } else if is_other {
        let lines = body.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(BOM).unwrap_or(line));
        lines.filter(|line| line.trim_ascii_start().starts_with(b"{")).for_each(read);
    }
    named
}

/// Whether a model's name is one that OpenAI, Azure or Mistral gives to a fine-tuned model.
pub fn is_fine_tuned(model: &[u8]) -> bool {
    model.starts_with(b"ft:") || memmem::find(model, b".ft-").is_some()
}

/// The fine-tuned model that a request runs, reads or deletes. `model` is the one that it runs.
pub fn fine_tuned_in(path: &str, model: Option<&str>) -> Option<String> {
    let is_googles = path.contains("/tunedModels/") || path.contains("/endpoints/");
    let in_path = || Some(percent_decode_str(path.rsplit_once("/models/")?.1).decode_utf8_lossy());
    let name = model.map(Cow::from).or_else(in_path)?;
    (is_googles || is_fine_tuned(name.as_bytes())).then(|| name.into())
}

fn is_id_field(name: &[u8]) -> bool {
    name.ends_with(b"_id") || name.ends_with(b"_ids")
}

pub fn ids_in_path(path: &str) -> Vec<String> {
    let is_word = |part: &str| {
        (part.len() <= "v1alpha1".len() && is_version(part)) || PATH_WORDS.split(' ').any(|word| word == part)
    };
    let path = percent_decode_str(path).decode_utf8_lossy();
    path.split(['/', ':', ';']).filter(|part| !is_word(part)).map(str::to_owned).collect()
}

pub fn ids_in_query(query: &str) -> impl Iterator<Item = String> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.flat_map(move |(name, value)| {
        let name = decoded(name);
        let name = name.trim_end_matches("[]");
        let is_id = is_id_field(name.as_bytes()) || matches!(name, "id" | "ids" | "after" | "before");
        decoded(value).split(',').filter(|_| is_id).map(str::to_owned).collect::<Vec<_>>()
    })
}

/// The values of a form's fields such as `file_id` and `video[id]`.
pub fn ids_in_form<'a>(peek: &RequestFields, body: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let form = if peek.format == Format::Json { &[] } else { body };
    memmem::find_iter(form, b"name=\"").filter_map(move |at| {
        let field = &form[at + "name=\"".len()..form.len().min(at + LONGEST_ID)];
        let name = field.split(|&byte| byte == b'"').next()?;
        let last = name.rsplit(|byte| b"[]".contains(byte)).find(|word| !word.is_empty())?;
        let value = &field[memmem::find(field, b"\r\n\r\n")? + 4..];
        value.split(|&byte| byte == b'\r').next().filter(|_| last == b"id" || is_id_field(last))
    })
}

/// Calls `note` with all the state that a reply or an event gives out. `is_kept` says that the answer itself is.
pub fn given_in(reply: &[u8], is_kept: bool, mut note: impl FnMut(Given, State, &[u8])) {
    let of_run = LazyCell::new(|| is_of_run(reply));
    strings(reply, |owner, key, value| {
        let given = match (owner, key) {
            (b"" | b"response" | b"interaction" | b"message" | b"file", b"id") if is_kept => Given::Itself,
            // Gemini answers with the operation that is making the model.
            (b"", b"name") if is_kept && value.starts_with(b"tunedModels/") => {
                let model = value.split(|&byte| byte == b'/').nth(1).unwrap_or_default();
                return note(Given::Itself, State::Stored, model);
            }
            (b"" | b"file", b"name") if is_kept && value.contains(&b'/') => Given::Itself,
            // A run makes its own thread if it is given none, and the files in its messages.
            (b"", b"thread_id") if is_kept => Given::Itself,
            _ if is_kept && is_made_by_run(owner, key) && *of_run => Given::Itself,
            (b"output" | b"item", b"id") if is_kept => Given::Part,
            (b"container" | b"audio", b"id") | (b"output" | b"item", b"container_id") => Given::Part,
            (b"execution_output", b"file_id") => Given::Part,
            _ => {
                return state(owner, key, value)
                    .into_iter()
                    .for_each(|state| note(Given::Mention, state, value));
            }
        };
        note(given, State::Stored, value);
    });
}

fn is_made_by_run(owner: &[u8], key: &[u8]) -> bool {
    key == b"file_id" && matches!(owner, b"image_file" | b"file_path" | b"image")
}

/// Whether a run wrote a message or a step. A user's own message may show any file.
fn is_of_run(json: &[u8]) -> bool {
    let mut is_of_run = false;
    strings(json, |owner, key, value| {
        is_of_run |=
            owner.is_empty() && (key == b"run_id" || (key == b"object" && value.ends_with(b".delta")));
    });
    is_of_run
}

/// The files and models that a job has put out, which no call to the provider made.
pub fn results_in(job: &[u8]) -> Vec<&[u8]> {
    let mut results = Vec::new();
    let of_run = LazyCell::new(|| is_of_run(job));
    strings(job, |owner, key, value| {
        let is_result = match (owner, key) {
            (_, b"output_file_id" | b"error_file_id" | b"result_files" | b"responsesFile") => true,
            (_, b"fine_tuned_model") | (b"tunedModel", b"model" | b"endpoint") | (b"video", b"uri") => true,
            _ => is_made_by_run(owner, key) && *of_run,
        };
        results.extend(is_result.then_some(value));
    });
    results
}

/// The part of a value that is the same in a reply and in the request that brings it back.
pub fn identity(state: State, value: &[u8]) -> Vec<u8> {
    // SDKs change the escapes, the padding and the alphabet of base64.
    let text = unescaped(value);
    let mut name = &text[..];
    if state.is_id() {
        // Gemini names one file as `files/abc`, by a URL such as `…/files/abc:download?alt=media`, and by `abc`.
        name = name.split(|byte| b"?#".contains(byte)).next().unwrap_or(name);
        name = name.strip_suffix(b":download").unwrap_or(name);
        // A model's checkpoints go with it.
        name = memmem::find(name, b"ckpt-step-").map_or(name, |at| &name[..at]);
        name = name.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or(name);
    }
    name.iter().copied().filter(u8::is_ascii_alphanumeric).collect()
}

/// What a JSON string, without its quotes, stands for.
pub(crate) fn unescaped(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    serde_json::from_slice::<String>(&[b"\"", text, b"\""].concat()).unwrap_or_default().into_bytes().into()
}
