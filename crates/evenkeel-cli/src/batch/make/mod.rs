//! Turning a table into batch input.

mod table;
mod template;

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::input::{MAX_LINE_BYTES, check_id, fingerprint};
use super::output::{WholeFile, ensure_distinct};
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
}

pub struct Made {
    pub requests: i64,
    /// How many prompts were given an empty cell, as a row of totals does, and the id of the first.
    pub gaps: Option<(i64, String)>,
}

/// Writes one request for each row.
pub fn make(table: &Path, recipe: &Recipe, output: &Path) -> Result<Made> {
    ensure_distinct(&[("the table", Some(table)), ("--output", Some(output))])?;
    ensure!(
        recipe.api != Api::Embeddings || (recipe.system.is_none() && recipe.max_tokens.is_none()),
        "embeddings take neither --system nor --max-tokens"
    );
    let (prompt, system) = (Template::parse(recipe.prompt), recipe.system.map(Template::parse));
    let mut columns: Vec<_> = prompt.columns().chain(system.iter().flat_map(Template::columns)).collect();
    ensure!(!columns.is_empty(), "the prompt names no {{{{column}}}}, so every request would be the same");
    let placeholders = columns.len();
    columns.extend(recipe.id_column);

    let (mut file, mut ids, mut gaps) = (WholeFile::create(output)?, HashSet::new(), None);
    Table::open(table, &columns)?.for_each(|cells| {
        let has_gap = cells[..placeholders].iter().any(|cell| cell.trim().is_empty());
        let mut cells = cells.iter().copied();
        let (prompt, system) =
            (prompt.fill(&mut cells), system.as_ref().map(|system| system.fill(&mut cells)));
        let id = cells.next().map_or_else(|| format!("row-{}", ids.len() + 1), |id| id.trim().to_owned());
        check_id(&id)?;
        ensure!(ids.insert(fingerprint(&id)), "the id {id:?} is on an earlier row too");
        if has_gap {
            gaps.get_or_insert_with(|| (0, id.clone())).0 += 1;
        }
        let (url, body) = recipe.request(prompt, system);
        let line = format!(
            "{{\"custom_id\":{},\"method\":\"POST\",\"url\":\"{url}\",\"body\":{body}}}\n",
            json!(id)
        );
        ensure!(line.len() <= MAX_LINE_BYTES, "its request is longer than 64 MiB");
        Ok(file.write_all(line.as_bytes())?)
    })?;
    ensure!(!ids.is_empty(), "{} has no rows below its header", table.display());
    file.finish()?;
    Ok(Made { requests: ids.len() as i64, gaps })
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
