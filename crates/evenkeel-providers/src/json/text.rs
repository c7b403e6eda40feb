//! Text that stays escaped on its way from one JSON document to another.

use std::borrow::Cow;

/// The inside of a JSON string. Two of them joined are one too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    pub(crate) fn escaped(inside: impl Into<Cow<'a, str>>) -> Self {
        Self(inside.into())
    }

    pub(crate) fn plain(text: &'a str) -> Self {
        if !text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            return Self(text.into());
        }
        let mut quoted = serde_json::to_string(text).unwrap_or_default();
        quoted.pop();
        quoted.drain(..quoted.len().min(1));
        Self(quoted.into())
    }

    pub(crate) fn as_escaped(&self) -> &str {
        &self.0
    }

    pub(crate) fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }

    pub(crate) fn decode(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_blank(&self) -> bool {
        // Nearly all text shows at its first character that it is not, and is spared the decoding.
        let rest = self.0.trim_start();
        rest.is_empty() || (rest.starts_with('\\') && unescape(rest).trim().is_empty())
    }

    pub(crate) fn push(&mut self, more: &Text<'_>) {
        self.0.to_mut().push_str(&more.0);
    }

    /// The text as JSON, if it is an object.
    pub(crate) fn as_object(&self) -> Option<Cow<'_, str>> {
        let json = self.decode();
        (json.trim_start().starts_with('{') && crate::json::is_json(json.as_bytes())).then_some(json)
    }
}

/// Half of a surrogate pair cannot be decoded, and a string that holds one stays as it was written.
pub(crate) fn unescape(inside: &str) -> Cow<'_, str> {
    if !inside.contains('\\') {
        return inside.into();
    }
    serde_json::from_str::<String>(&format!("\"{inside}\"")).map_or(inside.into(), Cow::Owned)
}
