//! How providers word a refusal. To teach a new wording, add it here and to `fixtures/refusals.tsv`.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// Alternatives, each a regular expression that ignores case.
pub(super) struct Phrases(&'static [&'static str], OnceLock<Regex>);

impl Phrases {
    const fn new(patterns: &'static [&'static str]) -> Self {
        Self(patterns, OnceLock::new())
    }

    #[expect(clippy::expect_used, reason = "patterns are constants, and the tests use them all")]
    pub(super) fn regex(&self) -> &Regex {
        let build = || RegexBuilder::new(&self.0.join("|")).unicode(false).case_insensitive(true).build();
        self.1.get_or_init(|| build().expect("a valid pattern"))
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    pub(super) fn taken_from(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.regex().replace_all(text.as_bytes(), &b""[..])).into_owned()
    }

    /// The text before the first of them, and the rest.
    pub(super) fn split<'t>(&self, text: &'t str) -> (&'t str, &'t str) {
        let at = self.regex().find(text.as_bytes()).map_or(text.len(), |found| found.start());
        text.split_at(text.floor_char_boundary(at))
    }
}

/// The field itself is not known, whatever its value.
pub(super) static UNKNOWN: Phrases = Phrases::new(&[
    r"(unknown|unrecogni[sz]ed|unsupported|unexpected|extra|additional)[ _](\w+ )?(param|field|name|arg|propert|key|input)",
    "extra_forbidden|extraneous|cannot find field|no such (field|param)|(not|n't) support (the )?param",
]);

/// The field or its value is not taken here.
pub(super) static LACKS: Phrases = Phrases::new(&[
    "unsupported|unknown|unrecogni[sz]ed|unavailable|deprecated|no longer|incompatible|forbidden|disallowed|\\b(remove|omit)|(is|are) disabled",
    r"(not|n't)[ _](\w+ ){0,2}(support|permit|allow|accept|recogni[sz]|enabled|available|implemented|compatible|applicable|take|possible|configurable|adjustable|exist)",
    r"(not|isn't) an? (valid )?(param|field|argument|option|propert)|(cannot|can't|must not|may not|should not) (both )?be (both )?(used|set|specified|provided|sent|combined|changed)",
    r"(cannot|can't|may not) (set|use|specify|provide|send)",
    r"only (\w+ )?(supported|allowed|available|enabled|valid|works)|only one of|mutually exclusive",
    "不支持|不允许|未知",
]);

/// Something is wrong with the field, which may well be this caller's value.
pub(super) static FAULTS: Phrases = Phrases::new(&[
    r"invalid (param|field|argument|option|propert)|(cannot|can't|must not|may not|should not) be|\binstead\b|(not|n't) expected",
    r"\breject|\brefuse|(for|with|on|by) (this|reasoning) model",
]);

/// The model has one value for it, which it uses when none is given.
pub(super) static FIXED: Phrases = Phrases::new(&[
    r"only the default|only [\d.]+ is (allowed|supported)|(only (be|supports?|accepts?)|must (be|equal)) (set to )?[01](\.0)?(\.? |\.?$|,)",
    r"immutable|(is|are) fixed|fixed (at|to)|must be (exactly )?[\d.]+( for|, (but )?got)",
]);

/// The value is the caller's own mistake.
pub(super) static OUT_OF_RANGE: Phrases = Phrases::new(&[
    r"range|between|(greater|less|more|higher|lower) than|at (most|least)|above.max|below.min|exceed|too (high|low|large|small)",
    r"[<>]|must be in|positive|negative|范围",
]);

/// With [`OUT_OF_RANGE`], the words that make a number in an error a limit.
pub(super) static BOUND: Phrases = Phrases::new(&[
    r"than|less|most|surpass|above|over|beyond|limit|max(imum)?\b|up to|support|allow|\bcap|\d ?(-|\.\.|to|~|,) ?\d|最大|限制|超过|大于|小于|上限",
]);

pub(super) static ABOUT_VALUE: Phrases = Phrases::new(&[
    r"value|variant|\btype\b|invalid_type|\bformat\b|too (long|many)|length|\b(zero|empty|null|blank)\b",
]);

/// It is refused only beside something else.
pub(super) static BESIDE: Phrases = Phrases::new(&[
    r"\b(when|while|unless|both|together|combin\w+|conjunction|mutually|only one|same time|streaming|function tools|with tools)\b",
]);

pub(super) static ONE_OF_TWO: Phrases = Phrases::new(&[r"\b(both|together|mutually|only one|same time)\b"]);

/// What follows is what would be taken, and not what was refused.
pub(super) static ALLOWED: Phrases = Phrases::new(&[
    r"\b(supported|valid|allowed|accepted|available|possible|permitted) (\w+ )?(values|levels|types|options|efforts|parameters|fields|are)\b",
    r"\b(supported|allowed|valid|expected|options|choices):|expected (one|[`'\x22])|(must|should|can only) be|\bbe one of|not (one of|in)\b",
    r"did you mean|\buse\b|\bset \S+ to\b|only (supports|accepts|allows)|\bsupports\b|choose|moved to",
    r"\b(options|choices|values|levels) (are|include)|\baccepts\b",
]);

/// The limit depends on the prompt, so this is an overflow of the context window.
pub(super) static COUNTS_INPUT: Phrases = Phrases::new(&[
    r"(prompt|inputs?|messages?).? (tokens?|length)|in (the|your) (prompt|messages|input)|of (text )?input|remaining|\bleft\b| \+ ",
]);

/// The limit that is named is itself too high.
pub(super) static EXCLUSIVE: Phrases =
    Phrases::new(&[r"exclusive|(less|smaller) than `?\d|< ?\d|\[\d, ?\d+\)"]);

pub(super) static BETA: Phrases = Phrases::new(&[
    r"anthropic.beta|\bbetas? (flag|header|feature|value|is|are)|(invalid|unknown|unsupported) beta",
]);

/// The signed or encrypted reasoning in the history is refused.
pub(super) static REASONING: Phrases = Phrases::new(&[
    r"encrypted.(content|reasoning)|decrypt|(thought|thinking|reasoning).?.?signature|signature.*(thinking|thought|reasoning)",
    r"redacted_thinking|thinking.? blocks?|reasoning.? item|of type .reasoning|\brs_\w+|content\.\d+\.(thinking|signature)",
]);

/// From here on, an error quotes the request.
pub(super) static ECHO: Phrases =
    Phrases::new(&[r"['\x22](input|content|failed_generation)['\x22]: |input_value="]);

/// What servers put around a complaint. Its numbers are no limits, and its words no advice.
pub(super) static NOISE: Phrases = Phrases::new(&[
    r"<[45]\d\d>|\b(line|column|col|position|offset|char|byte|index) \d+|(request|trace).?id\W+[\w-]+|https?://\S+",
    r"\(s\)|the following must be satisfied",
]);

/// A place in a list of validation errors that Python has printed, as data or as a line above its complaint.
pub(super) static LOCATION: Phrases =
    Phrases::new(&[r"['\x22]loc['\x22]: ?[(\[]([^)\]]*)", r"(?:^|\n)([\w.]+(?: -> \w+)*)\n  "]);

pub(super) static WORD: Phrases = Phrases::new(&[r"\d{1,3}(,\d{3})+\b|\w([\w.\[\]/-]*\w)?"]);
