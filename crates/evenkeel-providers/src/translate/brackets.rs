//! Finds where a tool call's arguments end, reading each piece of them only once.

use super::stop::utf16;
use crate::json::Nesting;

#[derive(Debug, Default)]
pub(super) struct Brackets {
    /// How many bytes have been read.
    read: usize,
    nesting: Nesting,
    has_closed: bool,
}

impl Brackets {
    /// Whether the outermost object closes in what has been added to `escaped` since the last call.
    pub(super) fn close_in(&mut self, escaped: &str) -> bool {
        let new = &escaped[std::mem::replace(&mut self.read, escaped.len())..];
        if self.has_closed {
            return false;
        }
        for byte in utf16(new).filter_map(|(_, unit)| u8::try_from(unit).ok()) {
            self.nesting.push(byte);
            self.has_closed |= byte == b'}' && !self.nesting.is_open();
        }
        self.has_closed
    }
}
