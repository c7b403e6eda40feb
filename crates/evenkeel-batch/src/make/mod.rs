//! Turning a table into batch input.

mod rows;
mod table;
mod template;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::input::{MAX_LINE_BYTES, check_id, fingerprint};
use crate::output::{Format, WholeFile, ensure_distinct, ensure_replaceable};
use crate::warning::Occurrences;
use table::Table;
use template::Template;

/// Anthropic refuses a request without a cap.
const MESSAGES_MAX_TOKENS: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Embeddings,
}

/// How a row becomes a request.
pub struct Recipe<'a> {
    pub api: Api,
    pub model: &'a str,
    pub prompt: &'a str,
    pub system: Option<&'a str>,
    pub max_tokens: Option<u32>,
    pub id_column: Option<&'a str>,
    /// Whether a cell can be in quotes, as against quotes being ordinary text.
    pub has_quotes: bool,
}

pub struct Made {
    pub requests: i64,
    pub warnings: Vec<String>,
}

/// Writes one request for each row.
pub fn make(table: &Path, recipe: &Recipe, output: &Path) -> Result<Made> {
    ensure_distinct(&[("the table", Some(table)), ("--output", Some(output))])?;
    ensure!(
        Format::of(output) == Some(Format::Jsonl),
        "cannot write {}: requests are written as JSONL, so end the name in .jsonl",
        output.display()
    );
    ensure!(
        recipe.api != Api::Embeddings || (recipe.system.is_none() && recipe.max_tokens.is_none()),
        "--system and --max-tokens do not apply to --api embeddings. Remove them"
    );
    let (prompt, system) = (Template::parse(recipe.prompt), recipe.system.map(Template::parse));
    let mut columns: Vec<_> = prompt.columns().chain(system.iter().flat_map(Template::columns)).collect();
    ensure!(
        !columns.is_empty(),
        "the prompt names no {{{{column}}}}, so every request would be the same. Put a column's name in double braces where its cell should go"
    );
    let placeholders = columns.len();
    columns.extend(recipe.id_column);

    let (mut file, mut ids) = (WholeFile::create(output)?, HashSet::new());
    ensure_replaceable(output, holds_requests)?;
    let (mut gaps, mut trimmed) = (Occurrences::default(), Occurrences::default());
    let mut warnings = Table::open(table, &columns, recipe.has_quotes)?.for_each(|number, cells| {
        // As a row of totals has.
        let has_gap = cells[..placeholders].iter().any(|cell| cell.trim().is_empty());
        let mut cells = cells.iter().copied();
        let (prompt, system) =
            (prompt.fill(&mut cells), system.as_ref().map(|system| system.fill(&mut cells)));
        let cell = cells.next();
        let id = cell.map_or_else(|| format!("row-{number}"), |id| id.trim().to_owned());
        check_id(&id)?;
        ensure!(
            ids.insert(fingerprint(&id)),
            "the id {id:?} is on an earlier row too. Choose an --id-column whose values are all different"
        );
        gaps.add(has_gap.into(), || format!("{id:?}"));
        trimmed.add(cell.is_some_and(|cell| cell != id).into(), || format!("{id:?}"));
        let (url, body) = recipe.request(prompt, system);
        let line = line(&json!(id), &json!(url), &body) + "\n";
        ensure!(
            line.len() <= MAX_LINE_BYTES,
            "the request for this row is longer than 64 MiB. Shorten its cells"
        );
        Ok(file.write_all(line.as_bytes())?)
    })?;
    ensure!(!ids.is_empty(), "{} has no rows below its header", table.display());
    file.finish()?;
    warnings.extend(gaps.warning("row", |rows| format!("an empty cell went into the prompt of {rows}.")));
    warnings.extend(trimmed.warning("id", |ids| format!("spaces were dropped from around {ids}.")));
    Ok(Made { requests: ids.len() as i64, warnings })
}

fn line(id: &Value, url: &Value, body: &Value) -> String {
    format!(r#"{{"custom_id":{id},"method":"POST","url":{url},"body":{body}}}"#)
}

/// Whether every line is spelt exactly as [`make`] would spell it.
fn holds_requests(file: File) -> io::Result<bool> {
    for written in BufReader::new(file).split(b'\n') {
        let written = written?;
        let request: Value = serde_json::from_slice(&written).unwrap_or_default();
        if line(&request["custom_id"], &request["url"], &request["body"]).as_bytes() != written {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Recipe<'_> {
    fn request(&self, prompt: String, system: Option<String>) -> (&'static str, Value) {
        let (model, cap) = (self.model, self.max_tokens);
        let user = json!({"role": "user", "content": prompt});
        let (url, mut body) = match self.api {
            Api::Chat => {
                let system = system.map(|text| json!({"role": "system", "content": text}));
                let messages: Vec<_> = system.into_iter().chain([user]).collect();
                (
                    "/v1/chat/completions",
                    json!({"model": model, "messages": messages, "max_completion_tokens": cap}),
                )
            }
            Api::Responses => (
                "/v1/responses",
                json!({"model": model, "input": prompt, "instructions": system, "max_output_tokens": cap}),
            ),
            Api::Messages => {
                let cap = cap.unwrap_or(MESSAGES_MAX_TOKENS);
                (
                    "/v1/messages",
                    json!({"model": model, "messages": [user], "system": system, "max_tokens": cap}),
                )
            }
            Api::Embeddings => ("/v1/embeddings", json!({"model": model, "input": prompt})),
        };
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        (url, body)
    }
}
