//! Reads a file of results as it arrives. A line that is cut, too long or not a result is passed over.

use super::BatchApi;

/// As long as the reply to an ordinary call may be.
pub const LONGEST_RESULT: usize = 256 << 20;

#[derive(Debug, PartialEq)]
pub struct RowResult<'a> {
    pub id: String,
    pub outcome: RowOutcome<'a>,
}

#[derive(Debug, PartialEq)]
pub enum RowOutcome<'a> {
    /// What an ordinary call would have got. The body is valid JSON.
    Reply { status: u16, request_id: String, body: &'a str },
    /// The batch ended first, and the row is not billed.
    NotRun,
}

pub struct ResultsReader {
    api: &'static dyn BatchApi,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    longest: usize,
    is_too_long: bool,
}

impl ResultsReader {
    pub fn new(api: &'static dyn BatchApi, longest: usize) -> Self {
        Self { api, partial: Vec::new(), longest, is_too_long: false }
    }

    pub fn push(&mut self, mut chunk: &[u8], each: &mut impl FnMut(RowResult<'_>)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            self.keep(&chunk[..end]);
            self.end_line(each);
            chunk = &chunk[end + 1..];
        }
        self.keep(chunk);
    }

    /// To be called at the end of the file too, whose last line may have no line break.
    pub fn end_line(&mut self, each: &mut impl FnMut(RowResult<'_>)) {
        let line = self.partial.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.partial);
        if let Some(result) = self.api.read_result(line).filter(|_| !self.is_too_long) {
            each(result);
        }
        self.partial.clear();
        self.is_too_long = false;
    }

    fn keep(&mut self, piece: &[u8]) {
        self.is_too_long |= self.partial.len() + piece.len() > self.longest;
        if !self.is_too_long {
            self.partial.extend_from_slice(piece);
        }
    }
}
