//! Reading chosen columns from a CSV file as spreadsheets save it.

use std::cmp::Reverse;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;

use crate::batch::text;

const MAX_BYTES: u64 = 4 << 30;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be, below a title or Excel's `sep=` line.
const HEADER_SEARCH_ROWS: usize = 20;
/// Read after the file's end. It arrives as a row of its own unless a quote was left open.
const END: &str = "\u{0}end";

pub struct Table<'a> {
    path: &'a Path,
    separator: u8,
    /// How many rows come before the data, the header included.
    skip: usize,
    header: StringRecord,
    wanted: Vec<usize>,
}

impl<'a> Table<'a> {
    /// Finds the header: the first row that has all the `columns`, by the separator that splits it best.
    pub fn open(path: &'a Path, columns: &[&str]) -> Result<Self> {
        let is_small = path.metadata().map_or(true, |file| file.len() <= MAX_BYTES);
        ensure!(is_small, "{} is larger than 4 GiB: split it", path.display());
        let (mut tables, mut tops) = (Vec::new(), Vec::new());
        for separator in SEPARATORS {
            let mut top = Vec::new();
            for row in rows(path, separator)?.take(HEADER_SEARCH_ROWS) {
                match row {
                    Ok(row) => top.push(row),
                    Err(error) if top.is_empty() && separator == b',' => return Err(error),
                    Err(_) => break,
                }
            }
            let found = top.iter().enumerate().find_map(|(index, header)| {
                let wanted = columns.iter().map(|name| position(header, name)).collect::<Option<_>>()?;
                Some(Self { path, separator, skip: index + 1, header: header.clone(), wanted })
            });
            tables.extend(found);
            tops.extend(top);
        }
        // One column has no separator to see. Semicolon locales then leave commas unquoted, and the reverse.
        let is_ragged = |table: &Self| table.header.len() == 1 && table.for_each(|_| Ok(())).is_err();
        let best = tables
            .into_iter()
            .min_by_key(|table| (table.skip, Reverse(table.header.len()), is_ragged(table)));
        let table = best.ok_or_else(|| missing_column(path, columns, &tops))?;
        for &index in &table.wanted {
            let name = table.header[index].trim();
            let count = table.header.iter().filter(|other| other.trim() == name).count();
            ensure!(count == 1, "{} has {count} columns named {name:?}: rename all but one", path.display());
        }
        Ok(table)
    }

    /// Hands over the wanted cells of each row that is not empty.
    pub fn for_each(&self, mut each: impl FnMut(&[&str]) -> Result<()>) -> Result<()> {
        for row in rows(self.path, self.separator)?.skip(self.skip) {
            let row = row?;
            let mut take = || {
                ensure!(
                    row.iter().skip(self.header.len()).all(is_blank),
                    "it has {} cells and the header has {}: put quotes around a cell that holds {:?}",
                    row.len(),
                    self.header.len(),
                    char::from(self.separator)
                );
                let cell = |&index: &usize| {
                    row.get(index)
                        .with_context(|| format!("it ends before the column {:?}", &self.header[index]))
                };
                each(&self.wanted.iter().map(cell).collect::<Result<Vec<_>>>()?)
            };
            take().with_context(|| place(self.path, row.position()))?;
        }
        Ok(())
    }
}

/// The rows that have something in them.
fn rows(path: &Path, separator: u8) -> Result<impl Iterator<Item = Result<StringRecord>>> {
    let source = text::open(path)?.chain(&b"\n"[..]).chain(END.as_bytes());
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source);
    Ok(reader.into_records().filter_map(move |row| match row {
        Ok(row) if row.as_slice() == END || row.iter().all(is_blank) => None,
        Ok(row) if row.as_slice().ends_with(END) => {
            Some(Err(anyhow!("{}: a quote is opened and never closed", place(path, row.position()))))
        }
        Ok(row) if !row.as_slice().contains('\0') => Some(Ok(row)),
        Err(error) if error.is_io_error() => Some(Err(anyhow!("cannot read {}: {error}", path.display()))),
        row => {
            let position = row.as_ref().map_or_else(csv::Error::position, StringRecord::position);
            Some(Err(anyhow!(
                "{}: it is not UTF-8 text, or holds a NUL: save the sheet as \"CSV UTF-8\"",
                place(path, position)
            )))
        }
    }))
}

fn position(header: &StringRecord, name: &str) -> Option<usize> {
    let find = |same: &dyn Fn(&str) -> bool| header.iter().position(|cell| same(cell.trim()));
    find(&|cell| cell == name).or_else(|| find(&|cell| cell.to_lowercase() == name.to_lowercase()))
}

fn missing_column(path: &Path, columns: &[&str], rows: &[StringRecord]) -> anyhow::Error {
    let known = |row: &StringRecord| columns.iter().filter(|name| position(row, name).is_some()).count();
    let is_split = |row: &StringRecord| row.iter().filter(|cell| !is_blank(cell)).count() > 1;
    let line = |row: &StringRecord| row.position().map(csv::Position::line);
    let likeliest =
        rows.iter().min_by_key(|row| (Reverse(known(row)), !is_split(row), line(row), Reverse(row.len())));
    let Some(header) = likeliest else { return anyhow!("{} is empty", path.display()) };
    let missing = columns.iter().find(|name| position(header, name).is_none()).unwrap_or(&"");
    let names: Vec<_> =
        header.iter().take(50).map(|name| format!("{:?}", format!("{:.60}", name.trim()))).collect();
    anyhow!("{} has no column {missing:?}; its columns are {}", path.display(), names.join(", "))
}

fn place(path: &Path, position: Option<&csv::Position>) -> String {
    let line = line_at(path, position.map_or(0, csv::Position::byte));
    line.map_or_else(|_| path.display().to_string(), |line| format!("{}, line {line}", path.display()))
}

/// The line that an editor shows for the row read from `start` on. The csv crate's own count stops short of empty
/// lines, and of the second half of a CRLF.
fn line_at(path: &Path, start: u64) -> Result<u64> {
    let (mut line, mut previous) = (1, 0);
    for (offset, byte) in (0..).zip(BufReader::new(text::open(path)?).bytes()) {
        match (previous, byte?) {
            (b'\r', b'\n') => previous = b'\n',
            (_, byte @ (b'\r' | b'\n')) => (line, previous) = (line + 1, byte),
            _ if offset >= start => break,
            (_, byte) => previous = byte,
        }
    }
    Ok(line)
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>, columns: &[&str]) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut rows = Vec::new();
        let keep = |cells: &[&str]| {
            rows.push(cells.join("/"));
            Ok(())
        };
        let read = Table::open(file.path(), columns).and_then(|table| table.for_each(keep));
        read.map(|()| rows).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_sheet_as_people_save_it_reads_like_a_clean_one() {
        for saved in [
            "id,text\n007,\"é, b; c\"\n",
            "\u{feff}id;text\r\n;\r\n007;\"é, b; c\"\r\n;\r\n",
            "sep=;\nid;text;;\n007;\"é, b; c\";;",
            "Reviews, May\n\n ID \tText\n007\té, b; c\n",
            "id,text\r007,\"é, b; c\",\r",
        ] {
            assert_eq!(read(saved, &["text", "id"]).unwrap(), ["é, b; c/007"], "{saved:?}");
        }
        assert_eq!(read("text\na, b\n\"c; d\"\n", &["text"]).unwrap(), ["a, b", "c; d"]);
    }

    #[test]
    fn a_sheet_that_cannot_be_trusted_is_refused_with_the_cause() {
        for (saved, cause) in [
            (&b"id;body\n1;a, b, c\n"[..], "no column \"text\"; its columns are \"id\", \"body\""),
            (b"id,text\n1,a, b\n", "line 2: it has 3 cells"),
            (b"\xef\xbb\xbfid,text\r\n1,\"a\r\nb\"\r\n\r\n2,a, b\r\n", "line 5: it has 3 cells"),
            (b"id,text\r\r1,a, b\r", "line 3: it has 3 cells"),
            (b"id,text\n1\n", "line 2: it ends before the column \"text\""),
            (b"id,text\n1,\"a\n2,b\n", "line 2: a quote is opened"),
            (b"id,text\n1,caf\xe9\n", "line 2: it is not UTF-8"),
            (b"PK\x03\x04\0\0", "line 1: it is not UTF-8"),
            (b"text,text\na,b\n", "2 columns named \"text\""),
            (b"\n", "is empty"),
        ] {
            let message = read(saved, &["text"]).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
