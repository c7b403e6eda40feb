//! A look at a `multipart/form-data` request, as audio and images are uploaded. Files are skipped, never copied.

use std::ops::Range;

use memchr::memmem;

use crate::estimate::{TOKENS_PER_FILE, text_tokens};
use crate::request::{Format, LONGEST_MODEL, RequestFields};
use evenkeel_core::usage::Extra;

/// As in a 128 kbit/s MP3. It is used only if the reply states no length.
const AUDIO_BYTES_PER_SECOND: usize = 16_000;

#[derive(Debug, PartialEq)]
pub struct Form {
    /// Where the line that opens its first part stands.
    first_line: Range<usize>,
}

impl Form {
    /// A part that names `model`, and the place in `body` where it can go.
    pub fn model_part(&self, body: &[u8], model: &str) -> (usize, String) {
        let line = String::from_utf8_lossy(&body[self.first_line.clone()]);
        let part = format!("{line}\r\ncontent-disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n");
        (self.first_line.start, part)
    }
}

/// Reads `body` if `content_type` calls it a form, or says what is wrong with it.
pub fn peek_form(content_type: &str, body: &[u8]) -> Option<Result<RequestFields, String>> {
    let (kind, _) = content_type.split_once(';')?;
    kind.trim().eq_ignore_ascii_case("multipart/form-data").then(|| {
        let boundary =
            parameter(content_type, "boundary").ok_or("the form's content type has no boundary")?;
        read(format!("\r\n--{boundary}").as_bytes(), body)
    })
}

fn read(divider: &[u8], body: &[u8]) -> Result<RequestFields, String> {
    const MALFORMED: &str = "the form is cut short, or does not match its boundary";
    let (first, finder) = (memmem::find(body, &divider[2..]).ok_or(MALFORMED)?, memmem::Finder::new(divider));
    let mut at = first + divider.len() - 2;
    let mut peek =
        RequestFields { format: Format::Form(Form { first_line: first..at }), ..RequestFields::default() };
    while !body[at..].starts_with(b"--") {
        let end = at + finder.find(&body[at..]).ok_or(MALFORMED)?;
        let start = memmem::find(&body[at..end], b"\r\n\r\n").map_or(end, |head| at + head + 4);
        note_part(&mut peek, &String::from_utf8_lossy(&body[at..start]), body, start..end)?;
        at = end + divider.len();
    }
    Ok(peek)
}

fn note_part(peek: &mut RequestFields, head: &str, body: &[u8], at: Range<usize>) -> Result<(), String> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    let (_, disposition) =
        fields.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition")).unwrap_or_default();
    let value = &body[at.clone()];
    match parameter(disposition, "name") {
        Some("model") if peek.model.is_some() => return Err("the form has two `model` fields".into()),
        Some("model") if value.len() > LONGEST_MODEL => {
            return Err(format!("`model` is over {LONGEST_MODEL} bytes"));
        }
        Some("model") => {
            peek.model = Some(str::from_utf8(value).map_err(|_| "`model` must be UTF-8 text")?.to_owned());
            peek.model_at = Some(at);
        }
        Some("stream") => peek.streams = value.eq_ignore_ascii_case(b"true"),
        Some("file") => {
            peek.input_tokens += TOKENS_PER_FILE;
            peek.extras.add(Extra::AudioSeconds, value.len().div_ceil(AUDIO_BYTES_PER_SECOND) as u64);
        }
        _ if parameter(disposition, "filename").is_some() => peek.input_tokens += TOKENS_PER_FILE,
        _ => peek.input_tokens += text_tokens(value.len()),
    }
    Ok(())
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').filter_map(|pair| pair.split_once('='));
    pairs
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"'))
}
