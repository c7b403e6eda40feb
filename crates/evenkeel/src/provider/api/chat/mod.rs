//! OpenAI's Chat Completions API.

pub(crate) mod stream;
