//! A question's request as the store has it.
//!
//! As a rule that is the request itself. Where more must be known, a `#` and a line of notes come before it.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use evenkeel_queue::store::Spent;
use serde::{Deserialize, Serialize};

use super::files::{FileHash, Files};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Why the row cannot be sent. It then has no request.
    pub problem: Option<Problem>,
    /// Stands in the request for the content of each file. It is a hash of the row's texts, so none of them can hold it.
    pub mark: String,
    pub files: Vec<FileHash>,
    /// Of the answers that were refused.
    pub usage: Spent,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: String,
    pub message: String,
}

pub struct Draft<'a> {
    pub notes: Notes,
    pub request: &'a str,
}

impl Problem {
    pub const ATTACHMENT: &str = "bad_attachment";
    pub const CONVERSATION: &str = "bad_conversation";

    pub fn new(kind: &str, cause: impl std::fmt::Display) -> Self {
        Self { kind: kind.into(), message: format!("{cause:#}") }
    }
}

impl Notes {
    pub fn are_in(stored: &[u8]) -> bool {
        stored.starts_with(b"#")
    }

    pub fn before(&self, request: String) -> Bytes {
        if *self == Self::default() {
            return request.into();
        }
        format!("#{}\n{request}", serde_json::to_string(self).unwrap_or_default()).into()
    }
}

impl<'a> Draft<'a> {
    pub fn read(stored: &'a [u8]) -> Result<Self> {
        let read = || {
            let stored = str::from_utf8(stored).ok()?;
            let Some(noted) = stored.strip_prefix('#') else {
                return Some(Self { notes: Notes::default(), request: stored });
            };
            let (notes, request) = noted.split_once('\n')?;
            Some(Self { notes: serde_json::from_str(notes).ok()?, request })
        };
        read().context("the stored request is damaged")
    }

    /// The request with its files in it.
    pub fn complete(&self, files: &Files) -> Result<String> {
        let contents = self.notes.files.iter().map(|&hash| files.read(hash)).collect::<Result<Vec<_>>>()?;
        let encoded: usize = contents.iter().map(|content| content.len().div_ceil(3) * 4).sum();
        let (mut request, mut rest) = (String::with_capacity(self.request.len() + encoded), self.request);
        for content in contents {
            let (before, after) =
                rest.split_once(&self.notes.mark).context("the stored request is damaged")?;
            request += before;
            BASE64_STANDARD.encode_string(content, &mut request);
            rest = after;
        }
        Ok(request + rest)
    }
}
