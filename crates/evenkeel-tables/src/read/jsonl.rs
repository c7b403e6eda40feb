//! Reads a table that has a JSON object on each line.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Each, frame};
use crate::json::Members;
use crate::json::describe;
use crate::text::MAX_LINE_BYTES;
use crate::text::{NOT_UNICODE, Source};
use crate::{Cell, MAX_COLUMNS, Row};

/// The column of each key that any row has, in the order that they first appear.
pub struct Keys(HashMap<String, usize>);

impl Keys {
    pub fn find(source: &Source) -> Result<(Self, Vec<String>)> {
        let (mut columns, mut names) = (HashMap::new(), Vec::new());
        for_each_object(source, |_, members| {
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
        Ok((Self(columns), names))
    }

    pub fn for_each(&self, source: &Source, each: Each<'_>) -> Result<()> {
        let is_frame = source.path.extension().is_some_and(|ending| ending == frame::ENDING);
        for_each_object(source, |number, members| {
            let mut cells = vec![Cell::Absent; self.0.len()];
            for (key, value) in members.0 {
                let Some(&column) = self.0.get(&key) else { continue };
                ensure!(
                    cells[column] == Cell::Absent,
                    "{}, line {number}: it has the key {key:?} twice. Remove one",
                    source.path.display()
                );
                let cell = if is_frame { frame::cell(value) } else { Some(Cell::from_json(value)) };
                cells[column] =
                    cell.with_context(|| format!("row {number}: its {key:?} is nested too deeply to read"))?;
            }
            each(Row { number, cells, ..Row::default() })
        })
    }
}

fn for_each_object(source: &Source, mut each: impl FnMut(u64, Members<'_>) -> Result<()>) -> Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, source.text()?), Vec::new());
    let path = source.path.display();
    for number in 1.. {
        line.clear();
        let read = (&mut reader).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line);
        if read.with_context(|| format!("cannot read {path}"))? == 0 {
            break;
        }
        if let Some(members) = parse(&line).with_context(|| format!("{path}, line {number}"))? {
            each(number, members)?;
        }
    }
    Ok(())
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<Members<'_>>> {
    ensure!(line.len() <= MAX_LINE_BYTES, "it is longer than 64 MiB, which is the limit for one row");
    let text = str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8 text. {NOT_UNICODE}"))?;
    // Files that were joined end to end have a byte order mark at each seam.
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    ensure!(
        text.starts_with('{') && text != "{",
        "it is not a whole JSON object, and each line must be one row. `jq -c '.[]'` makes that of an array, and \
         `jq -c .` of indented objects"
    );
    Members::parse(text).map(Some).map_err(|error| match text.get(error.column().saturating_sub(1)..) {
        Some(rest) if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
            anyhow!(
                "it has NaN or Infinity at character {}, which JSON does not allow. Write null in its place",
                error.column()
            )
        }
        _ => describe(error, "row"),
    })
}
