//! Signs of life for a stream that is held back. Agents' idle timers count only events, and not comments.

use crate::framing::sse;
use crate::json::edit::Object;

/// Writes what the caller of a held stream receives, once it has been sent one attempt's opening.
pub trait SignsOfLife: Send {
    /// An event that says nothing new. The first time, the opening comes before it.
    fn next_sign(&mut self, out: &mut Vec<u8>);

    /// Writes an event of the attempt that has won, so that it follows from that opening. False if it fits as it is.
    fn rewrite(&mut self, event: &sse::Event<'_>, out: &mut Vec<u8>) -> bool;
}

/// The event's JSON, if its type is `name`.
pub(crate) fn of_type<'a>(event: &'a sse::Event<'_>, name: &str) -> Option<Object<'a>> {
    memchr::memmem::find(&event.data, name.as_bytes())?;
    Object::read(&event.data).filter(|object| object.text("type").as_deref() == Some(name))
}

pub(crate) fn write_event(name: &str, json: &str, out: &mut Vec<u8>) {
    // A line break in JSON is only ever white space.
    out.extend(["event: ", name, "\ndata: ", &json.replace('\n', " "), "\n\n"].concat().into_bytes());
}
