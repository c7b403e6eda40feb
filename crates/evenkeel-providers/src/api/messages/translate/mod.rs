//! Reads this API into the neutral form, and writes it from that.

mod events;
mod read_request;
mod repair;
mod reply;
mod write_request;

pub(crate) use events::{EventReader, EventWriter};
pub(crate) use read_request::read_request;
pub(crate) use repair::repair;
pub(crate) use reply::{read_reply, write_reply};
pub(crate) use write_request::{STRICT, write_request};
