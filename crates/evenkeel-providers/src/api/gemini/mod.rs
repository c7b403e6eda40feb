//! Google's generateContent.

pub(crate) mod resume;
pub(crate) mod stream;
pub(crate) mod translate;
