//! Reads an error out of any provider's JSON.
//!
//! Only the fields named here are read. That is what keeps model output (`failed_generation`, `content`) and
//! echoed input from swaying the verdict.

use std::collections::BTreeMap;
use std::{fmt, iter};

use http::{HeaderMap, StatusCode};
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A larger body is not read, and its status decides.
const MAX_BODY: usize = 4 << 20;
/// Levels of objects, arrays and JSON inside strings. Two gateways in front of Google need ten.
const MAX_DEPTH: usize = 16;
/// Values visited in one body.
const MAX_VALUES: usize = 256;
const MAX_MESSAGES: usize = 8;
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_CODE_BYTES: usize = 128;

/// What a field of an error is for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Prose, or a further error inside.
    Message,
    /// A name or a number for the error.
    Code,
    /// A further error, or more about this one.
    Nested,
    /// Says when to call again.
    Hint,
}

/// Every field that is read, in lower case without `_` and `-`, in the order of reading.
const FIELDS: &[(Role, &[&str])] = &[
    (Role::Code, &["statuscode", "httpstatuscode", "rawstatuscode", "httpcode", "code", "status", "object"]),
    (Role::Code, &["type", "errortype", "errorcode", "reason", "quotaid", "limitsource", "blockreason"]),
    (Role::Message, &["message", "msg", "errormessage", "errormsg", "statusmsg", "blockreasonmessage"]),
    (Role::Message, &["error", "errors", "detail", "details", "title", "raw", "errordescription"]),
    (Role::Nested, &["response", "choices", "promptfeedback", "baseresp", "innererror"]),
    (Role::Nested, &["metadata", "headers", "violations", "fieldviolations", "upstreamerror"]),
    (Role::Hint, &["retrydelay", "retryafter", "retryafterms", "retryafterseconds", "resetsinseconds"]),
    (Role::Hint, &["quotaresetdelay", "resetseconds", "xratelimitreset"]),
];

/// The fields that make a 2xx body an error. An answer has a `type` and a `status` too.
const MARKS_OF_ERROR: &[&str] = &["error", "errors", "code", "blockreason", "statuscode"];

/// The keys under which an error names the field of the request that it is about.
const FIELD_NAMES: &[&str] = &["param", "parameter", "loc", "field", "path"];

/// One thing that an error finds wrong with a request.
#[derive(Clone, Debug, Default)]
pub struct Complaint {
    /// The path of the field, if the error's structure gives it.
    pub field: String,
    pub words: String,
    pub code: String,
}

/// The parts of a reply that describe its failure, outermost first.
#[derive(Default)]
pub(super) struct Envelope {
    /// Whether the body holds an error at all.
    pub is_error: bool,
    /// The HTTP statuses that the body claims.
    pub statuses: Vec<u16>,
    pub codes: Vec<String>,
    pub messages: Vec<String>,
    /// Field names as in [`FIELDS`], with their values.
    pub hints: Vec<(&'static str, String)>,
    /// Those that name their field.
    pub complaints: Vec<Complaint>,
    visited: usize,
}

impl Envelope {
    pub fn read(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut envelope = Self::default();
        // Bedrock names the error only here, as `ThrottlingException:http://...`.
        if let Some(name) = headers.get("x-amzn-errortype").and_then(|value| value.to_str().ok()) {
            envelope.code(name.split(':').next().unwrap_or(name));
        }
        if body.len() > MAX_BODY {
            return envelope;
        }
        let text = String::from_utf8_lossy(body);
        let text = text.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str(text) {
            Ok(json) => envelope.value(json, ("", Role::Message), 0),
            // A proxy's page says no more than its status, and its markup is full of misleading words.
            Err(_) if status.is_success() || text.starts_with('<') => {}
            Err(_) => envelope.message(text, 0),
        }
        envelope
    }

    /// Values stay raw until they are known to matter, so a large answer beside the error costs one scan.
    fn value(&mut self, json: &RawValue, (name, role): (&'static str, Role), depth: usize) {
        self.visited += 1;
        if depth > MAX_DEPTH || self.visited > MAX_VALUES {
            return;
        }
        let json = json.get();
        match json.as_bytes().first() {
            Some(b'n' | b't' | b'f') => return,
            Some(b'{') => self.object(json, depth),
            Some(b'[') => {
                for (_, item) in members(json) {
                    self.value(item, (name, role), depth + 1);
                }
            }
            _ => {
                let text = serde_json::from_str::<String>(json);
                let text = text.as_deref().unwrap_or(json);
                match role {
                    Role::Message => self.message(text, depth),
                    Role::Code => self.code(text),
                    Role::Hint => self.hints.push((name, text.to_owned())),
                    Role::Nested => {}
                }
                self.is_error |= role == Role::Code && matches!(text, "error" | "failed" | "response.failed");
            }
        }
        // Google's reasons for a block are many (`OTHER`, `MODEL_ARMOR`), and all mean the same.
        if name == "blockreason" {
            self.code("blocked_prompt");
        }
        self.is_error |= MARKS_OF_ERROR.contains(&name);
    }

    fn object(&mut self, json: &str, depth: usize) {
        let fields: BTreeMap<String, &RawValue> = members(json)
            .map(|(name, value)| (name.to_ascii_lowercase().replace(['_', '-'], ""), value))
            .collect();
        // A choice's `message` is the model's answer.
        let is_choice = fields.contains_key("index") || fields.contains_key("finishreason");
        if !is_choice {
            self.note_complaint(&fields);
        }
        for &(role, names) in FIELDS {
            for &name in names.iter().filter(|&&name| !is_choice || name == "error") {
                if let Some(value) = fields.get(name) {
                    self.value(value, (name, role), depth + 1);
                }
            }
        }
    }

    fn note_complaint(&mut self, fields: &BTreeMap<String, &RawValue>) {
        let text = |names: &[&str]| {
            let texts = names.iter().filter_map(|name| serde_json::from_str(fields.get(*name)?.get()).ok());
            let mut text = texts.collect::<Vec<String>>().join(" ");
            text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
            text
        };
        // A path may be a string or a list, and a reader of it skips the punctuation of either.
        let paths = FIELD_NAMES.iter().filter_map(|name| Some(fields.get(*name)?.get()));
        let mut paths =
            paths.filter(|path| path.starts_with(['"', '[']) && (3..MAX_MESSAGE_BYTES).contains(&path.len()));
        if let Some(path) = paths.next() {
            let (words, code) = (text(&["message", "msg", "description"]), text(&["code", "type"]));
            self.complaints.push(Complaint { field: path.to_owned(), words, code });
        }
    }

    fn code(&mut self, code: &str) {
        match code.parse() {
            Ok(status @ 400..600) => self.statuses.push(status),
            _ if code.is_empty() || code.len() > MAX_CODE_BYTES => {}
            _ => self.codes.push(code.to_owned()),
        }
    }

    /// Gateways paste the provider's JSON into their own message. It is read as JSON, by the same fields.
    fn message(&mut self, text: &str, depth: usize) {
        let Some((before, json, after)) = split_at_json(text) else { return self.prose(text) };
        self.value(json, ("", Role::Message), depth + 1);
        self.prose(before);
        self.prose(after);
    }

    fn prose(&mut self, text: &str) {
        let text = text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].trim();
        let is_new = !text.is_empty() && self.messages.iter().all(|message| message != text);
        if is_new && self.messages.len() < MAX_MESSAGES {
            self.is_error = true;
            self.messages.push(text.to_owned());
        }
    }
}

/// Splits text around its first JSON object.
fn split_at_json(text: &str) -> Option<(&str, &RawValue, &str)> {
    let (before, rest) = text.split_at(text.find('{')?);
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
    let json = values.next()?.ok()?;
    Some((before, json, rest.get(values.byte_offset()..)?))
}

/// The first members of an object, or items of an array, which have no names. The rest are skipped, so a body
/// of a million values takes no more memory than a small one.
fn members(json: &str) -> impl Iterator<Item = (String, &RawValue)> {
    serde_json::Deserializer::from_str(json).deserialize_any(FirstMembers).unwrap_or_default().into_iter()
}

struct FirstMembers;

impl<'de> Visitor<'de> for FirstMembers {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let first = iter::from_fn(|| map.next_entry().transpose()).take(MAX_VALUES).collect();
        IgnoredAny.visit_map(map).and(first)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let first = iter::from_fn(|| items.next_element().transpose()).take(MAX_VALUES);
        let first = first.map(|item| Ok((String::new(), item?))).collect();
        IgnoredAny.visit_seq(items).and(first)
    }
}
