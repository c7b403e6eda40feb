//! One spelling for each JSON value.
//!
//! It works on the text, not on `serde_json::Value`, which rounds large numbers and whose key order depends on
//! features that any other crate in the build can turn on.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::LedgerError;

const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 128;

pub(super) fn canonical(arguments: &str) -> Result<String, LedgerError> {
    if arguments.len() > MAX_BYTES {
        return Err(invalid(&format!("are larger than {} MiB", MAX_BYTES >> 20)));
    }
    // Some providers send nothing for a tool that takes nothing.
    let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
    spell(parse(arguments)?, 0)
}

fn spell(value: &RawValue, depth: usize) -> Result<String, LedgerError> {
    if depth > MAX_DEPTH {
        return Err(invalid(&format!("are nested more than {MAX_DEPTH} deep")));
    }
    let text = value.get();
    Ok(match text.bytes().next() {
        Some(b'{') => {
            let members = parse::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            let members =
                members.map(|(key, value)| Ok(format!("{}:{}", quoted(key), spell(value, depth + 1)?)));
            format!("{{{}}}", members.collect::<Result<Vec<_>, LedgerError>>()?.join(","))
        }
        Some(b'[') => {
            let items = parse::<Vec<&RawValue>>(text)?.into_iter().map(|item| spell(item, depth + 1));
            format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Some(b'"') => quoted(parse(text)?),
        Some(b'-' | b'0'..=b'9') => number(text).ok_or_else(|| invalid("hold an exponent out of range"))?,
        _ => text.to_owned(),
    })
}

fn quoted(text: String) -> String {
    serde_json::Value::String(text).to_string()
}

/// The significant digits and a power of ten, so that nothing is rounded: `12.50` is `125e-1`.
fn number(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Some("0".to_owned());
    }
    let trailing_zeros = digits.len() - digits.trim_end_matches('0').len();
    let exponent =
        exponent.parse::<i64>().ok()?.checked_add(trailing_zeros as i64 - fraction.len() as i64)?;
    Some(if exponent == 0 {
        format!("{sign}{significant}")
    } else {
        format!("{sign}{significant}e{exponent}")
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, LedgerError> {
    serde_json::from_str(json).map_err(|error| invalid(&format!("are not JSON: {error}")))
}

fn invalid(problem: &str) -> LedgerError {
    LedgerError::Invalid(format!("the tool's arguments {problem}"))
}
