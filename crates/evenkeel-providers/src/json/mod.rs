//! JSON is read in two ways. The scan here looks at one level of a value and builds nothing, which is all that a call
//! that passes through needs; [`edit`] changes a request with it. Translation reads everything, through the tree in `node`.
//!
//! Providers disagree on types, so most fields are kept raw.

pub(crate) mod abridge;
pub(crate) mod build;
pub mod edit;
pub(crate) mod node;
pub(crate) mod text;

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A field that may be missing, null or of any type.
pub type Field<'a> = Option<&'a RawValue>;

/// Whether a field has something in it, as Python's `if` would judge.
pub(crate) fn is_set(field: Field<'_>) -> bool {
    field.is_some_and(|raw| is_something(raw.get()))
}

fn is_something(text: &str) -> bool {
    let inner = text.strip_prefix(['[', '{']).map_or("?", str::trim_start);
    !matches!(text, "\"\"" | "false" | "0") && !matches!(inner, "]" | "}")
}

/// Whether a field is unset, or a string of nothing but white space.
pub(crate) fn is_blank(field: Field<'_>) -> bool {
    let Some(mut rest) = plain_text(field) else { return !is_set(field) };
    loop {
        rest = rest.trim_start();
        match ["\\n", "\\t", "\\r", "\\u0020"].iter().find_map(|escape| rest.strip_prefix(escape)) {
            Some(after) => rest = after,
            None => return rest.is_empty(),
        }
    }
}

/// Whether a field is the string `word`.
pub(crate) fn is(field: Field<'_>, word: &str) -> bool {
    plain_text(field) == Some(word)
}

/// A string field as it was written, escapes and all.
pub(crate) fn plain_text(field: Field<'_>) -> Option<&str> {
    field?.get().strip_prefix('"')?.strip_suffix('"')
}

/// A field as a `T`, if it is one.
pub fn read<'a, T: Deserialize<'a>>(field: Field<'a>) -> Option<T> {
    serde_json::from_str(field?.get()).ok()
}

/// Where `value`, which was borrowed from `json`, stands in it.
pub(crate) fn span(json: &[u8], value: &RawValue) -> std::ops::Range<usize> {
    let start = value.get().as_ptr().addr() - json.as_ptr().addr();
    start..start + value.get().len()
}

/// Parses an object. serde would also fill a struct from an array.
pub(crate) fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(serde::de::Error::custom("it is not an object"));
    }
    // One check of the whole is quicker than one for each key and field.
    str::from_utf8(json).map_or_else(|_| serde_json::from_slice(json), serde_json::from_str)
}

pub(crate) fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok()
}

/// Calls `visit` with each member of `object` that is not null. Any other value has none.
pub(crate) fn members<'a>(object: &'a RawValue, mut visit: impl FnMut(&str, &'a RawValue)) {
    entries(object.get(), |name, value| value.into_iter().for_each(|value| visit(name, value)));
}

/// As [`members`], nulls included. False if `json` is not an object.
fn entries<'a>(json: &'a str, visit: impl FnMut(&str, Field<'a>)) -> bool {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
    struct EachMember<F>(F);

    impl<'a, F: FnMut(&str, Field<'a>)> Visitor<'a> for EachMember<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<Key<'a>, Field<'a>>()? {
                self.0(&key.0, value);
            }
            Ok(())
        }
    }
    serde_json::Deserializer::from_str(json).deserialize_map(EachMember(visit)).is_ok()
}

/// Calls `visit` with each item of `list`. Any other value has none.
pub(crate) fn items<'a>(list: &'a RawValue, mut visit: impl FnMut(&'a RawValue)) {
    elements(list.get(), |item| {
        if item.get() != "null" {
            visit(item)
        }
    });
}

/// As [`items`], nulls included.
pub(crate) fn elements<'a>(json: &'a str, visit: impl FnMut(&'a RawValue)) {
    struct EachItem<F>(F);

    impl<'a, F: FnMut(&'a RawValue)> Visitor<'a> for EachItem<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<(), A::Error> {
            while let Some(item) = list.next_element()? {
                self.0(item);
            }
            Ok(())
        }
    }
    let _ = serde_json::Deserializer::from_str(json).deserialize_seq(EachItem(visit));
}

/// How far into its brackets and quotes a JSON text is, for one that comes in pieces.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nesting {
    depth: u32,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    pub(crate) fn push(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.depth > 0 || self.is_in_string
    }
}

/// Gemini takes each name in camel case and in snake case.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}
