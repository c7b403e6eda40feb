//! Anthropic's Messages.

mod events;
mod read_request;
mod reply;
pub(crate) mod resume;
pub(crate) mod stream;
mod strip;
mod write_request;

pub(crate) use events::{EventReader, EventWriter};
pub(crate) use read_request::read_request;
pub(crate) use reply::{read_reply, write_reply};
pub(crate) use strip::repair;
pub(crate) use write_request::{STRICT, write_request};
