//! Reads a CSV or TSV file as spreadsheets save it.

use std::cmp::Reverse;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;

use super::Each;
use super::rows::{NO_QUOTES, Row, Rows, Syntax, is_blank};
use crate::text::Source;
use crate::warning::Occurrences;
use crate::{Cell, MAX_COLUMNS, TextOptions, header};

const MAX_BYTES: u64 = 4 << 30;
/// A longer row is data, so the search for the header ends there.
const LONGEST_HEADER: usize = 1 << 20;
const SEPARATORS: [u8; 4] = *b",;\t|";

pub struct Delimited {
    source: Source,
    syntax: Syntax,
    /// What is left out above the header, such as a title.
    above: Vec<Row>,
    header: StringRecord,
    header_line: u64,
    /// Whether quotes may join lines that each look like a row.
    trusts_quotes: bool,
}

impl Delimited {
    /// Finds the header: the first row that has all the `columns`, by the separator that splits it best.
    pub fn open(source: &Source, columns: &[&str], options: &TextOptions) -> Result<Self> {
        let (has_quotes, trusts_quotes) = (!options.no_quotes, options.quotes);
        let (path, is_small) = (&source.path, source.bytes()?.metadata()?.len() <= MAX_BYTES);
        ensure!(is_small, "{} is larger than 4 GiB. Split it into smaller tables", path.display());
        ensure!(
            !is_json(source)?,
            "{} is JSON or JSONL, not a CSV or TSV table. To have it read as a table, end its name in .json. \
             If its lines are requests already, give it to `evenkeel batch run`",
            path.display()
        );
        let (mut tables, mut tops) = (Vec::new(), Vec::new());
        for separator in SEPARATORS {
            let (syntax, mut top) = (Syntax { separator, has_quotes }, Vec::new());
            for row in Rows::open(source, syntax)?.take(header::SEARCH_ROWS) {
                match row {
                    Ok(row) => {
                        top.push(Row { cells: abridged(&row.cells, columns), ..row });
                        if row.cells.as_slice().len() > LONGEST_HEADER {
                            break;
                        }
                    }
                    Err(error) if top.is_empty() && separator == b',' => return Err(error),
                    Err(_) => break,
                }
            }
            let rows: Vec<_> = top.iter().map(|row| names(&row.cells)).collect();
            let found = header::find(&rows, columns).map(|index| {
                let (source, above, Row { cells, line, .. }) =
                    (source.clone(), top[..index].to_vec(), &top[index]);
                let is_wide = (index..index + 2)
                    .all(|index| rows.get(index).is_some_and(|row| header::filled(row) > 1));
                (
                    is_wide,
                    Self { source, syntax, above, header: cells.clone(), header_line: *line, trusts_quotes },
                )
            });
            tables.extend(found);
            tops.extend(top);
        }
        let rank =
            |(is_wide, table): &(bool, Self)| (!is_wide, table.above.len(), Reverse(table.header.len()));
        let best = tables.iter().map(rank).min();
        tables.retain(|table| Some(rank(table)) == best);
        // One column has no separator to see. Semicolon locales then leave commas unquoted, and the reverse.
        let fits =
            |(_, table): &(bool, Self)| table.header.len() > 1 || table.for_each(&mut |_| Ok(())).is_ok();
        let chosen = tables.iter().position(fits).unwrap_or(0);
        let best = tables.into_iter().nth(chosen);
        let (_, mut table) = best.ok_or_else(|| missing_column(path, columns, &tops))?;
        if let Some(whole) = Rows::open(source, table.syntax)?.nth(table.above.len()) {
            table.header = whole?.cells;
        }
        header::locate(path, &table.names(), columns)?;
        Ok(table)
    }

    pub(super) fn check_header(&self, columns: &[&str]) -> Result<()> {
        let above: Vec<_> = self.above.iter().map(|row| names(&row.cells)).collect();
        header::check_is_not_data(&self.source.path, &above, &names(&self.header), columns)
    }

    pub fn names(&self) -> Vec<String> {
        self.header.iter().map(str::to_owned).collect()
    }

    /// Hands over every row below the header, whole. A blank line is a row only if there is just one column.
    pub(super) fn for_each(&self, each: Each<'_>) -> Result<Vec<String>> {
        let mut doubts = Doubts::of(&self.above);
        for row in Rows::open(&self.source, self.syntax)?.keeping_empty() {
            let row = row?;
            if row.line <= self.header_line {
                continue;
            }
            for above in (1..=row.empty_above as u64).rev().filter(|_| self.header.len() == 1) {
                each(crate::Row { number: row.line - above, ..Default::default() })?;
            }
            self.check(&row).with_context(|| self.place(&row))?;
            doubts.note(&row, &self.header);
            let is_short = row.cells.len() < self.header.len() && !row.cells.iter().all(is_blank);
            doubts.short.add(is_short.into(), || format!("line {}", row.line));
            let cell = |text: &str| if text.is_empty() { Cell::Empty } else { Cell::Text(text.to_owned()) };
            let cells = row.cells.iter().take(self.header.len()).map(cell).collect();
            let blank_lines_above = if self.header.len() == 1 { 0 } else { row.empty_above };
            let number = row.line;
            drop(row);
            each(crate::Row { number, cells, blank_lines_above, ..Default::default() })?;
        }
        Ok(doubts.warnings())
    }

    fn place(&self, row: &Row) -> String {
        format!("{}, line {}", self.source.path.display(), row.line)
    }

    fn check(&self, row: &Row) -> Result<()> {
        ensure!(!row.lost_quotes, "a cell goes on after its closing quote. {NO_QUOTES}");
        ensure!(
            self.trusts_quotes || row.width_of_each_line != Some(self.header.len()),
            "quotes join several lines that each look like a row. {NO_QUOTES}. If those lines are one row, add --quotes"
        );
        let row = &row.cells;
        ensure!(
            row.iter().skip(self.header.len()).all(is_blank),
            "it has {} cells and the header has {}: put quotes around a cell that holds {:?}, with no space \
             before the first quote",
            row.len(),
            self.header.len(),
            char::from(self.syntax.separator)
        );
        Ok(())
    }
}

/// The rows that were left out, or may have been misread.
#[derive(Default)]
struct Doubts {
    above: Occurrences,
    short: Occurrences,
    headers: Occurrences,
}

impl Doubts {
    fn of(above: &[Row]) -> Self {
        let mut doubts = Self::default();
        for title in above.iter().filter(|row| !row.cells.as_slice().starts_with("sep=")) {
            doubts.above.add(1, || format!("line {}", title.line));
        }
        doubts
    }

    fn note(&mut self, row: &Row, header: &StringRecord) {
        let line = || format!("line {}", row.line);
        // Files that were joined end to end have a byte order mark at each seam.
        let cells = row.cells.iter().map(|cell| cell.trim_matches(['\u{feff}', '"']));
        self.headers.add(cells.eq(header).into(), line);
    }

    fn warnings(&self) -> Vec<String> {
        let warnings = [
            self.above.warning("row", |rows| format!("left out {rows} above the header.")),
            self.short.warning("row", |rows| {
                format!("the header has more cells than {rows}. The missing ones count as empty.")
            }),
            self.headers
                .warning("row", |rows| format!("the header comes again in {rows}, and was treated as data.")),
        ];
        warnings.into_iter().flatten().collect()
    }
}

/// As much of a row as the search for the header needs, since a cell can be a whole document.
fn abridged(row: &StringRecord, columns: &[&str]) -> StringRecord {
    let longest = columns.iter().map(|name| name.chars().count() + 1).fold(60, usize::max);
    let cells = row.iter().take(MAX_COLUMNS + 1);
    cells.map(|cell| cell.trim().chars().take(longest).collect::<String>()).collect()
}

fn is_json(source: &Source) -> Result<bool> {
    let mut opening = Vec::new();
    source.text()?.take(256).read_to_end(&mut opening)?;
    opening.retain(|byte| !byte.is_ascii_whitespace());
    Ok(opening.starts_with(b"{\"") || opening.starts_with(b"[{"))
}

fn names(header: &StringRecord) -> Vec<&str> {
    header.iter().collect()
}

fn missing_column(path: &Path, columns: &[&str], rows: &[Row]) -> anyhow::Error {
    let known = |row: &StringRecord| header::known(&names(row), columns);
    let is_split = |row: &StringRecord| header::filled(&names(row)) > 1;
    let likeliest = rows.iter().min_by_key(|Row { cells, line, .. }| {
        (Reverse(known(cells)), !is_split(cells), *line, Reverse(cells.len()))
    });
    likeliest.map_or_else(
        || anyhow!("{} is empty", path.display()),
        |row| header::missing(path, &names(&row.cells), columns),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wanted cells of each row that has any, as `cell/cell`, and the warnings.
    fn read_all(bytes: &[u8], columns: &[&str], options: &TextOptions) -> Result<(Vec<String>, Vec<String>)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let table = Delimited::open(&Source::open(file.path(), None)?, columns, options)?;
        let (wanted, mut rows) = (header::locate(file.path(), &table.names(), columns)?, Vec::new());
        let warnings = table.for_each(&mut |row| {
            let cells =
                wanted.iter().filter_map(|&index| row.cells.get(index)).filter(|cell| !cell.is_blank());
            rows.push(cells.map(Cell::text).collect::<Vec<_>>().join("/"));
            Ok(())
        })?;
        rows.retain(|row| !row.is_empty());
        Ok((rows, warnings))
    }

    fn read(bytes: impl AsRef<[u8]>, columns: &[&str]) -> Result<Vec<String>, String> {
        let read = read_all(bytes.as_ref(), columns, &TextOptions::default());
        read.map(|(rows, _)| rows).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn what_may_have_been_misread_draws_a_warning_and_nothing_else_does() {
        for (saved, words) in [
            ("n,text\n1,a\n\u{feff}n,text\n2,b\n", Some("the header comes again in 1 row (first: line 3)")),
            ("Reviews\nn,text\n1,a\n", Some("1 row (first: line 1) above the header")),
            ("sep=,\r\nn,text\r\n\"1\",\"One.\r\nTwo, \"\"three\"\".\"\r\n2,the 55\"\r\n,\r\n", None),
            ("n\ttext\n1\t\"One.\nTwo.\"\n", None),
            ("n,text\n\"1\" ,\"Hello\nagain, world\"\n\"\",\"\"\"\"\n", None),
            ("text\n\"One.\nTwo.\"\n", None),
        ] {
            let (_, warnings) = read_all(saved.as_bytes(), &["text"], &TextOptions::default()).unwrap();
            assert_eq!(warnings.len(), usize::from(words.is_some()), "{saved:?}: {warnings:?}");
            assert!(words.is_none_or(|words| warnings[0].contains(words)), "{warnings:?}");
        }
    }

    #[test]
    fn quotes_that_may_be_stray_are_read_only_as_the_user_says() {
        let stray = b"n,text\n1,\"Best ever\n2,fine\n3,the 55\"\n";
        assert!(read(stray, &["text"]).unwrap_err().contains("line 2: quotes join several lines"));
        let rows = |options| read_all(stray, &["text"], &options).unwrap().0;
        assert_eq!(
            rows(TextOptions { no_quotes: true, ..Default::default() }),
            ["\"Best ever", "fine", "the 55\""]
        );
        assert_eq!(rows(TextOptions { quotes: true, ..Default::default() }), ["Best ever\n2,fine\n3,the 55"]);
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
            (b"id,text\n1,\"Best\" ever\n", "line 2: a cell goes on after"),
            (b"id,text\n1,\"Best\" at 55\"\n", "line 2: a cell goes on after"),
            (b"id,text\n1,\"a\n2,b\n", "line 2: a quote is opened"),
            (b"id,text\n1,caf\xe9\n", "line 2: it is not UTF-8"),
            (b"PK\x03\x04\0\0", "is a workbook (.xlsx"),
            (b"{\"id\":1,\"text\":\"a\"}\n", "is JSON or JSONL"),
            (b"[\n  {\"text\": \"a\"}\n]", "is JSON or JSONL"),
            (b"```csv\ntext\na\n```\n", "Markdown code fence"),
            (b"text,text\na,b\n", "2 columns named \"text\""),
            (b"\n", "is empty"),
        ] {
            let message = read(saved, &["text"]).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
