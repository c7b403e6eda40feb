//! An HTTP request in and a response out, over any [`Transport`].

mod body;
mod transport;

pub use body::Body;
pub use transport::{Payload, Sending, Transport};
