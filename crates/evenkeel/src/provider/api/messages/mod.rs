//! Anthropic's Messages.

pub(in crate::provider) mod resume;
pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
