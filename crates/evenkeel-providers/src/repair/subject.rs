//! Finds which fields of our own request an error is about: by its `param` or path, or else by those that it names.

use super::draft::Draft;
use super::hints::{HINTS, Hint, Kind};
use super::phrases::{ALLOWED, ONE_OF_TWO, WORD};

/// The word after one of these is the field that is refused.
const LABELS: &str = "parameter parameters param params property properties field fields argument arguments supplied key keys name \
                      option support unsupported unknown unrecognized";
/// A word beside one of these is the subject of its sentence.
const BEFORE_SUBJECT: &str = "invalid for remove";
const AFTER_SUBJECT: &str =
    "is are not must may cannot does parameter param field argument option sequences value";
/// Names that are also everyday words, and so count only where they are marked as names.
const EVERYDAY: &str =
    "user store stop text include speed summary scope usage priority labels context display phase tier n";

/// A word of an error, or a path such as `messages[1].content`.
pub(super) struct Word<'t> {
    pub(super) text: &'t str,
    /// The character before it.
    pub(super) after: Option<char>,
    is_quoted: bool,
    has_colon: bool,
}

pub(super) fn words(text: &str) -> Vec<Word<'_>> {
    let word = |found: regex::bytes::Match<'_>| {
        let before = &text[..found.start()];
        let after = before.chars().next_back();
        let is_argument = before.strip_suffix('(').is_some_and(|call| call.ends_with(char::is_alphabetic));
        let is_quoted = is_argument || after.is_some_and(|c| "'\"`[‘“".contains(c));
        Word { text: &text[found.range()], after, is_quoted, has_colon: text[found.end()..].starts_with(':') }
    };
    WORD.regex().find_iter(text.as_bytes()).map(word).collect()
}

/// A name in lower case and with no gaps, so that `top_p`, `topP` and `top p` are one.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

/// A hint that the request has.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sent<'d> {
    pub(super) hint: &'static Hint,
    pub(super) path: &'static str,
    pub(super) json: &'d str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Subject<'d> {
    pub(super) sent: Sent<'d>,
    /// The error names its value, or something inside it.
    pub(super) is_partial: bool,
}

/// How plainly an error points at a name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    InPassing,
    AsName,
    Labelled,
}

/// A field of the request that an error names. With no subjects, it is one that carries meaning.
struct Mention<'d> {
    subjects: Vec<Subject<'d>>,
    mark: Mark,
}

/// The fields of one request.
pub(super) struct Fields<'d> {
    pub(super) hints: Vec<Sent<'d>>,
    top_level: Vec<String>,
}

impl<'d> Fields<'d> {
    pub(super) fn of(draft: &'d Draft<'_>) -> Self {
        let sent = |hint: &'static Hint| hint.find(&draft.body).map(|(path, json)| Sent { hint, path, json });
        // Every error may name the model.
        let top_level = draft.body.members().map(|(name, _)| plain(name)).filter(|name| name != "model");
        Self { hints: HINTS.iter().filter_map(sent).collect(), top_level: top_level.collect() }
    }

    /// The hints that an error about `field` refuses, and whether it names any other field beside them.
    pub(super) fn refused(&self, field: &str, text: &str) -> (Vec<Subject<'d>>, bool) {
        let mentions = self.mentions(ALLOWED.split(text).0, text);
        let path = segments(field);
        let mut subjects = self.at(&path).unwrap_or_default();
        if subjects.is_empty() {
            subjects = choose(&mentions, text);
            // The error's own structure decides before its words.
            if let Some(root) = path.first().filter(|root| self.top_level.contains(root)) {
                subjects.retain(|subject| stands_below(subject.sent.hint, root));
            }
        }
        let is_other = |mention: &Mention<'_>| {
            !mention.subjects.iter().any(|named| subjects.iter().any(|subject| subject.sent == named.sent))
        };
        let names_others =
            self.mentions(text, "").iter().any(|mention| mention.mark > Mark::InPassing && is_other(mention));
        (subjects, names_others)
    }

    /// The hints at a path. `None` if it is no field of the request.
    fn at(&self, path: &[String]) -> Option<Vec<Subject<'d>>> {
        let root = path.first().filter(|root| self.top_level.contains(root));
        let candidates =
            || self.hints.iter().filter(|sent| root.is_none_or(|root| stands_below(sent.hint, root)));
        for (place, key) in path.iter().enumerate().rev() {
            let subject = |&sent| Subject { sent, is_partial: place + 1 < path.len() };
            if let Some(sent) = candidates().find(|sent| plain(sent.hint.name()) == *key) {
                return Some(vec![subject(sent)]);
            }
            let by_alias: Vec<_> =
                candidates().filter(|sent| is_among(key, sent.hint.aliases)).map(subject).collect();
            if !by_alias.is_empty() {
                return Some(by_alias);
            }
        }
        root.map(|_| Vec::new())
    }

    /// The fields that `text` names, in order. If it names none, those that `whole` does.
    fn mentions(&self, text: &str, whole: &str) -> Vec<Mention<'d>> {
        let words = words(text);
        let (mut mentions, mut at, mut list_end) = (Vec::new(), 0, None);
        while at < words.len() {
            let Some((length, subjects)) = self.named_at(&words[at..]) else {
                at += 1;
                continue;
            };
            let before = words[..at].iter().rposition(|word| !is_among(word.text, "the this a and or"));
            let is_listed = list_end.is_some() && list_end == before;
            let (word, before) = (&words[at], before.map_or("", |before| words[before].text));
            let after = words.get(at + length).map_or("", |word| word.text);
            let is_code = word.is_quoted || word.text.contains(['_', '.', '[']);
            let is_subject = at == 0
                || word.has_colon
                || is_among(before, BEFORE_SUBJECT)
                || is_among(after, AFTER_SUBJECT);
            let mark = if is_listed || is_among(before, LABELS) {
                list_end = Some(at + length - 1);
                Mark::Labelled
            } else if is_code || (is_subject && !subjects.is_empty()) {
                Mark::AsName
            } else {
                Mark::InPassing
            };
            let is_everyday = subjects.is_empty() || (length == 1 && is_among(word.text, EVERYDAY));
            if !before.eq_ignore_ascii_case("role") && (mark > Mark::InPassing || !is_everyday) {
                mentions.push(Mention { subjects, mark });
            }
            at += length;
        }
        if mentions.is_empty() && whole.len() > text.len() { self.mentions(whole, "") } else { mentions }
    }

    /// The field that `words` begin with, by its name of up to three words or by its value, and how many they are.
    fn named_at(&self, words: &[Word<'_>]) -> Option<(usize, Vec<Subject<'d>>)> {
        let first = words.first()?;
        let has_value =
            |sent: &&Sent<'_>| sent.json.starts_with('"') && sent.json.trim_matches('"') == first.text;
        if let Some(&sent) =
            self.hints.iter().find(has_value).filter(|sent| first.is_quoted || sent.hint.kind == Kind::Effort)
        {
            return Some((1, vec![Subject { sent, is_partial: true }]));
        }
        for length in (2..=words.len().min(3)).rev() {
            let name: String = words[..length].iter().map(|word| plain(word.text)).collect();
            if let Some(subjects) = self.at(&[name]) {
                return Some((length, subjects));
            }
        }
        Some((1, self.at(&segments(first.text))?))
    }
}

/// The keys of a path, without its indexes and what a server puts before them.
fn segments(path: &str) -> Vec<String> {
    let keys =
        path.split(['.', '[', ']', '/', ',', '>']).map(plain).filter(|key| key.contains(char::is_alphabetic));
    keys.skip_while(|key| key == "body" || key.ends_with("request")).take(16).collect()
}

fn stands_below(hint: &Hint, root: &str) -> bool {
    hint.paths().any(|path| path.split('.').next().map(plain).as_deref() == Some(root))
}

/// Every hint that is labelled as refused, or else the first of those that are named most plainly.
fn choose<'d>(mentions: &[Mention<'d>], text: &str) -> Vec<Subject<'d>> {
    let best = mentions.iter().map(|mention| mention.mark).max();
    let mut plainest = mentions.iter().filter(|mention| Some(mention.mark) == best);
    let Some(first) = plainest.next().filter(|first| !first.subjects.is_empty()) else { return Vec::new() };
    if ONE_OF_TWO.are_in(text) {
        let place = |subject: &&Subject<'_>| HINTS.iter().position(|hint| hint == subject.sent.hint);
        return mentions
            .iter()
            .flat_map(|mention| &mention.subjects)
            .max_by_key(place)
            .copied()
            .into_iter()
            .collect();
    }
    let others = plainest.filter(|_| best == Some(Mark::Labelled));
    std::iter::once(first).chain(others).flat_map(|mention| mention.subjects.clone()).collect()
}
