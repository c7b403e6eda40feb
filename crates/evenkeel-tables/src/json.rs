//! JSON that keeps its order of keys and its spelling of numbers, which `serde_json::Value` does not.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub const BAD_JSON: &str = "bad JSON at column ";

/// An object's members, in the order that they were written.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// Of a repeated key, the last, as in `Value`.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;

        impl<'de> Visitor<'de> for InOrder {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(InOrder)
    }
}

/// An object, from names and the JSON of their values.
pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let mut json = String::from("{");
    for (name, value) in members {
        json.reserve(name.len() + value.as_ref().len() + 256);
        json.extend([if json.len() > 1 { "," } else { "" }, &quoted(name), ":", value.as_ref()]);
    }
    json + "}"
}

pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Valid JSON without the white space between its tokens.
pub fn compact(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut json = json.to_owned();
    json.retain(|c| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    });
    json
}

/// Valid JSON, compact and with its letters in place of their `\u` escapes.
pub fn readable(json: &str) -> String {
    let json = compact(json);
    if !json.contains("\\u") && !json.contains("\\/") {
        return json;
    }
    let (mut readable, mut rest) = (String::with_capacity(json.len()), &*json);
    while let Some(start) = rest.find('"') {
        readable += &rest[..start];
        let mut is_escaped = false;
        let is_end = |c| {
            let is_end = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        };
        let end = rest[start + 1..].find(is_end).map_or(rest.len(), |at| start + at + 2);
        // Half of a surrogate pair is valid JSON and not text, so it keeps its escape.
        match serde_json::from_str::<String>(&rest[start..end]) {
            Ok(text) => readable += &quoted(&text),
            Err(_) => readable += &rest[start..end],
        }
        rest = &rest[end..];
    }
    readable + rest
}

/// serde_json calls every line "line 1".
pub fn describe(error: serde_json::Error, noun: &str) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let hint = match cause {
        _ if error.is_eof() => format!(" (a {noun} must be whole on one line)"),
        "trailing characters" => format!(" (each {noun} needs a line of its own, ended by LF or CRLF)"),
        _ => String::new(),
    };
    anyhow::anyhow!("{BAD_JSON}{}: {cause}{hint}", error.column())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_numbers_and_strings_are_kept() {
        let json = compact("{ \"z\" : 1.50,\r\n \"a\": \"x \\\" y \\\\\" }");
        assert_eq!(json, r#"{"z":1.50,"a":"x \" y \\"}"#);
        let members = Members::parse(&json).unwrap();
        assert_eq!(object(members.0.iter().map(|(name, value)| (&**name, value.get()))), json);
    }
}
