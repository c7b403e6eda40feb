//! The secrets that this process holds, and blanking them out of what providers say.
//!
//! The list is the whole process's, since a key, a cloud's token and a proxy's password are added to a call by
//! different layers, and the provider's error may quote any of them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use parking_lot::RwLock;

const BLANK: &[u8] = b"[redacted]";
/// Anything shorter may stand in a text by chance, so it is blanked only as a word of its own.
const SHORTEST: usize = 7;
/// A quotation that is cut short is blanked if it has this much of a secret's start.
const TELLING_START: usize = 20;
/// A secret that has been replaced may still be good, and a call that was sent with it may still be running.
const MOST_REPLACED: usize = 256;

const SECRET_WORDS: [&str; 9] =
    ["auth", "key", "token", "secret", "cookie", "password", "credential", "jwt", "oidc"];

/// Oldest first. Those that no [`Secret`] shares have been replaced.
static KNOWN: RwLock<Vec<Arc<[u8]>>> = RwLock::new(Vec::new());

/// Has a text blanked out of providers' errors, for as long as this lives and for a while after.
#[derive(Clone)]
pub struct Secret {
    _shared: Arc<[u8]>,
}

impl Secret {
    /// A key, a token or a password.
    pub fn new(text: &str) -> Self {
        let text: Arc<[u8]> = text.as_bytes().into();
        if text.is_empty() {
            return Self { _shared: text };
        }
        let mut known = KNOWN.write();
        let earlier = known.iter().position(|one| *one == text);
        let shared = earlier.map_or(text, |place| known.remove(place));
        known.push(shared.clone());
        let mut replaced = (0..known.len()).filter(|&place| Arc::strong_count(&known[place]) == 1);
        if let Some(place) = replaced.nth_back(MOST_REPLACED) {
            known.remove(place);
        }
        Self { _shared: shared }
    }

    /// A header's value, less any scheme such as `Bearer`.
    pub fn in_header(value: &HeaderValue) -> Self {
        let value = String::from_utf8_lossy(value.as_bytes());
        Self::new(value.trim().split_once(' ').map_or(value.trim(), |(_, rest)| rest.trim()))
    }

    /// A URL's password, and the keys in its query.
    pub fn in_url(url: &str) -> Vec<Self> {
        let (address, query) = url.trim().split_once('?').unwrap_or((url, ""));
        let user = address.split_once("://").map_or(address, |(_, rest)| rest).rsplit_once('@');
        let password = user.and_then(|(user, _)| user.split_once(':')).map(|(_, password)| password);
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let keys = pairs.filter(|(name, _)| may_carry_key(name)).map(|(_, value)| value);
        password.into_iter().chain(keys).map(Self::new).collect()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

/// Whether a header or a query looks like a secret by its name. The rule is the same for operators and callers.
pub fn may_carry_key(name: &str) -> bool {
    is_secret_name(&name.to_ascii_lowercase())
}

/// As [`may_carry_key`], for a name in lower case.
pub fn is_secret_name(name: &str) -> bool {
    // Most of a call's headers are these.
    let is_usual = ["x-stainless-", "accept", "content-"].iter().any(|start| name.starts_with(start));
    let is_providers_own = || name.contains("idempotency") || name.ends_with("cache-key");
    !is_usual && SECRET_WORDS.iter().any(|word| name.contains(word)) && !is_providers_own()
}

/// A provider's failed reply, with no secret in it. A compressed body cannot be checked, so it is left out.
pub(crate) fn blank_reply(mut headers: HeaderMap, body: Bytes) -> (HeaderMap, Bytes) {
    if KNOWN.read().is_empty() {
        return (headers, body);
    }
    blank_headers(&mut headers);
    let coding = headers.remove(CONTENT_ENCODING);
    let is_packed = coding.is_some_and(|coding| coding != "identity") && str::from_utf8(&body).is_err();
    (headers, if is_packed { Bytes::new() } else { blank(body) })
}

pub fn blank_headers(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        let blanked = blank(Bytes::copy_from_slice(value.as_bytes()));
        *value = HeaderValue::from_maybe_shared(blanked).unwrap_or(HeaderValue::from_static(""));
    }
}

/// `text` without any secret, whether that is written plainly or with the escapes of JSON, URLs or HTML.
pub fn blank(text: Bytes) -> Bytes {
    let known = KNOWN.read().clone();
    if known.is_empty() {
        return text;
    }
    let found = find(&text, known.iter().map(|secret| &secret[..]));
    let text = replace(text, found);

    let plain = |text: &[u8]| -> Vec<u8> { unescaped(text).map(|(_, byte)| byte).collect() };
    let secrets: Vec<_> = known.iter().map(|secret| plain(secret)).collect();
    let found = find(&plain(&text), secrets.iter().map(Vec::as_slice));
    let mut starts = unescaped(&text).map(|(start, _)| start).enumerate().peekable();
    let mut original = |place: usize| {
        while starts.next_if(|&(index, _)| index < place).is_some() {}
        starts.peek().map_or(text.len(), |&(_, start)| start)
    };
    let found = found.into_iter().map(|range| original(range.start)..original(range.end)).collect();
    replace(text.clone(), found)
}

/// Where any of `secrets` stands in `text`, in order of their starts.
fn find<'a>(text: &[u8], secrets: impl Iterator<Item = &'a [u8]>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for secret in secrets.filter(|secret| !secret.is_empty()) {
        for start in memmem::find_iter(text, &secret[..secret.len().min(TELLING_START)]) {
            let length = text[start..].iter().zip(secret).take_while(|(one, other)| one == other).count();
            let (before, after) = (&text[..start], &text[start + length..]);
            if secret.len() >= SHORTEST || is_quotation(before, secret, after) {
                found.push(start..start + length);
            }
        }
    }
    found.sort_by_key(|range| range.start);
    found
}

/// Whether a short secret is meant between `before` and `after`. One that could be an ordinary word or number, as the
/// placeholder `ollama` is, must follow a word such as "key", or a quotation mark.
fn is_quotation(before: &[u8], secret: &[u8], after: &[u8]) -> bool {
    const NEAR: usize = 40;
    let joins = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let is_word = !before.last().is_some_and(joins) && !after.first().is_some_and(joins);
    let near = &before[before.len().saturating_sub(NEAR)..];
    // Names and numbers must stay, or the error would no longer be JSON.
    let is_structure = after.starts_with(b"\":") || near.trim_ascii_end().ends_with(b"\":");
    let is_ordinary = secret.iter().all(u8::is_ascii_alphabetic) || secret.iter().all(u8::is_ascii_digit);
    let is_introduced = || {
        let near = String::from_utf8_lossy(near).to_ascii_lowercase();
        // A word in another of the error's fields says nothing of this one.
        let field = near.rsplit(",\"").next().unwrap_or_default();
        field.ends_with(['\'', '`'])
            || field.contains("bearer")
            || SECRET_WORDS.iter().any(|word| field.contains(word))
    };
    is_word && !is_structure && (!is_ordinary || is_introduced())
}

fn replace(text: Bytes, ranges: Vec<Range<usize>>) -> Bytes {
    if ranges.is_empty() {
        return text;
    }
    let (mut blanked, mut from) = (Vec::with_capacity(text.len()), 0);
    for range in ranges {
        if range.start >= from {
            blanked.extend_from_slice(&text[from..range.start]);
            blanked.extend_from_slice(BLANK);
        }
        from = from.max(range.end);
    }
    blanked.extend_from_slice(&text[from..]);
    blanked.into()
}

/// Each byte that `text` stands for, and where its spelling starts.
fn unescaped(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let start = text.len() - rest.len();
        // JSON that is quoted inside JSON has more backslashes at each level.
        let backslashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
        let byte;
        (byte, rest) = match &rest[backslashes..] {
            [b'u', b'0', b'0', digits @ ..] if backslashes > 0 => hex_byte(digits),
            [b'%', b'2', b'5', digits @ ..] => hex_byte(digits).or(Some((b'%', digits))),
            [b'%', digits @ ..] => hex_byte(digits),
            [b'&', name @ ..] => entity(name),
            _ => None,
        }
        .or_else(|| rest[backslashes..].split_first().map(|(&byte, rest)| (byte, rest)))?;
        Some((start, byte))
    })
}

fn hex_byte(text: &[u8]) -> Option<(u8, &[u8])> {
    let (digits, rest) = text.split_at_checked(2)?;
    Some((u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}

fn entity(text: &[u8]) -> Option<(u8, &[u8])> {
    let end = text.iter().take(6).position(|&byte| byte == b';')?;
    let byte = match &text[..end] {
        b"amp" => b'&',
        b"quot" => b'"',
        b"lt" => b'<',
        b"gt" => b'>',
        [b'#', b'x' | b'X', digits @ ..] => hex_byte(digits)?.0,
        [b'#', digits @ ..] => str::from_utf8(digits).ok()?.parse().ok()?,
        _ => return None,
    };
    Some((byte, &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_however_it_is_spelled() {
        let _held = (
            Secret::new("ab/cd+ef=0123456789-0123456789"),
            Secret::in_url("http://me:p%40ssword-1@host/?api-version=2025-01-01&key=in-the-query"),
            Secret::new("ollama"),
        );
        for quoted in [
            "ab/cd+ef=0123456789-0123456789",
            r"ab\/cd\u002Bef\u003d0123456789-0123456789",
            r"\\u0061b\\\/cd+ef=0123456789-0123456789",
            "ab%2Fcd%2bef%3D0123456789-0123456789",
            "ab%252Fcd%252Bef%253D0123456789-0123456789",
            "ab&#x2F;cd&#43;ef=0123456789-0123456789",
            "ab/cd+ef=0123456789-012",
            "p@ssword-1",
            "in-the-query",
        ] {
            let text = format!(r#"{{"message":"100% \"{quoted}\" at ollama, 2025-01-01\n{quoted}"}}"#);
            assert_eq!(blank(text.clone().into()), text.replace(quoted, "[redacted]"));
        }
    }

    #[test]
    fn a_short_secret_is_blanked_where_it_is_meant() {
        let _held = ["s3cr3t", "hunter", "4071"].map(Secret::new);
        for text in [
            "<s3cr3t> is suspended",
            "Incorrect API key provided: <hunter>.",
            "Consumer '<hunter>' is suspended",
            r#"{"headers":{"authorization":"Bearer <4071>"}}"#,
            r#"{"key":4071,"token hunter":1,"message":"no key","type":"hunter"}"#,
            "The hunter wrote 4071 tokens of s3cr3ts",
        ] {
            let expected = ["<s3cr3t>", "<hunter>", "<4071>"]
                .iter()
                .fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
            assert_eq!(blank(text.replace(['<', '>'], "").into()), expected);
        }
    }
}
