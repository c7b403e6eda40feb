//! Finds where a tool call's arguments end, reading each piece of them only once.

use super::stop::utf16;

#[derive(Debug, Default)]
pub(super) struct Brackets {
    /// How many bytes have been read.
    read: usize,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    has_closed: bool,
}

impl Brackets {
    /// Whether the outermost object closes in what has been added to `escaped` since the last call.
    pub(super) fn close_in(&mut self, escaped: &str) -> bool {
        let new = &escaped[std::mem::replace(&mut self.read, escaped.len())..];
        if self.has_closed {
            return false;
        }
        for (_, unit) in utf16(new) {
            match u8::try_from(unit) {
                _ if self.is_escaped => self.is_escaped = false,
                Ok(b'\\') => self.is_escaped = true,
                Ok(b'"') => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                Ok(b'{') => self.depth += 1,
                Ok(b'}') if self.depth > 1 => self.depth -= 1,
                Ok(b'}') => self.has_closed = true,
                _ => {}
            }
        }
        self.has_closed
    }
}
