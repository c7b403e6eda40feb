//! Anthropic's Messages.

pub(crate) mod resume;
pub(crate) mod stream;
pub(crate) mod translate;
