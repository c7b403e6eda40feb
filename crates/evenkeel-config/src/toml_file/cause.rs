//! Puts the TOML parser's and serde's complaints in the words of someone who is editing the file.

use std::ops::Range;

/// What serde calls each type that it expects, and what people do.
const TYPES: &[(&[&str], &str)] = &[
    (&["u8"], "a whole number from 0 to 255"),
    (&["u16"], "a whole number from 0 to 65535"),
    (&["u32"], "a whole number from 0 to 4294967295"),
    (&["u64", "u128", "usize"], "a whole number of 0 or more"),
    (&["i8", "i16", "i32", "i64", "i128", "isize"], "a whole number"),
    (&["a nonzero"], "a whole number above 0"),
    (&["f32", "f64"], "a number"),
    (&["a boolean"], "true or false"),
    (&["a string", "a borrowed string", "a character"], "text in quotes"),
    (&["path string"], "a path in quotes"),
    (&["socket address"], "an address and a port in quotes"),
    (&["a sequence", "an array", "a tuple"], "a list in square brackets"),
    (&["a map", "struct"], "a table"),
];

/// What serde calls each value that it finds. The value itself is left out, as it may be a key.
const VALUES: &[(&str, &str)] = &[
    ("string", "text in quotes"),
    ("floating point", "a number with a decimal point"),
    ("integer", "a number"),
    ("boolean", "true or false"),
    ("sequence", "a list"),
    ("map", "a table"),
];

/// Characters that come from a web page, a word processor or an input method, and look like TOML's own.
const LOOKALIKES: &[(&str, &str, &str)] = &[
    ("\u{a0}\u{202f}\u{2007}", "a no-break space", "type an ordinary space"),
    ("\u{2002}\u{2003}\u{2009}\u{200a}\u{3000}", "a typographic space", "type an ordinary space"),
    ("\u{ad}\u{200b}\u{200c}\u{200d}\u{200e}\u{200f}\u{2060}\u{feff}", "an invisible character", "delete it"),
    ("“”„‘’‚«»″′", "a curly quote", "type a straight one, \""),
    ("‐‑‒–—−", "a typographic dash", "type a hyphen, -"),
    ("＝，：．［］｛｝＂＃", "a full-width sign", "type the ordinary one"),
];

/// The cause of an error at `span` of `text`. `key` is the dotted path of the value, which bad syntax lacks.
pub fn describe(message: &str, key: Option<&str>, text: &str, span: Range<usize>) -> String {
    let (before, rest) = text.split_at_checked(span.start).unwrap_or((text, ""));
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = rest.lines().next().unwrap_or_default();
    let line = format!("{before}{after}");
    let found = match key {
        None => lookalike(&outside_quotes(&line)).or_else(|| bad_syntax(message, &line)),
        Some(key) => lookalike(after.get(..span.len()).unwrap_or_default())
            .or_else(|| dotted_name(message, key, before, after))
            .or_else(|| wrong_type(message)),
    };
    found.unwrap_or_else(|| message.to_owned())
}

fn lookalike(text: &str) -> Option<String> {
    text.chars().find_map(|found| {
        let (_, name, remedy) = LOOKALIKES.iter().find(|(characters, ..)| characters.contains(found))?;
        Some(format!("there is {name} (U+{:04X}) in this line: {remedy}", u32::from(found)))
    })
}

/// The line without its comment and its closed strings, in which any character may stand.
fn outside_quotes(line: &str) -> String {
    let (mut outside, mut rest) = (String::new(), line);
    while let Some(at) = rest.find(['"', '\'', '#']) {
        let (mark, after) = rest[at..].split_at(1);
        outside += &rest[..at];
        rest = if mark == "#" { "" } else { after.split_once(mark).map_or(after, |(_, rest)| rest) };
    }
    outside + rest
}

fn bad_syntax(message: &str, line: &str) -> Option<String> {
    let header = line.trim().strip_prefix('[').and_then(|line| line.split_once(']')?.0.split_once('.'));
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match header {
        Some((section, name)) if !name.contains(['"', '\'']) && !name.trim().chars().all(is_bare) => {
            Some(format!("this name must be in quotes: [{}.{:?}]", section.escape_debug(), name.trim()))
        }
        _ if line.starts_with("```") => Some("this is a Markdown code fence: delete the line".into()),
        _ if message.starts_with("carriage return") => {
            Some("a line ends in CR alone: save the file with LF or CRLF line endings".into())
        }
        _ if line.contains('\\') && (message.contains("escape") || message.contains("unicode")) => {
            Some("a backslash is special inside double quotes: put a Windows path in single quotes".into())
        }
        _ => None,
    }
}

/// `[routes.gpt-4.1]` is the key `1` of the route `gpt-4`.
fn dotted_name(message: &str, key: &str, before: &str, after: &str) -> Option<String> {
    let (section, start) = key.split_once('.').filter(|(_, name)| !name.contains('.'))?;
    if !message.starts_with("unknown field") || !before.ends_with(&format!("{start}.")) {
        return None;
    }
    let end = after.split([']', '=', ' ']).next()?;
    let advice =
        format!("a name with a dot in it must be in quotes: [{section}.{:?}]", format!("{start}.{end}"));
    // No key starts with a digit, but any other word may be a misspelt one.
    Some(if end.starts_with(|c: char| c.is_ascii_digit()) { advice } else { format!("{message}; {advice}") })
}

fn wrong_type(message: &str) -> Option<String> {
    if message.starts_with("wanted ") {
        return Some("expected one of this key's choices, in quotes".into());
    }
    let (complaint, expected) = message.strip_prefix("invalid ")?.rsplit_once(", expected ")?;
    let found = complaint.strip_prefix("type: ").or_else(|| complaint.strip_prefix("value: "));
    let value = found.and_then(|found| VALUES.iter().find(|(name, _)| found.starts_with(name)));
    let is_named = |name: &&str| {
        expected.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    Some(match (TYPES.iter().find(|(names, _)| names.iter().any(is_named)), value) {
        (Some((_, plain)), Some((_, value))) if complaint.starts_with("type") => {
            // The range matters only to a number that is outside it.
            format!("expected {}, not {value}", plain.split(" from ").next().unwrap_or(plain))
        }
        (Some((_, plain)), _) => format!("expected {plain}"),
        (None, Some(("string", value))) => format!("expected {expected}, not {value}"),
        (None, _) => return None,
    })
}
