//! Reads a table that has a JSON object on each line.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Each, frame};
use crate::json::Members;
use crate::json::describe;
use crate::text::MAX_LINE_BYTES;
use crate::text::{NOT_UNICODE, Source};
use crate::{Cell, Format, MAX_COLUMNS, Row};

pub struct Keys {
    /// The column of each key that any row has, in the order that they first appear.
    columns: HashMap<String, usize>,
    format: Format,
}

impl Keys {
    pub fn find(source: &Source, format: Format) -> Result<(Self, Vec<String>)> {
        let (mut columns, mut names) = (HashMap::new(), Vec::new());
        for_each_object(source, format, |_, members| {
            for (key, _) in members.0 {
                if !columns.contains_key(&key) {
                    columns.insert(key.clone(), names.len());
                    names.push(key);
                }
            }
            ensure!(
                names.len() <= MAX_COLUMNS,
                "{} has more than {MAX_COLUMNS} different keys",
                source.path.display()
            );
            Ok(())
        })?;
        ensure!(!names.is_empty(), "{} is empty", source.path.display());
        Ok((Self { columns, format }, names))
    }

    pub fn for_each(&self, source: &Source, each: Each<'_>) -> Result<()> {
        let is_frame = self.format == Format::Frame;
        for_each_object(source, self.format, |number, members| {
            let mut cells = vec![Cell::Absent; self.columns.len()];
            for (key, value) in members.0 {
                let Some(&column) = self.columns.get(&key) else { continue };
                ensure!(
                    cells[column] == Cell::Absent,
                    "{}, {}: it has the key {key:?} twice. Remove one",
                    source.path.display(),
                    self.format.place(number)
                );
                let cell = if is_frame { frame::cell(value) } else { Some(Cell::from_json(value)) };
                cells[column] =
                    cell.with_context(|| format!("row {number}: its {key:?} is nested too deeply to read"))?;
            }
            each(Row { number, cells, ..Row::default() })
        })
    }
}

fn for_each_object(
    source: &Source,
    format: Format,
    mut each: impl FnMut(u64, Members<'_>) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, source.text()?), Vec::new());
    let path = source.path.display();
    for number in 1.. {
        line.clear();
        let read = (&mut reader).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        if read.with_context(|| format!("cannot read {path}"))? == 0 {
            break;
        }
        let place = || format!("{path}, {}", format.place(number));
        let text = text_of(&line).with_context(place)?;
        if !text.is_empty() {
            each(number, Members::parse(&text).map_err(|error| describe(error, "row")).with_context(place)?)?;
        }
    }
    Ok(())
}

fn text_of(line: &[u8]) -> Result<Cow<'_, str>> {
    ensure!(line.len() <= MAX_LINE_BYTES, "it is longer than 64 MiB, which is the limit for one row");
    let text = str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8 text. {NOT_UNICODE}"))?;
    // Files that were joined end to end have a byte order mark at each seam.
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        text.is_empty() || (text.starts_with('{') && text != "{"),
        "it is not a whole JSON object, and each line must be one row. If the file is a list, or its objects are \
         indented, end its name in .json"
    );
    Ok(without_nan(text))
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. They become what a float of another format would.
pub fn without_nan(json: &str) -> Cow<'_, str> {
    const WORDS: [(&str, &str); 3] = [("NaN", "null"), ("Infinity", r#""inf""#), ("-Infinity", r#""-inf""#)];
    if !json.contains("NaN") && !json.contains("Infinity") {
        return json.into();
    }
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut in_string, mut is_escaped) = (false, false);
    for (at, c) in json.char_indices() {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if !in_string
            && at >= copied
            && let Some((word, replacement)) = WORDS.iter().find(|(word, _)| json[at..].starts_with(word))
        {
            mended.extend([&json[copied..at], replacement]);
            copied = at + word.len();
        }
    }
    (mended + &json[copied..]).into()
}
