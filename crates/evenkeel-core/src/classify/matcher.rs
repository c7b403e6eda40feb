//! What a row of the table can ask about a reply.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use regex::bytes::{Regex, RegexBuilder};

use super::codes::{self, BROAD, EXACT};
use super::envelope::Envelope;
use crate::ErrorKind;

/// Regular expressions, of which any may match. They see lower-case words with single spaces between them,
/// one code or sentence a line, so `rate limit` finds `RateLimit` and `.*` stays within a sentence.
pub(super) type Phrases = &'static [&'static str];

/// A reply, made ready for the table.
pub(super) struct Evidence {
    /// That of the failure itself, which a gateway or a stream may have wrapped in another. See [`true_status`].
    pub status: u16,
    pub is_error: bool,
    pub should_retry: bool,
    pub wait: Option<Duration>,
    /// What the SDKs' tables make of its codes.
    pub exact_kind: Option<ErrorKind>,
    pub broad_kind: Option<ErrorKind>,
    codes: String,
    /// The codes, then the messages.
    pub text: String,
}

impl Evidence {
    pub fn new(status: StatusCode, headers: &HeaderMap, envelope: &Envelope, wait: Option<Duration>) -> Self {
        let codes: String = envelope.codes.iter().map(|code| words(&split_camel_case(code))).collect();
        let prose: String = envelope.messages.iter().map(|message| words(&without_echoes(message))).collect();
        Self {
            status: true_status(status, &envelope.statuses, &prose),
            exact_kind: codes::kind_of(&envelope.codes, EXACT),
            broad_kind: codes::kind_of(&envelope.codes, BROAD),
            is_error: envelope.is_error || !status.is_success(),
            should_retry: headers.get("x-should-retry").is_some_and(|value| value == "true"),
            wait,
            text: format!("{codes}{prose}"),
            codes,
        }
    }
}

/// A 2xx or a 500 says nothing of the cause, so a status that the body gives or quotes takes its place.
fn true_status(sent: StatusCode, claimed: &[u16], prose: &str) -> u16 {
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\b(?:status|status code|error code|http|returned)[:= ]+([45]\d\d)\b"));
    let sent = if sent.is_success() { 200 } else { sent.as_u16() };
    if !matches!(sent, 200 | 500) {
        return sent;
    }
    let quoted = QUOTED
        .captures_iter(prose.as_bytes())
        .filter_map(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
    claimed
        .iter()
        .copied()
        .chain(quoted)
        .find(|&status| status != 500)
        .or(claimed.first().copied())
        .unwrap_or(sent)
}

/// One row: a reply is of this kind if every condition holds.
pub(super) struct Rule {
    pub name: &'static str,
    kind: Question<Option<ErrorKind>>,
    conditions: Vec<Question<bool>>,
}

type Question<Answer> = Box<dyn Fn(&Evidence) -> Answer + Send + Sync>;

pub(super) fn rule(name: &'static str, kind: ErrorKind) -> Rule {
    look_up(name, move |_| Some(kind))
}

/// A row whose kind depends on the reply, and which does not fit if there is none.
pub(super) fn look_up(
    name: &'static str,
    kind: impl Fn(&Evidence) -> Option<ErrorKind> + Send + Sync + 'static,
) -> Rule {
    Rule { name, kind: Box::new(kind), conditions: Vec::new() }
}

impl Rule {
    /// The reply's kind, if the row fits it.
    pub fn judge(&self, reply: &Evidence) -> Option<ErrorKind> {
        (self.kind)(reply).filter(|_| self.conditions.iter().all(|holds| holds(reply)))
    }

    pub fn when(mut self, condition: impl Fn(&Evidence) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Box::new(condition));
        self
    }

    pub fn status(self, any_of: &'static [u16]) -> Self {
        self.when(|reply| any_of.contains(&reply.status))
    }

    pub fn status_in(self, range: Range<u16>) -> Self {
        self.when(move |reply| range.contains(&reply.status))
    }

    pub fn unless_status(self, any_of: &'static [u16]) -> Self {
        self.when(|reply| !any_of.contains(&reply.status))
    }

    /// A structured field has one of the phrases.
    pub fn code(self, phrases: Phrases) -> Self {
        let pattern = Pattern::new(phrases);
        self.when(move |reply| pattern.find(&reply.codes).is_some())
    }

    /// A structured field or a message has one of the phrases.
    pub fn says(self, phrases: Phrases) -> Self {
        let pattern = Pattern::new(phrases);
        self.when(move |reply| pattern.find(&reply.text).is_some())
    }

    /// One sentence, or one code, has a phrase from each of the lists, in any order.
    pub fn pairs(self, lists: &[Phrases]) -> Self {
        let patterns: Vec<_> = lists.iter().copied().map(Pattern::new).collect();
        self.when(move |reply| {
            reply.text.lines().any(|sentence| patterns.iter().all(|pattern| pattern.find(sentence).is_some()))
        })
    }

    /// Neither a structured field nor a message has any of the phrases.
    pub fn unless(self, phrases: Phrases) -> Self {
        let pattern = Pattern::new(phrases);
        self.when(move |reply| pattern.find(&reply.text).is_none())
    }

    /// One of the phrases comes before any of `others`. A reply gives the cause first, and advice after it.
    pub fn says_before(self, phrases: Phrases, others: Phrases) -> Self {
        let (pattern, others) = (Pattern::new(phrases), Pattern::new(others));
        self.when(move |reply| {
            pattern
                .find(&reply.text)
                .is_some_and(|at| others.find(&reply.text).is_none_or(|other| at < other))
        })
    }
}

/// Phrases that are compiled when a reply first gets as far as their row.
struct Pattern {
    phrases: Phrases,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    fn new(phrases: Phrases) -> Self {
        Self { phrases, compiled: OnceLock::new() }
    }

    fn find(&self, text: &str) -> Option<usize> {
        let compiled = self.compiled.get_or_init(|| regex(&self.phrases.join("|")));
        compiled.find(text.as_bytes()).map(|found| found.start())
    }
}

/// Matches bytes, which needs no Unicode tables: Chinese phrases are plain literals.
#[expect(clippy::expect_used, reason = "patterns are constants, and a test compiles them all")]
pub(super) fn regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).multi_line(true).build().expect("a valid pattern")
}

/// Drops the parts of a message that quote the request, or that only guess at another cause.
fn without_echoes(message: &str) -> String {
    static ECHO: LazyLock<Regex> = LazyLock::new(|| {
        let to_the_end = r#"(?s:(?:['"](?:input|content|failed_generation)['"]: |input_value=).*)"#;
        let quoted =
            r#"\b(?:value|got|received|parameter|argument|property|field|name):? (?:'[^']*'|"[^"]*")"#;
        let guess = r"\(or it may [^)]*\)";
        regex(&format!("{to_the_end}|{quoted}|{guess}"))
    });
    String::from_utf8_lossy(&ECHO.replace_all(message.as_bytes(), b"")).into_owned()
}

fn split_camel_case(code: &str) -> String {
    let mut split = String::new();
    for c in code.chars() {
        if c.is_ascii_uppercase() && split.ends_with(|last: char| last.is_ascii_lowercase()) {
            split.push(' ');
        }
        split.push(if c == '.' { ' ' } else { c });
    }
    split
}

/// Puts text in the form that [`Phrases`] describes.
fn words(text: &str) -> String {
    let text = text.to_lowercase().replace(['`', '\'', '’', '"'], "").replace(['_', '-'], " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace(". ", "\n") + "\n"
}
