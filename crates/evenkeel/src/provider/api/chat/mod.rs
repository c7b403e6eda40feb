//! OpenAI's Chat Completions, and the many servers that copy it.

pub(in crate::provider) mod resume;
pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
