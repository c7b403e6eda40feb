//! The usage in the last bytes of a stream that has no grammar here: Bedrock's frames, Gemini's JSON list, and
//! Cohere's and Ollama's own formats. Generated text cannot pass for it, since there the quotes are escaped.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem::rfind;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Field, plain_text};
use super::usage::{usage, whole};
use crate::Usage;

/// How much of a stream's end is looked at.
const KEPT: usize = 8 << 10;

#[derive(Debug, Default)]
pub(crate) struct Trailer(Vec<u8>);

impl Trailer {
    pub(crate) fn push(&mut self, chunk: &[u8]) {
        if self.0.len() > 2 * KEPT {
            self.0.drain(..self.0.len() - KEPT);
        }
        self.0.extend_from_slice(&chunk[chunk.len().saturating_sub(KEPT)..]);
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        let of_invoke = || {
            let event = BASE64_STANDARD.decode(plain_text(last(&self.0, "bytes"))?).ok()?;
            usage(last(&event, "amazon-bedrock-invocationMetrics"))
        };
        let stated = usage(last(&self.0, "usage")).or_else(|| usage(last(&self.0, "usageMetadata")));
        stated.or_else(of_invoke).or_else(|| of_ollama(&self.0))
    }
}

/// Ollama's own API has no usage object, and ends its reply with the counts.
pub(super) fn of_ollama(reply: &[u8]) -> Option<Usage> {
    let count = |key| last(&reply[reply.len().saturating_sub(KEPT)..], key).and_then(whole);
    Some(Usage::new(count("prompt_eval_count")?, count("eval_count").unwrap_or(0)))
}

/// The value at the last `key`.
fn last<'a>(bytes: &'a [u8], key: &str) -> Field<'a> {
    let key = format!("\"{key}\":");
    let value = &bytes[rfind(bytes, key.as_bytes())? + key.len()..];
    <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
}
