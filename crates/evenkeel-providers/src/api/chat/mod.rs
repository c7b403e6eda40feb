//! OpenAI's Chat Completions, and the many servers that copy it.

pub(crate) mod resume;
pub(crate) mod stream;
pub(crate) mod translate;
