//! Anthropic's Messages.

pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
