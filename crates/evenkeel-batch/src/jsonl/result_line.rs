//! Results as OpenAI's Batch API writes them.

use std::io::Write;

use anyhow::Result;
use evenkeel_queue::store::Settled;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

#[derive(Serialize)]
struct Row<'a> {
    id: String,
    custom_id: &'a str,
    response: Option<Response<'a>>,
    /// Only if that was a fallback.
    #[serde(skip_serializing_if = "Option::is_none")]
    answered_by: Option<&'a str>,
    error: Option<ErrorField<'a>>,
}

#[derive(Serialize)]
struct Response<'a> {
    status_code: u16,
    request_id: &'a str,
    body: Box<RawValue>,
}

#[derive(Serialize)]
struct ErrorField<'a> {
    code: &'a str,
    message: &'a str,
}

/// `digest` is the input's, and `place` is the row's, from 0.
pub fn write(file: &mut impl Write, digest: &str, place: usize, settled: &Settled) -> Result<()> {
    let outcome = &settled.outcome;
    let response = match outcome.status {
        0 => None,
        status_code => {
            Some(Response { status_code, request_id: &outcome.request_id, body: one_line(&outcome.body)? })
        }
    };
    let row = Row {
        id: format!("batch_req_{digest:.12}_{}", place + 1),
        custom_id: &settled.custom_id,
        response,
        answered_by: outcome.origin.is_fallback().then_some(&outcome.origin.answered_by),
        error: (!outcome.is_answer())
            .then_some(ErrorField { code: &outcome.kind, message: &outcome.message }),
    };
    serde_json::to_writer(&mut *file, &row)?;
    Ok(file.write_all(b"\n")?)
}

/// Whether a file that starts so was written by [`write`]. OpenAI's own ids have no line number.
pub fn is_opening(bytes: &[u8]) -> bool {
    let id =
        bytes.strip_prefix(br#"{"id":"batch_req_"#).and_then(|rest| rest.split(|&byte| byte == b'"').next());
    id.is_some_and(|id| id.contains(&b'_'))
}

/// JSON keeps its numbers and its order of keys. Anything else, such as a proxy's error page, becomes a string.
fn one_line(body: &[u8]) -> serde_json::Result<Box<RawValue>> {
    match serde_json::from_slice::<&RawValue>(body) {
        // In valid JSON, a line break and the indentation after it can only stand between tokens.
        Ok(json) if json.get().contains(['\n', '\r']) => {
            RawValue::from_string(json.get().split(['\n', '\r']).map(str::trim_ascii_start).collect())
        }
        Ok(json) => Ok(json.to_owned()),
        Err(_) => to_raw_value(&String::from_utf8_lossy(body)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_reply_fits_on_one_line_and_keeps_its_meaning() {
        let line = |body: &str| one_line(body.as_bytes()).unwrap().to_string();
        assert_eq!(line("\n {\r\n  \"z\": 1.10,\n  \"a\": \"x\\n  y\"\n}\n"), r#"{"z": 1.10,"a": "x\n  y"}"#);
        assert_eq!(line("<html>\n502"), r#""<html>\n502""#);
    }
}
