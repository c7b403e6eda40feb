//! OpenAI's Chat Completions, and the many servers that copy it.

pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
