//! What makes two tool calls the same call: the key, and what goes into it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use super::LedgerError;
use super::canonical::canonical;

/// Names the scheme. Any change to what is hashed needs a new one, or recorded calls would run again.
const SCHEME: &str = "v1-";
/// 160 bits, which keeps a key short enough for payment APIs' idempotency headers.
const HEX_DIGITS: usize = 40;
const MAX_NAME: usize = 1024;

/// One use of a tool within one operation: the thing that must happen once.
///
/// The provider's tool-call id is no part of it, because that changes when a turn is retried.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub(super) key: ToolKey,
    pub(super) operation: String,
    pub(super) tool: String,
    pub(super) subject: Option<String>,
    pub(super) idempotent: bool,
}

impl ToolCall {
    /// A call that is told apart by its `arguments`, which are JSON as the model wrote it. Key order,
    /// whitespace, escapes and the spelling of numbers make no difference.
    ///
    /// `operation` is your id for the piece of work, and stays the same across retries and restarts. It and
    /// `tool` are 1 to 1,024 bytes. The arguments are at most 16 MiB and 128 levels deep, and are not stored.
    pub fn new(operation: &str, tool: &str, arguments: &str) -> Result<Self, LedgerError> {
        Self::hashed([operation, tool, "arguments", &canonical(arguments)?])
    }

    /// A call that is told apart by its `subject`, such as an invoice number, so that it stays the same call
    /// when the model rewords the other arguments. The subject is 1 to 1,024 bytes, and is stored.
    pub fn keyed(operation: &str, tool: &str, subject: &str) -> Result<Self, LedgerError> {
        check_name("subject", subject)?;
        Ok(Self { subject: Some(subject.to_owned()), ..Self::hashed([operation, tool, "subject", subject])? })
    }

    /// Declares that running the tool twice with one [`ToolKey`] does no harm, so that it is run again when
    /// its outcome is unknown.
    #[must_use]
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// The key under which the call is recorded.
    pub fn key(&self) -> &ToolKey {
        &self.key
    }

    fn hashed(fields @ [operation, tool, ..]: [&str; 4]) -> Result<Self, LedgerError> {
        check_name("operation id", operation)?;
        check_name("tool name", tool)?;
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field.as_bytes());
        }
        let origin = format!("`{}` of the operation `{}`", tool.escape_debug(), operation.escape_debug());
        let text = format!("{SCHEME}{}", &hasher.finalize().to_hex()[..HEX_DIGITS]);
        let key = ToolKey(Labelled { text, origin: Some(origin.into()) });
        Ok(Self { key, operation: operation.into(), tool: tool.into(), subject: None, idempotent: false })
    }
}

/// An empty name would merge unrelated calls, and PostgreSQL cannot store a NUL.
fn check_name(what: &str, name: &str) -> Result<(), LedgerError> {
    if name.is_empty() || name.len() > MAX_NAME || name.contains('\0') {
        return Err(LedgerError::Invalid(format!(
            "the {what} must be 1 to {MAX_NAME} bytes long, with no NUL character"
        )));
    }
    Ok(())
}

/// The identity of a [`ToolCall`]: 43 ASCII characters, the same in every process and release. Pass it
/// downstream as an `Idempotency-Key`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ToolKey(Labelled);

/// Only `text` is compared, because a parsed key lacks `origin` and is the same key.
#[derive(Clone)]
struct Labelled {
    text: String,
    /// The tool and operation that it was made from, for messages.
    origin: Option<Arc<str>>,
}

impl PartialEq for Labelled {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Labelled {}

impl PartialOrd for Labelled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Labelled {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl Hash for Labelled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl ToolKey {
    /// The key as text, which [`parse`](str::parse) reads back.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The call in words, for a message.
    pub(super) fn describe(&self) -> String {
        match &self.0.origin {
            Some(origin) => format!("the tool {origin} (key {self})"),
            None => format!("tool call {self}"),
        }
    }
}

impl fmt::Debug for ToolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolKey").field(&self.0.text).finish()
    }
}

impl fmt::Display for ToolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for ToolKey {
    type Err = LedgerError;

    fn from_str(text: &str) -> Result<Self, LedgerError> {
        match text.strip_prefix(SCHEME) {
            Some(hash) if hash.len() == HEX_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Ok(Self(Labelled { text: text.to_ascii_lowercase(), origin: None }))
            }
            _ => Err(LedgerError::Invalid(format!(
                "this is not a tool key, which is `{SCHEME}` followed by {HEX_DIGITS} hex digits"
            ))),
        }
    }
}
