//! Turning a table into batch input.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use evenkeel_tables::json::{Members, quoted};
use evenkeel_tables::text::MAX_LINE_BYTES;
use evenkeel_tables::warning::Occurrences;
use evenkeel_tables::{Cell, Inputs, Row, Table, TableOptions, WholeFile, ensure_distinct};
use serde_json::Value;

use crate::jsonl::Format;
use crate::jsonl::input::{check_id, fingerprint};
use crate::pipeline::overwrite;
use crate::recipe::Recipe;

pub struct Made {
    pub requests: i64,
    pub warnings: Vec<String>,
}

/// Writes one request for each row.
pub fn make(options: &TableOptions, recipe: &Recipe, id_column: Option<&str>, output: &Path) -> Result<Made> {
    let path = &options.table;
    ensure_distinct(&[("the table", Some(path)), ("--output", Some(output))])?;
    ensure!(
        Format::of(output) == Some(Format::Jsonl),
        "cannot write {}: requests are written as JSONL, so end the name in .jsonl",
        output.display()
    );
    let prompts = recipe.prompts();
    let mut columns: Vec<_> = prompts.columns().collect();
    let placeholders = columns.len();
    ensure!(placeholders > 0, evenkeel_tables::NO_INPUTS);
    columns.extend(id_column);

    let (mut file, mut ids) = (WholeFile::create(output)?, HashSet::new());
    overwrite::refuse_unless(output, holds_requests)?;
    let (mut gaps, mut trimmed) = (Occurrences::default(), Occurrences::default());
    let table = Table::open(options, &Inputs { text: columns.clone(), ..Inputs::default() }, file.folder())?;
    ensure!(
        table.input_names().count() == columns.len(),
        "{} is a folder of images or PDFs, which only `evenkeel batch ask` sends",
        path.display()
    );
    let (mut empty, mut number, mut last) = (Occurrences::default(), 0, 0);
    let mut write = |row: &Row| {
        number += row.blank_lines_above + 1;
        let cells = table.input_cells(row)?.map(|cells| cells.text).unwrap_or_default();
        // As in a row of totals or of units.
        if cells.iter().take(placeholders).all(|cell| cell.trim().is_empty()) {
            if !row.cells.iter().all(Cell::is_blank) {
                empty.add(number - last, || table.place(row.number));
                last = number;
            }
            return Ok(());
        }
        empty.add(number - last - 1, || format!("above {}", table.place(row.number)));
        last = number;
        let has_gap = cells[..placeholders].iter().any(|cell| cell.trim().is_empty());
        let mut cells = cells.iter().map(|cell| &**cell);
        let (prompt, system) = prompts.fill(&mut cells);
        let cell = cells.next();
        let id = cell.map_or_else(|| format!("row-{number}"), |id| id.trim().to_owned());
        check_id(&id)?;
        ensure!(
            ids.insert(fingerprint(&id)),
            "the id {id:?} is on an earlier row too. Choose an --id-column whose values are all different"
        );
        gaps.add(has_gap.into(), || format!("{id:?}"));
        trimmed.add(cell.is_some_and(|cell| cell != id).into(), || format!("{id:?}"));
        let body = recipe.body(&prompt, system.as_deref());
        let line = line(&quoted(&id), &quoted(&recipe.url()), &body) + "\n";
        ensure!(
            line.len() <= MAX_LINE_BYTES,
            "the request for this row is longer than 64 MiB. Shorten its cells"
        );
        Ok(file.write_all(line.as_bytes())?)
    };
    let mut warnings = table.for_each(|row| {
        write(&row).with_context(|| format!("{}, {}", path.display(), table.place(row.number)))
    })?;
    ensure!(!ids.is_empty(), "{} has no row with anything for the prompt", path.display());
    file.finish()?;
    warnings.extend(empty.warning("row", |rows| {
        format!("left out {rows} with nothing for the prompt, so match the answers to the table by id, not by position.")
    }));
    warnings.extend(gaps.warning("row", |rows| format!("an empty cell went into the prompt of {rows}.")));
    warnings.extend(trimmed.warning("id", |ids| format!("spaces were dropped from around {ids}.")));
    Ok(Made { requests: ids.len() as i64, warnings })
}

fn line(id: &str, url: &str, body: &str) -> String {
    format!(r#"{{"custom_id":{id},"method":"POST","url":{url},"body":{body}}}"#)
}

/// Whether every line is spelt exactly as [`make`] would spell it.
fn holds_requests(file: File) -> io::Result<bool> {
    let respell = |written: &str| {
        let request = Members::parse(written).ok()?;
        let plain = |json: &str| Some(serde_json::from_str::<Value>(json).ok()?.to_string());
        let mut body = Vec::new();
        // A value from `--set` is written as it was typed.
        for (key, value) in Members::parse(request.get("body")?.get()).ok()?.0 {
            let json = if key == "messages" {
                plain(value.get())?
            } else {
                evenkeel_tables::json::compact(value.get())
            };
            body.push((key, json));
        }
        body.sort();
        let body = evenkeel_tables::json::object(body.iter().map(|(key, json)| (&**key, json)));
        Some(line(&plain(request.get("custom_id")?.get())?, &plain(request.get("url")?.get())?, &body))
    };
    for written in BufReader::new(file).split(b'\n') {
        if !str::from_utf8(&written?).is_ok_and(|written| respell(written).as_deref() == Some(written)) {
            return Ok(false);
        }
    }
    Ok(true)
}
