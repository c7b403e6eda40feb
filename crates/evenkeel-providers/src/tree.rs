//! Builds a caller's JSON into a tree, but only if it is small. A tree of short values takes up to a hundred times their size.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

const MOST_VALUES: usize = 100_000;

/// `None` if it is not JSON, or holds too many values.
pub(crate) fn tree(json: &[u8]) -> Option<Value> {
    let is_small = json.len() <= MOST_VALUES || count_values(json) <= MOST_VALUES;
    is_small.then(|| serde_json::from_slice(json).ok())?
}

/// For `#[serde(deserialize_with)]`. A field that holds too many values is read as null.
pub fn or_null<'de, D: Deserializer<'de>>(field: D) -> Result<Value, D::Error> {
    Ok(tree(<&RawValue>::deserialize(field)?.get().as_bytes()).unwrap_or_default())
}

/// How many values `json` holds, or a few more.
pub(super) fn count_values(json: &[u8]) -> usize {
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
pub(super) fn string_end(json: &[u8], from: usize) -> usize {
    let is_escaped = |at: usize| json[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    let mut quotes = memchr::memchr_iter(b'"', &json[from..]).map(|at| from + at);
    quotes.find(|&at| !is_escaped(at)).map_or(json.len(), |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_values_are_refused_and_a_long_string_is_not() {
        let many = "1,".repeat(MOST_VALUES);
        assert_eq!(tree(format!("[{many}1]").as_bytes()), None);
        assert_eq!(tree(format!(r#""\\\"{many}""#).as_bytes()), Some(format!(r#"\"{many}"#).into()));
    }
}
