//! A guess at a request's input tokens, which the reported usage later corrects.

const BYTES_PER_TOKEN: usize = 4;
/// About what providers charge for an image.
pub(super) const TOKENS_PER_FILE: u64 = 1000;
/// Only every so many bytes are looked at, since most large requests are text.
const STRIDE: usize = 1024;

pub(super) fn text_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// A quarter of the bytes, but for files in base64.
pub(super) fn input_tokens(body: &[u8]) -> u64 {
    let (mut text_bytes, mut files) = (body.len(), 0);
    let mut at = STRIDE;
    while at < body.len() {
        let start = at - body[..at].iter().rev().take_while(|byte| is_base64(byte)).count();
        let end = at + body[at..].iter().take_while(|byte| is_base64(byte)).count();
        if end - start >= STRIDE && introduces_file(&body[..start]) {
            text_bytes -= end - start;
            files += 1;
        }
        at = end + STRIDE;
    }
    text_tokens(text_bytes) + files * TOKENS_PER_FILE
}

/// The length of a plain text with the same estimate as `body`.
pub(super) fn bytes_paid_for(body: &[u8]) -> usize {
    input_tokens(body) as usize * BYTES_PER_TOKEN
}

/// Some encoders write `/` as `\/`, and wrap lines with `\n`.
fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=' | b'-' | b'_' | b'\\')
}

/// A data URL, or the value of a key such as `data` or `file_data`.
fn introduces_file(before: &[u8]) -> bool {
    let key = before.strip_suffix(b"\"").and_then(|before| before.trim_ascii_end().strip_suffix(b":"));
    let keys: [&[u8]; 4] = [b"data\"", b"bytes\"", b"signature\"", b"encrypted_content\""];
    before.ends_with(b"base64,")
        || key.is_some_and(|key| keys.iter().any(|name| key.trim_ascii_end().ends_with(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_not_text() {
        let image = "iVBORw0KGgo+/".repeat(100_000);
        for body in
            [format!(r#"{{"url":"data:image/png;base64,{image}"}}"#), format!(r#"{{"data": "{image}"}}"#)]
        {
            assert!((1000..1020).contains(&input_tokens(body.as_bytes())));
        }
    }

    #[test]
    fn text_without_spaces_is_still_text() {
        let body = format!(r#"{{"content":"{}"}}"#, "ACGT".repeat(5000));
        assert_eq!(input_tokens(body.as_bytes()), 5004);
    }
}
