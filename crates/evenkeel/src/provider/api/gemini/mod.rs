//! Gemini's own API.

pub(crate) mod stream;
