//! What a provider stores or seals, and so only that provider can take back: where requests name it, and where
//! replies give it out.

use memchr::memchr_iter;

/// Nothing in any API is nested deeper. Whatever is, is not looked at.
const DEEPEST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The id of something that the provider keeps.
    Stored,
    /// Text that only its maker can decrypt.
    Encrypted,
    /// A mark on reasoning that the request carries in full. One of unknown origin may be good anywhere.
    Signed,
}

/// The table of stored state. `owner` is the key of the enclosing object, or for an item of `input` its `type`.
fn state(owner: &[u8], key: &[u8], value: &[u8]) -> Option<State> {
    let has = |part: &str| memchr::memmem::find(value, part.as_bytes()).is_some();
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
        (_, b"encrypted_content" | b"encrypted_edit_state") => State::Encrypted,
        (b"reasoning", b"id") => State::Signed,

        // Anthropic. Its own skills, such as `pdf`, are everywhere.
        (b"thread", b"previous_message_id") | (_, b"memory_store_id") => State::Stored,
        (_, b"skill_id") if value.starts_with(b"skill") => State::Stored,
        (_, b"encrypted_index" | b"encrypted_stdout") | (b"", b"fallback_credit_token") => State::Encrypted,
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

/// Whether the object at this key is the caller's or the model's own data, in which no key means anything.
fn is_free_form(key: &[u8], depth: usize) -> bool {
    match key {
        // At the top it is the conversation, and below it a tool's arguments.
        b"input" => depth > 1,
        // At the top of an event it is the answer, and below it a function's result.
        b"response" => depth > 1,
        b"args" | b"arguments" | b"result" | b"json" | b"input_examples" => true,
        b"metadata" | b"labels" | b"partMetadata" | b"client_metadata" | b"filters" | b"headers" => true,
        b"parameters" | b"parametersJsonSchema" | b"properties" => true,
        _ => key.ends_with(b"schema") || key.ends_with(b"Schema"),
    }
}

/// The state that a request names, in order.
pub(crate) fn named_in(request: &[u8]) -> Vec<(State, &[u8])> {
    let mut named = Vec::new();
    strings(request, |owner, key, value| named.extend(state(owner, key, value).map(|state| (state, value))));
    named
}

/// Calls `note` with all the state that a reply or an event gives out. `is_kept` says that the answer itself is.
pub(crate) fn made_in(reply: &[u8], is_kept: bool, mut note: impl FnMut(State, &[u8])) {
    strings(reply, |owner, key, value| match (owner, key) {
        (b"" | b"response" | b"interaction" | b"message" | b"output" | b"item", b"id")
        | (b"" | b"file", b"name") => {
            is_kept.then(|| note(State::Stored, value));
        }
        _ => state(owner, key, value).into_iter().for_each(|state| note(state, value)),
    });
}

/// The part of a value that is the same in a reply and in the request that brings it back.
pub(crate) fn identity(state: State, value: &[u8]) -> Vec<u8> {
    // Gemini names one file as `files/abc`, by its URL, and by `abc` in a path.
    let name = if state == State::Stored { value.rsplit(|&byte| byte == b'/').next() } else { None };
    let name = name.unwrap_or(value);
    // SDKs change the escapes, the padding and the alphabet of base64.
    let text: String = serde_json::from_slice(&[b"\"", name, b"\""].concat()).unwrap_or_default();
    text.bytes().filter(u8::is_ascii_alphanumeric).collect()
}

/// An object or a list that is open.
#[derive(Clone, Copy, Default)]
struct Frame<'a> {
    /// The key that it stands at. The members of a list stand at the list's.
    owner: &'a [u8],
    is_list: bool,
    key: &'a [u8],
    r#type: &'a [u8],
    has_role: bool,
    /// Members whose meaning depends on the `type`, which may come after them.
    id: &'a [u8],
    data: &'a [u8],
}

/// Calls `visit` with the owner, key and value of each string in `json`, but for those in free-form data.
fn strings<'a>(json: &'a [u8], mut visit: impl FnMut(&[u8], &[u8], &'a [u8])) {
    let mut open: Vec<Frame<'a>> = Vec::with_capacity(8);
    // How many of the brackets that are open are being skipped.
    let (mut at, mut skipped) = (0, 0_usize);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let Some(length) = string_length(&json[at..]) else { return };
                let text = &json[at..at + length];
                at += length + 1;
                let outer = open.len().checked_sub(2).map_or(&b""[..], |index| open[index].owner);
                let Some(frame) = open.last_mut().filter(|_| skipped == 0) else { continue };
                match frame.key {
                    _ if json[at..].trim_ascii_start().starts_with(b":") => frame.key = text,
                    _ if text.is_empty() => {}
                    key if frame.is_list => visit(outer, key, text),
                    b"type" => frame.r#type = text,
                    b"role" => frame.has_role = true,
                    b"id" => frame.id = text,
                    b"data" => frame.data = text,
                    key => visit(frame.owner, key, text),
                }
            }
            b'{' | b'[' => {
                let (owner, is_in_list) =
                    open.last().map_or((&b""[..], false), |frame| (frame.key, frame.is_list));
                if skipped > 0 || open.len() >= DEEPEST || (!is_in_list && is_free_form(owner, open.len())) {
                    skipped += 1;
                } else {
                    open.push(Frame { owner, key: owner, is_list: byte == b'[', ..Frame::default() });
                }
            }
            b'}' | b']' if skipped > 0 => skipped -= 1,
            b'}' | b']' => {
                let Some(frame) = open.pop() else { return };
                let owner = match (frame.owner, frame.r#type) {
                    (b"input", b"") if !frame.has_role => b"item_reference",
                    (b"input", r#type) if !r#type.is_empty() => r#type,
                    (owner, _) => owner,
                };
                if !frame.id.is_empty() {
                    visit(owner, b"id", frame.id);
                }
                if !frame.data.is_empty() {
                    visit(frame.r#type, b"data", frame.data);
                }
            }
            _ => {}
        }
    }
}

/// Where the closing quote stands in what follows an opening one.
fn string_length(text: &[u8]) -> Option<usize> {
    let is_escaped = |at: usize| text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    memchr_iter(b'"', text).find(|&at| !is_escaped(at))
}
