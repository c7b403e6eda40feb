//! Finds the JSON in a reply. Problems are worded for the model, which is shown them.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_path_to_error::Segment;

const MAX_REPLY: usize = 16 << 20;
/// Each bracket in prose that is never closed costs one pass over the reply.
const MAX_STRAY_BRACKETS: usize = 32;
/// A longer name in a path is more likely the reply's own text than a field.
const MAX_FIELD_NAME: usize = 64;

/// Why a reply holds no `T`.
pub(super) struct Unreadable {
    pub(super) problem: String,
    /// The path of the field that is missing or wrong.
    pub(super) field: Option<String>,
}

impl<S: Into<String>> From<S> for Unreadable {
    fn from(problem: S) -> Self {
        Self { problem: problem.into(), field: None }
    }
}

/// The one `T` in `reply`.
pub(super) fn read<T: DeserializeOwned>(reply: &str) -> Result<T, Unreadable> {
    if reply.len() > MAX_REPLY {
        return Err(format!("the reply is longer than {} MiB", MAX_REPLY >> 20).into());
    }
    let mut found: Option<(T, &str)> = None;
    // The longest candidate is the likeliest to have been meant as the answer.
    let (mut longest, mut problem) = (0, Unreadable::from("the reply holds no JSON"));
    for json in candidates(after_reasoning(reply)) {
        match (deserialize(json), &found) {
            (Ok(value), None) => found = Some((value, json)),
            (Ok(_), Some((_, first))) if same_value(first, json) => {}
            (Ok(_), Some(_)) => return Err("the reply holds several different answers; give one".into()),
            (Err(why), _) if json.len() > longest => (longest, problem) = (json.len(), why),
            (Err(_), _) => {}
        }
    }
    found.map(|(value, _)| value).ok_or(problem)
}

fn deserialize<T: DeserializeOwned>(json: &str) -> Result<T, Unreadable> {
    // Syntax first: a cut or a stray comma explains more than the missing field that follows from it.
    serde_json::from_str::<IgnoredAny>(json).map_err(|error| match error.is_eof() {
        true => "the JSON is cut short; make it briefer".to_owned(),
        false => format!("the JSON is malformed: {error}"),
    })?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        Unreadable { problem: format!("the JSON has the wrong shape: {error}"), field: field(&error) }
    })
}

/// The path, such as `lines[2].price`. It gets logged, so a key that is not a plain name is shown as `*`.
fn field(error: &serde_path_to_error::Error<serde_json::Error>) -> Option<String> {
    let key = |name: &str| {
        let is_plain = name.len() <= MAX_FIELD_NAME
            && name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        format!(".{}", if is_plain { name } else { "*" })
    };
    let segments = error.path().iter().map(|segment| match segment {
        Segment::Seq { index } => format!("[{index}]"),
        Segment::Map { key: name } | Segment::Enum { variant: name } => key(name),
        Segment::Unknown => key(""),
    });
    // serde's path ends at the object that lacks the field.
    let message = error.inner().to_string();
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let path: String = segments.chain(missing.map(|name| format!(".{name}"))).collect();
    (!path.is_empty()).then(|| path.trim_start_matches('.').to_owned())
}

fn same_value(a: &str, b: &str) -> bool {
    a == b || matches!([a, b].map(serde_json::from_str::<Value>), [Ok(a), Ok(b)] if a == b)
}

/// Reasoning holds drafts, which are not the answer even when no answer follows.
fn after_reasoning(reply: &str) -> &str {
    let reply = reply.trim_start_matches('\u{feff}').trim();
    match reply.strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, answer)| answer),
        None => reply,
    }
}

/// What is fenced outranks what is in the prose, where `[1]` is a citation.
fn candidates(text: &str) -> Vec<&str> {
    let fenced: Vec<_> = fenced_blocks(text).into_iter().flat_map(values).collect();
    if fenced.is_empty() { values(text) } else { fenced }
}

/// The contents of each code fence that is marked as JSON or not marked. The last may be left open.
fn fenced_blocks(text: &str) -> Vec<&str> {
    let (mut blocks, mut open, mut offset) = (Vec::new(), None, 0);
    for line in text.split_inclusive('\n') {
        let label = line.trim().strip_prefix("```").map(|label| label.trim_start_matches('`').trim());
        if let Some(label) = label.filter(|label| !label.contains(['`', '{', '['])) {
            let is_wanted = label.is_empty() || label.to_ascii_lowercase().starts_with("json");
            match open.take() {
                None => open = Some((offset + line.len(), is_wanted)),
                Some((start, true)) => blocks.push(&text[start..offset]),
                Some((_, false)) => {}
            }
        }
        offset += line.len();
    }
    if let Some((start, true)) = open {
        blocks.push(&text[start..]);
    }
    blocks
}

/// All of `text` if it is JSON, or else each outermost pair of brackets. It never looks inside a broken
/// value, where a part could pass for the whole.
fn values(text: &str) -> Vec<&str> {
    let mut rest = text.trim();
    if is_json(rest) {
        return vec![rest];
    }
    let (mut found, mut strays) = (Vec::new(), 0);
    while let Some(start) = rest.find(['{', '[']) {
        rest = &rest[start..];
        let length = match bracketed_length(rest) {
            Some(length) => length,
            None if strays < MAX_STRAY_BRACKETS && is_prose(&rest[1..]) => {
                strays += 1;
                rest = &rest[1..];
                continue;
            }
            None => rest.len(),
        };
        // A model that wrote `[Answer]` is better told that there is no JSON than that it is malformed.
        if !is_prose(&rest[1..]) || is_json(&rest[..length]) {
            found.push(&rest[..length]);
        }
        rest = &rest[length..];
    }
    found
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether what follows an open bracket is words, as after `:-[`, and not the start of a value or a key.
fn is_prose(text: &str) -> bool {
    let after_word = text.trim_start().trim_start_matches(|c: char| c.is_alphanumeric() || "_-.".contains(c));
    !after_word.starts_with(['"', '\'', '{', '[', ',', ':', '/'])
}

/// The length of `text` up to the bracket that closes its first character.
fn bracketed_length(text: &str) -> Option<usize> {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) if depth == 1 => return Some(index + 1),
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
    }
    None
}
