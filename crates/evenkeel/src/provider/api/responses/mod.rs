//! OpenAI's Responses.

pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
