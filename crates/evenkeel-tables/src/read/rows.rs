//! Splits a table into rows, and notes what the csv crate passes over in silence: blank lines and odd quotes.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use csv::{ByteRecord, StringRecord};

use crate::text::MAX_LINE_BYTES;
use crate::text::{NOT_UNICODE, Source};

/// Read after the file's end. It arrives as a row of its own unless a quote was left open.
const END: &[u8] = b"\0end";
pub const NO_QUOTES: &str = "If quotes in this table are ordinary text, add --no-quotes";

/// How cells are told apart.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub separator: u8,
    pub has_quotes: bool,
}

#[derive(Clone)]
pub struct Row {
    pub cells: StringRecord,
    /// The line on which an editor shows its start.
    pub line: u64,
    /// The rows just above it that were passed over.
    pub empty_above: i64,
    /// A cell goes on after its closing quote, as in `"Best" ever`, and has lost its quotes.
    pub lost_quotes: bool,
    /// It spans several lines, each of which would look like a row of this many cells if quotes were text.
    pub width_of_each_line: Option<usize>,
}

pub struct Rows<'a> {
    path: &'a Path,
    syntax: Syntax,
    reader: csv::Reader<Recorder>,
    line: u64,
    /// The csv crate ends a row between the halves of a CRLF.
    after_cr: bool,
    /// Whether a row of empty cells is handed over. A line with nothing but spaces never is.
    keeps_empty: bool,
}

impl<'a> Rows<'a> {
    pub fn open(source: &'a Source, syntax: Syntax) -> Result<Self> {
        let (path, source) = (&*source.path, Box::new(source.text()?.chain(&b"\n"[..]).chain(END)));
        let reader = csv::ReaderBuilder::new()
            .delimiter(syntax.separator)
            .quoting(syntax.has_quotes)
            .has_headers(false)
            .flexible(true)
            .from_reader(Recorder { source, unclaimed: Default::default() });
        Ok(Self { path, syntax, reader, line: 1, after_cr: false, keeps_empty: false })
    }

    pub fn keeping_empty(self) -> Self {
        Self { keeps_empty: true, ..self }
    }

    fn read(&mut self) -> Result<Option<Row>> {
        let (path, mut empty_above) = (self.path.display(), 0);
        loop {
            let (mut cells, start) = (ByteRecord::new(), self.reader.position().byte());
            let more = self.reader.read_byte_record(&mut cells);
            if !more.map_err(|error| anyhow!("cannot read {path} from line {}: {error}", self.line))?
                || cells.as_slice() == END
            {
                return Ok(None);
            }
            let length = (self.reader.position().byte() - start) as usize;
            let written = self.reader.get_mut().claim(length);
            let (blank, written) = written.split_at(written.iter().take_while(|byte| is_break(byte)).count());
            empty_above += self.pass(blank) as i64;
            let line = self.line;
            self.pass(written);

            ensure!(
                !cells.as_slice().ends_with(END),
                "{path}, line {line}: a quote is opened and never closed. {NO_QUOTES}"
            );
            let cells =
                StringRecord::from_byte_record(cells).ok().filter(|cells| !cells.as_slice().contains('\0'));
            let cells = cells.ok_or_else(|| {
                anyhow!("{path}, line {line}: it is not UTF-8 text, or holds a NUL. {NOT_UNICODE}")
            })?;
            if (!self.keeps_empty || cells.len() == 1) && cells.iter().all(is_blank) {
                empty_above += 1;
                continue;
            }
            let lost_quotes = self.syntax.has_quotes && has_lost_quotes(&cells, written);
            let width_of_each_line = width_of_each_line(&cells, written, self.syntax.separator);
            return Ok(Some(Row { cells, line, empty_above, lost_quotes, width_of_each_line }));
        }
    }

    /// Counts the line breaks in the next bytes of the file.
    fn pass(&mut self, bytes: &[u8]) -> u64 {
        let before = self.line;
        for &byte in bytes {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_cr));
            self.after_cr = byte == b'\r';
        }
        self.line - before
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.read().transpose()
    }
}

fn has_lost_quotes(cells: &StringRecord, written: &[u8]) -> bool {
    let mut rest = written;
    for cell in cells {
        let Some(inside) = rest.strip_prefix(b"\"") else {
            rest = rest.get(cell.len() + 1..).unwrap_or_default();
            continue;
        };
        // Spaces after the closing quote change nothing that matters.
        let length = cell.len() + cell.matches('"').count() + 1;
        let spelt = inside.get(..length).unwrap_or(inside).trim_ascii_end();
        if !spelt.ends_with(b"\"") || spelt.iter().filter(|&&byte| byte == b'"').count() % 2 == 0 {
            return true;
        }
        rest = inside.get(length + 1..).unwrap_or_default();
    }
    false
}

fn width_of_each_line(cells: &StringRecord, written: &[u8], separator: u8) -> Option<usize> {
    // A doubled quote inside the cell shows that its writer knew the rules.
    let joined = cells.iter().find(|cell| cell.contains(['\r', '\n']) && !cell.contains('"'))?;
    // In prose, a comma or a semicolon has a space or the line's end after it.
    let is_separator =
        |pair: &[u8]| pair[0] == separator && (separator == b'\t' || !pair[1].is_ascii_whitespace());
    joined.as_bytes().windows(2).find(|pair| is_separator(pair))?;
    let lines = written.split(is_break).filter(|line| !line.is_empty());
    let mut widths = lines.map(|line| line.split(|&byte| byte == separator).count());
    let first = widths.next()?;
    widths.all(|width| width == first).then_some(first)
}

fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// Keeps what the csv crate has read until a row claims it.
struct Recorder {
    source: Box<dyn Read>,
    unclaimed: std::collections::VecDeque<u8>,
}

impl Recorder {
    fn claim(&mut self, length: usize) -> Vec<u8> {
        if length < self.unclaimed.len() / 2 {
            return self.unclaimed.drain(..length).collect();
        }
        // A long row takes its buffer with it.
        let rest = self.unclaimed.split_off(length);
        std::mem::replace(&mut self.unclaimed, rest).into()
    }
}

impl Read for Recorder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unclaimed.len() > MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "a row is longer than 64 MiB, or a quote is never closed. {NO_QUOTES}"
            )));
        }
        let count = self.source.read(buffer)?;
        self.unclaimed.extend(&buffer[..count]);
        Ok(count)
    }
}
