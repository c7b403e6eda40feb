//! Turns a `.json` table into JSONL. It may be a list of rows, rows one after another, or an object of columns.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;

use super::jsonl::without_nan;
use crate::header;
use crate::json::{Members, object, quoted};
use crate::text::{MAX_LINE_BYTES, Source};

const AS_RECORDS: &str =
    "Save it as a list with an object for each row, as pandas does with orient=\"records\"";

pub fn to_lines(source: &Source, scratch: &Path) -> Result<Source> {
    let mut is_one_object = false;
    let lines = Source::assemble(&source.path, scratch, |output| {
        is_one_object = split(source, &mut BufWriter::new(output))?;
        Ok(())
    })?;
    if !is_one_object {
        return Ok(lines);
    }
    let mut text = Vec::new();
    lines.bytes()?.take(MAX_LINE_BYTES as u64 + 1).read_to_end(&mut text)?;
    ensure!(
        text.len() <= MAX_LINE_BYTES,
        "{} is one object of more than 64 MiB. {AS_RECORDS}",
        source.path.display()
    );
    let text = without_nan(str::from_utf8(&text).unwrap_or_default());
    match columns(&text) {
        Some(columns) => {
            Source::assemble(&source.path, scratch, |output| transpose(&columns, &mut BufWriter::new(output)))
        }
        None => Ok(lines),
    }
}

/// Puts each row on a line of its own, and leaves the check of its JSON to the reader of those lines. Says whether the
/// file is just one object.
fn split(source: &Source, output: &mut impl Write) -> Result<bool> {
    let (mut input, path) = (BufReader::with_capacity(1 << 16, source.text()?), source.path.display());
    let (mut rows, mut depth) = (0_u64, 0_u64);
    let (mut has_list, mut in_list, mut in_string, mut is_escaped) = (false, false, false, false);
    loop {
        let bytes = input.fill_buf().with_context(|| format!("cannot read {path}"))?;
        let length = bytes.len();
        if length == 0 {
            break;
        }
        for &byte in bytes {
            match byte {
                _ if in_string => {
                    in_string = byte != b'"' || is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                }
                b'{' => depth += 1,
                b' ' | b'\t' | b'\r' | b'\n' | b',' if depth == 0 => continue,
                b'[' | b']' if depth == 0 && in_list == (byte == b']') => {
                    has_list = true;
                    in_list = !in_list;
                    continue;
                }
                _ if depth == 0 => bail!("{path}, row {}: it is not a JSON object. {AS_RECORDS}", rows + 1),
                b'}' => depth -= 1,
                b'"' => in_string = true,
                b'\r' | b'\n' => {
                    output.write_all(b" ")?;
                    continue;
                }
                _ => {}
            }
            output.write_all(&[byte])?;
            if depth == 0 {
                output.write_all(b"\n")?;
                rows += 1;
            }
        }
        input.consume(length);
    }
    ensure!(
        depth == 0 && !in_list,
        "{path} is cut short, or lacks a closing quote or bracket, after row {rows}"
    );
    output.flush()?;
    Ok(rows == 1 && !has_list)
}

/// For each column, an object from the index to the cell, as pandas writes by default, or a list of cells.
fn columns(text: &str) -> Option<Vec<(String, Members<'_>)>> {
    let columns = Members::parse(text).ok()?.0;
    let indexed = columns.iter().map(|(name, cells)| Some((name.clone(), Members::parse(cells.get()).ok()?)));
    indexed.collect::<Option<_>>().or_else(|| listed(&columns))
}

/// `None` for what is more likely one row: lists of different lengths, or only lists of objects, such as a conversation.
fn listed<'a>(columns: &[(String, &'a RawValue)]) -> Option<Vec<(String, Members<'a>)>> {
    let lists = columns.iter().map(|(_, cells)| serde_json::from_str::<Vec<&RawValue>>(cells.get()).ok());
    let lists: Vec<_> = lists.collect::<Option<_>>()?;
    let is_table = lists.iter().all(|cells| cells.len() == lists[0].len())
        && lists.iter().flatten().any(|cell| !cell.get().starts_with('{'));
    let numbered = |cells: Vec<_>| Members((0_u64..).map(|row| row.to_string()).zip(cells).collect());
    is_table
        .then(|| columns.iter().map(|(name, _)| name.clone()).zip(lists.into_iter().map(numbered)).collect())
}

fn transpose(columns: &[(String, Members<'_>)], output: &mut impl Write) -> Result<()> {
    let (mut rows, mut places) = (Vec::new(), HashMap::new());
    for (name, cells) in columns {
        for (label, cell) in &cells.0 {
            let place = *places.entry(label).or_insert_with(|| {
                rows.push((label, Vec::new()));
                rows.len() - 1
            });
            rows[place].1.push((&**name, cell.get()));
        }
    }
    let only_counts = rows.iter().enumerate().all(|(place, (label, _))| **label == place.to_string());
    let index = header::free_name("index", &Vec::from_iter(columns.iter().map(|(name, _)| name.clone())));
    for (label, cells) in rows {
        let label = quoted(label);
        let label = (!only_counts).then_some((&*index, &*label));
        writeln!(output, "{}", object(cells.iter().copied().chain(label)))?;
    }
    Ok(output.flush()?)
}
