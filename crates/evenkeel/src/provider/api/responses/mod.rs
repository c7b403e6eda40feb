//! OpenAI's Responses API.

pub(crate) mod stream;
