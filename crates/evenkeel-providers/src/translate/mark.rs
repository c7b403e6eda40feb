//! The marks that a translated reply leaves in the caller's history, so that no state is kept between turns.
//!
//! A mark is [`MARK`] and then base64. As a whole it is base64 too, because Gemini's SDKs decode a signature and
//! encode it again, in either alphabet. Callers store marks, so their form must not change under this prefix.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

pub use crate::request::MARK;

/// What Google takes in place of a signature on a call that Gemini did not make.
pub(crate) const UNSIGNED: &str = "skip_thought_signature_validator";

/// Reasoning as a provider signed or encrypted it. Only its issuer is ever sent it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SignedReasoning {
    /// A digest of what it is good for, which is mostly one deployment and API.
    pub(crate) issuer: String,
    pub(crate) signature: String,
    /// The id of the item or call that the signature belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
    /// The text, if the signature covers it. Callers split, join and trim the copy that they are shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) text: Option<String>,
}

impl SignedReasoning {
    pub(crate) fn new(signature: String) -> Self {
        Self { signature, ..Self::default() }
    }

    pub(crate) fn write(&self) -> String {
        let mut mark = MARK.to_owned();
        STANDARD.encode_string(serde_json::to_vec(self).unwrap_or_default(), &mut mark);
        mark
    }

    pub(crate) fn read(mark: &str) -> Option<Self> {
        serde_json::from_slice(&contents(mark)?).ok()
    }
}

fn contents(mark: &str) -> Option<Vec<u8>> {
    let encoded = mark.strip_prefix(MARK)?.trim_end_matches('=');
    URL_SAFE_NO_PAD.decode(encoded.replace('+', "-").replace('/', "_")).ok()
}

/// A call id that holds the provider's own, and that `salt` makes unique.
pub(super) fn wrap_id(id: &str, salt: &str) -> String {
    format!("{MARK}{}", URL_SAFE_NO_PAD.encode(format!("{salt} {id}")))
}

/// The id that the provider issued.
pub(super) fn unwrap_id(id: &str) -> Cow<'_, str> {
    let inner =
        contents(id).and_then(|bytes| Some(String::from_utf8(bytes).ok()?.split_once(' ')?.1.to_owned()));
    inner.map_or(id.into(), Cow::Owned)
}

/// `length` hexadecimal digits, at most 64, that depend only on `parts`.
pub(crate) fn digest(parts: &[&str], length: usize) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(&[0xFF]);
    }
    hasher.finalize().to_hex()[..length].to_owned()
}

pub(crate) fn is_mark(field: crate::json::node::Node<'_>) -> bool {
    field.word().starts_with(MARK)
}
