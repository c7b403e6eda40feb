//! Visits the strings of a request or a reply, without building it and without recursion.

use crate::json::node::string_end;

/// Nothing in any API is nested deeper. Whatever is, is not looked at.
const DEEPEST: usize = 16;

/// The owner of the id of reasoning that comes with its encrypted text, which a provider does not look up.
pub(crate) const SEALED_REASONING: &[u8] = b"sealed_reasoning";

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

/// An object or a list that is open.
#[derive(Clone, Copy, Default)]
struct Frame<'a> {
    /// The key that it stands at. The members of a list stand at the list's.
    owner: &'a [u8],
    is_list: bool,
    /// From 1 at the top of a request, which in a batch is not the top of the JSON.
    depth: usize,
    key: &'a [u8],
    r#type: &'a [u8],
    has_role: bool,
    /// Members whose meaning depends on the `type`, which may come after them.
    id: &'a [u8],
    data: &'a [u8],
    signature: &'a [u8],
    encrypted_content: &'a [u8],
    /// It stands for the object only if there is no `id`.
    name: &'a [u8],
}

/// Calls `visit` with the owner, key and value of each string in `json`, but for those in free-form data.
pub(crate) fn strings<'a>(json: &'a [u8], mut visit: impl FnMut(&[u8], &[u8], &'a [u8])) {
    let mut open: Vec<Frame<'a>> = Vec::with_capacity(8);
    // How many of the brackets that are open are being skipped.
    let (mut at, mut skipped) = (0, 0_usize);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let start = at;
                at = string_end(json, start);
                let Some(text) = json[start..at].strip_suffix(b"\"") else { return };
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
                    b"signature" => frame.signature = text,
                    b"encrypted_content" => frame.encrypted_content = text,
                    b"name" => frame.name = text,
                    b"file_id" if frame.r#type.ends_with(b"execution_output") => {
                        visit(b"execution_output", b"file_id", text);
                    }
                    key => visit(frame.owner, key, text),
                }
            }
            b'{' | b'[' => {
                let Frame { key, is_list: is_in_list, depth, .. } = open.last().copied().unwrap_or_default();
                let is_list = byte == b'[';
                if skipped > 0 || open.len() >= DEEPEST || (!is_in_list && is_free_form(key, depth)) {
                    skipped += 1;
                } else if matches!(key, b"body" | b"params" | b"request" | b"generateContentRequest") {
                    open.push(Frame { is_list, depth: 1, ..Frame::default() });
                } else {
                    open.push(Frame { owner: key, key, is_list, depth: depth + 1, ..Frame::default() });
                }
            }
            b'}' | b']' if skipped > 0 => skipped -= 1,
            b'}' | b']' => {
                let Some(frame) = open.pop() else { return };
                let owner = match (frame.owner, frame.r#type) {
                    (b"input", b"") if !frame.has_role => b"item_reference",
                    (_, b"file_id") => b"item_reference",
                    (b"input", b"reasoning") if !frame.encrypted_content.is_empty() => SEALED_REASONING,
                    (b"input", r#type) if !r#type.is_empty() => r#type,
                    (owner, _) => owner,
                };
                if !frame.id.is_empty() {
                    visit(owner, b"id", frame.id);
                } else if !frame.name.is_empty() {
                    visit(owner, b"name", frame.name);
                }
                let sealed = [
                    ("data", frame.data),
                    ("signature", frame.signature),
                    ("encrypted_content", frame.encrypted_content),
                ];
                for (key, value) in sealed.into_iter().filter(|(_, value)| !value.is_empty()) {
                    visit(frame.r#type, key.as_bytes(), value);
                }
            }
            _ => {}
        }
    }
}
