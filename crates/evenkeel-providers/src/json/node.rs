//! The tree: JSON that is read in place. One pass notes where each value lies, and no string is copied or unescaped unless asked for.

use std::borrow::Cow;
use std::cell::RefCell;

use serde_json::value::RawValue;

use super::text::Text;
use crate::json::abridge::{Abridged, plain_end};
use crate::json::is_json;
use crate::translate::omissions::Refusal;

/// How deeply arrays and objects may nest. It bounds every recursion over a document.
pub(crate) const MAX_DEPTH: usize = 128;

/// A value. Its key is found between it and the value before. The spans of a container's contents follow its own, up to the one at `next`.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u32,
    end: u32,
    next: u32,
}

#[derive(Debug)]
pub(crate) struct Document<'a> {
    json: &'a str,
    spans: RefCell<Vec<Span>>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(Refusal::malformed("body", "is larger than 4 GiB"));
        }
        let is_json = |_: &&str| is_json(&Abridged::new(bytes).json);
        let json = match str::from_utf8(bytes).ok().filter(is_json) {
            Some(json) => json.trim_ascii(),
            // Only the original can give the place of the error.
            None => serde_json::from_slice::<&RawValue>(bytes)
                .map_err(|error| Refusal::malformed("body", format!("is not JSON ({error})")))?
                .get(),
        };
        let mut spans: Vec<Span> = Vec::with_capacity(match json.len() {
            small @ ..=16_384 => small / 16 + 8,
            // Growing would leave a copy behind at each step.
            _ => count_values(bytes) + 1,
        });
        let (bytes, mut open, mut at) = (json.as_bytes(), Vec::<usize>::new(), 0);
        while let Some(byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b',' | b' ' | b'\t' | b'\r' | b'\n' => continue,
                b':' => {
                    spans.pop();
                    continue;
                }
                b'}' | b']' => {
                    if let Some(index) = open.pop() {
                        spans[index].end = at as u32;
                        spans[index].next = spans.len() as u32;
                    }
                    continue;
                }
                b'{' | b'[' if open.len() == MAX_DEPTH => {
                    let before = json[..spans[open[1]].start as usize].trim_ascii_end().strip_suffix(':');
                    let field = before.and_then(|before| before.rsplit('"').nth(1)).unwrap_or("body");
                    return Err(Refusal::malformed(field, format!("is nested more than {MAX_DEPTH} deep")));
                }
                b'{' | b'[' => open.push(spans.len()),
                b'"' => at = string_end(bytes, at),
                _ => at += bytes[at..].iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
            }
            spans.push(Span { start: start as u32, end: at as u32, next: spans.len() as u32 + 1 });
        }
        Ok(Self { json, spans: spans.into() })
    }

    /// Frees the index, which may be larger than the JSON. Text that was read lives on, and every node is now empty.
    pub(crate) fn free_index(&self) {
        self.spans.take();
    }

    #[inline]
    fn span(&self, index: u32) -> Span {
        self.spans.borrow().get(index as usize).copied().unwrap_or_default()
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node { document: self, index: 0, missing: None }
    }
}

/// A place in a document, which may hold nothing. Null counts as nothing.
///
/// Methods that return a `Result` are for requests, and name the field that is wrong. The others are for replies,
/// and take what is of the wrong type as absent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node<'a> {
    document: &'a Document<'a>,
    index: u32,
    /// The member that the value at `index` lacks.
    missing: Option<&'static str>,
}

impl<'a> Node<'a> {
    /// The value as it was written.
    pub(crate) fn raw(self) -> &'a str {
        let span = self.document.span(self.index);
        if self.missing.is_some() {
            "null"
        } else {
            &self.document.json[span.start as usize..span.end as usize]
        }
    }

    /// The first byte of [`raw`](Self::raw), which tells its type.
    #[inline]
    fn first_byte(self) -> Option<u8> {
        let Span { start, end, .. } = self.document.span(self.index);
        let first = self.document.json.as_bytes().get(start as usize).filter(|_| start < end);
        if self.missing.is_some() { Some(b'n') } else { first.copied() }
    }

    pub(crate) fn is_set(self) -> bool {
        self.first_byte() != Some(b'n')
    }

    pub(crate) fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub(crate) fn is_object(self) -> bool {
        self.first_byte() == Some(b'{')
    }

    pub(crate) fn is_list(self) -> bool {
        self.first_byte() == Some(b'[')
    }

    pub(crate) fn is_string(self) -> bool {
        self.first_byte() == Some(b'"')
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self.first_byte(), Some(b'-' | b'0'..=b'9'))
    }

    pub(crate) fn given(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_set() || !other.is_set() { self } else { other }
    }

    pub(crate) fn at(self, name: &'static str) -> Self {
        self.find(name, |key| key == name)
    }

    /// The member whose key `fits`. If there is none, errors call it `name`.
    pub(crate) fn find(self, name: &'static str, fits: impl Fn(&str) -> bool) -> Self {
        let found = self.members().find(|(key, _)| fits(key));
        found.map_or(Self { missing: self.missing.or(Some(name)), ..self }, |(_, value)| value)
    }

    #[inline]
    fn children(self, is_wanted: bool) -> impl Iterator<Item = (Span, Self)> {
        let (mut index, end) =
            (self.index + 1, if is_wanted { self.document.span(self.index).next } else { 0 });
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            let span = self.document.span(index);
            index = span.next;
            Some((span, child))
        })
    }

    /// An object's keys, as they were written, and its values.
    #[inline]
    pub(crate) fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut from = self.document.span(self.index).start as usize;
        self.children(self.is_object()).map(move |(span, value)| {
            let (json, start) = (self.document.json, std::mem::replace(&mut from, span.end as usize));
            let between = &json.as_bytes()[start..span.start as usize];
            let opens = between.iter().position(|&byte| byte == b'"').map_or(0, |at| at + 1);
            let closes = between.iter().rposition(|&byte| byte == b'"').unwrap_or(0);
            (&json[start + opens..start + closes], value)
        })
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.children(self.is_list()).map(|(_, item)| item)
    }

    /// A string as it was written, for comparing with a keyword.
    pub(crate) fn word(self) -> &'a str {
        self.raw().strip_prefix('"').and_then(|raw| raw.strip_suffix('"')).unwrap_or_default()
    }

    pub(crate) fn text_or_empty(self) -> Text<'a> {
        Text::escaped(self.word())
    }

    pub(crate) fn string_or_empty(self) -> String {
        self.text_or_empty().decode().into_owned()
    }

    /// JSON that should have come as a string, but that some servers send as it is.
    pub(crate) fn json_text(self) -> Text<'a> {
        if self.is_object() { Text::plain(self.raw()) } else { self.text_or_empty() }
    }

    pub(crate) fn as_count(self) -> Option<u64> {
        self.raw().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number as u64)
    }

    /// A count of tokens, small enough that sums of them cannot overflow.
    pub(crate) fn tokens(self) -> u64 {
        self.as_count().unwrap_or(0).min(u32::MAX.into())
    }

    pub(crate) fn object(self) -> Result<Self, Refusal> {
        if self.is_object() { Ok(self) } else { Err(self.wrong("an object")) }
    }

    /// A list's items. Nothing counts as an empty list.
    pub(crate) fn list(self) -> Result<impl Iterator<Item = Self>, Refusal> {
        if self.is_list() || !self.is_set() { Ok(self.items()) } else { Err(self.wrong("a list")) }
    }

    pub(crate) fn keyword(self) -> Result<&'a str, Refusal> {
        if self.is_string() { Ok(self.word()) } else { Err(self.wrong("a string")) }
    }

    pub(crate) fn text(self) -> Result<Text<'a>, Refusal> {
        self.keyword().map(Text::escaped)
    }

    pub(crate) fn string(self) -> Result<Cow<'a, str>, Refusal> {
        self.keyword().map(super::text::unescape)
    }

    pub(crate) fn flag(self) -> Result<bool, Refusal> {
        self.raw().parse().map_err(|_| self.wrong("true or false"))
    }

    pub(crate) fn number(self) -> Result<f64, Refusal> {
        self.raw()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| self.wrong("a number"))
    }

    pub(crate) fn count(self) -> Result<u64, Refusal> {
        self.as_count().ok_or_else(|| self.wrong("a number that is not negative"))
    }

    /// The refusal that says what this field must be.
    pub(crate) fn wrong(self, expected: &str) -> Refusal {
        Refusal::malformed(&self.path(), format!("must be {expected}"))
    }

    /// Such as `messages[2].content`.
    fn path(self) -> String {
        let holds = |node: &Self| self.index < self.document.span(node.index).next;
        let (mut path, mut node) = (String::new(), self.document.root());
        while node.index != self.index {
            if let Some((key, value)) = node.members().find(|(_, value)| holds(value)) {
                (path, node) = (format!("{path}.{key}"), value);
            } else if let Some((place, item)) = node.items().enumerate().find(|(_, item)| holds(item)) {
                (path, node) = (format!("{path}[{place}]"), item);
            } else {
                break;
            }
        }
        path.extend(self.missing.map(|name| format!(".{name}")));
        if path.is_empty() { "body".to_owned() } else { path.trim_start_matches('.').to_owned() }
    }
}

/// How many values `json` holds, or a few more.
pub(crate) fn count_values(json: &[u8]) -> usize {
    let (mut count, mut at) = (1, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(json, at),
            b',' | b'[' | b'{' => count += 1,
            _ => {}
        }
    }
    count
}

/// Just past the first quote from `from` on that is not escaped.
pub(crate) fn string_end(json: &[u8], mut from: usize) -> usize {
    let is_escaped = |at: usize| json[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    while let Some(at) = memchr::memchr(b'"', &json[from..]).map(|at| from + at) {
        if !is_escaped(at) {
            return at + 1;
        }
        // Text with one quote has many, and whole blocks of it are quicker to pass.
        from = plain_end(json, at + 1);
    }
    json.len()
}
