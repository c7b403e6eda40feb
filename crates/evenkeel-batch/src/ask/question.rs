//! `batch ask`: a prompt for each row, and an answer that is checked and, if need be, asked for again.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use evenkeel::output::InvalidOutput;
use evenkeel::{Error, ErrorKind};
use evenkeel_display::counted;
use evenkeel_providers::ending::Ending;
use evenkeel_providers::json::edit::Object;
use evenkeel_providers::prompt;
use evenkeel_queue::store::{Key, Lease, Line, Outcome, Spent};
use evenkeel_queue::worker::{Reading, Task};
use evenkeel_tables::json::{object, quoted};
use evenkeel_tables::{Cell, Column, Kind};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::fields::Shape;
use super::{Query, Stored};
use crate::answer;
use crate::recipe::{Api, Recipe, Setting};

/// How often a bad answer is asked for again.
const MAX_REPAIRS: i64 = 2;
/// Of a refused answer, or of its problems, in characters.
const LONGEST_QUOTE: usize = 20_000;
const LONGEST_ERROR: usize = 2000;
/// Stands for any token limit in the hash of a Messages request, which must have one.
const HASHED_LIMIT: u32 = 1024;
const TOKEN_LIMITS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

pub struct Question {
    recipe: Recipe,
    shape: Option<Shape>,
    /// Of everything in a request but its prompts and its token limit.
    settings: Key,
    /// Zero if there is none.
    token_limit: i64,
    /// The option that raises it.
    limit_option: String,
}

impl Question {
    pub fn new(mut recipe: Recipe, shape: Option<Shape>) -> Result<Self> {
        recipe.settings.iter().try_for_each(ensure_answer_is_kept)?;
        // A whole answer does not depend on the limit, so raising that asks only the rows that it cut short.
        let max_tokens =
            std::mem::replace(&mut recipe.max_tokens, (recipe.api == Api::Messages).then_some(HASHED_LIMIT));
        let limits: Vec<_> =
            recipe.settings.extract_if(.., |setting| TOKEN_LIMITS.contains(&&*setting.key)).collect();
        let schema = shape.as_ref().map_or("", |shape| &shape.schema);
        let settings = Key::of([&*recipe.url(), &recipe.body("", None), schema].map(str::as_bytes));
        let set_limit =
            limits.iter().rev().find_map(|setting| Some((setting.json.parse().ok()?, &setting.key)));
        let (token_limit, limit_option) = match set_limit {
            Some((tokens, key)) => (tokens, format!("--set {key}")),
            None => (max_tokens.map_or(0, i64::from), "--max-tokens".into()),
        };
        recipe.max_tokens = max_tokens;
        recipe.settings.extend(limits);
        if let Some(shape) = &shape {
            ask_for_structure(&mut recipe, &shape.schema);
        }
        Ok(Self { recipe, shape, settings, token_limit, limit_option })
    }

    fn key(&self, prompt: &str, system: Option<&str>) -> Key {
        Key::of([&self.settings.bytes(), prompt.as_bytes()].into_iter().chain(system.map(str::as_bytes)))
    }
}

/// Refuses a setting that has the provider bill for something that a cell would not keep.
fn ensure_answer_is_kept(Setting { key, json }: &Setting) -> Result<()> {
    let is_lost = match &**key {
        "n" => !["1", "null"].contains(&&**json),
        "background" => json == "true",
        "modalities" => json.contains("audio") || json.contains("image"),
        "tools" => json.contains(r#""type":"image_generation""#),
        _ => false,
    };
    ensure!(
        !is_lost,
        "a row has room for one answer in text, so `{key}` would pay for more than is kept. Remove it from --set, or \
         use `evenkeel batch run`, which keeps each whole reply"
    );
    Ok(())
}

/// Adds the API's structured-output setting, unless `--set` has one.
fn ask_for_structure(recipe: &mut Recipe, schema: &str) {
    let Some((path, format)) = prompt::schema_field(recipe.api, schema) else { return };
    let key = path.split('.').next().unwrap_or(path);
    // The field may be in an object that holds other settings too.
    let given = recipe.settings.iter().rfind(|setting| setting.key == key);
    let given = object(given.map(|setting| (key, &setting.json)));
    if let Some(mut fields) = Object::read(given.as_bytes())
        && fields.get(path).is_none()
        && !given.ends_with(":null}")
    {
        fields.set_json(path, format);
        recipe.settings.extend(fields.get(key).map(|json| Setting { key: key.into(), json: json.into() }));
    }
}

impl Query for Question {
    fn inputs(&self) -> Vec<&str> {
        self.recipe.prompts().columns().collect()
    }

    fn columns(&self) -> Vec<Column> {
        self.shape
            .as_ref()
            .map_or_else(|| vec![Column::new("answer", Kind::Text)], |shape| shape.columns.clone())
    }

    fn identity(&self) -> Key {
        self.key(&self.recipe.prompt, self.recipe.system.as_deref())
    }

    fn token_limit(&self) -> i64 {
        self.token_limit
    }

    fn line(&self, cells: &[Cow<'_, str>], is_wanted: bool) -> (Key, Option<Line>) {
        let (prompt, system) = self.recipe.prompts().fill(&mut cells.iter().map(|cell| &**cell));
        let key = self.key(&prompt, system.as_deref());
        let line = || Line {
            url: self.recipe.url(),
            body: self.recipe.body(&prompt, system.as_deref()).into(),
            ..Line::default()
        };
        (key, is_wanted.then(line))
    }

    fn likely_answer_tokens(&self) -> f64 {
        let Some(shape) = &self.shape else { return 256.0 };
        let schema: Value = serde_json::from_str(&shape.schema).unwrap_or_default();
        let tokens = |column: &Column| {
            let is_choice = schema["properties"][&column.name].get("enum").is_some();
            let is_long = column.is_list || (matches!(column.kind, Kind::Text | Kind::Mixed) && !is_choice);
            if is_long { 40.0 } else { 6.0 }
        };
        shape.columns.iter().map(tokens).sum::<f64>() + 2.0
    }

    fn cells(&self, answer: &RawValue) -> Result<Vec<Cell>> {
        self.shape.as_ref().map_or_else(|| Ok(vec![Cell::from_json(answer)]), |shape| shape.cells(answer))
    }
}

impl Task for Question {
    fn read(&self, rows: &[Lease], reply: Outcome, spent: Spent) -> Result<Vec<Reading>, Error> {
        let (row, body) = (&rows[0], reply.body.clone());
        let text = answer::text(&body);
        let ending = match Ending::of(&body) {
            // A cell has room only for text.
            Ending::Whole if text.trim().is_empty() => Ending::Empty,
            ending => ending,
        };
        let dead = |kind: &str, message: String| {
            let message = message.chars().take(LONGEST_ERROR).collect();
            Reading::Settled(Outcome { kind: kind.into(), message, ..reply.clone() })
        };
        let checked = match (ending, &self.shape) {
            (Ending::Unfinished | Ending::Botched | Ending::Broken, _) => {
                return Ok(vec![dead("cut", "the provider did not finish the answer".into())]);
            }
            (Ending::Capped, _) => {
                return Ok(vec![dead(
                    "cut",
                    format!("the answer was cut short by the token limit. Raise {}", self.limit_option),
                )]);
            }
            (Ending::Refused, _) => {
                return Ok(vec![dead(
                    "refused",
                    format!("the model would not answer. {text}").trim_end().into(),
                )]);
            }
            (Ending::Empty, None) => {
                Err(("the reply is empty".into(), "Your reply was empty. Give the answer now.".into()))
            }
            (_, None) => Ok(quoted(text.trim())),
            (_, Some(shape)) => shape.validator.parse(&text).map(|answer| answer.0).map_err(|error| {
                let (problems, feedback) = InvalidOutput::of(&error)
                    .map(|bad| (bad.to_string(), bad.feedback()))
                    .unwrap_or_default();
                // Not every server shows the model its schema.
                (
                    problems,
                    format!("{} It must match this JSON Schema: {}", shortened(&feedback), shape.schema),
                )
            }),
        };
        Ok(vec![match checked {
            Ok(answer) => Reading::Settled(Stored::outcome(&answer, row.line.body.len(), spent, &reply)),
            // Asking again could repeat a call's side effects.
            Err((_, feedback)) if row.repairs < MAX_REPAIRS && !row.is_started => {
                let body = continued(&row.line.body, &text, &feedback);
                Reading::Repair(
                    body.ok_or_else(|| {
                        Error::new(ErrorKind::InvalidRequest, "the stored request is damaged")
                    })?
                    .into(),
                )
            }
            Err((problems, _)) => {
                dead("invalid_answer", format!("{problems} (asked {})", counted(row.repairs + 1, "time")))
            }
        }])
    }
}

/// The same request, with the refused answer and what was wrong with it as two more turns.
fn continued(request: &[u8], refused: &str, feedback: &str) -> Option<String> {
    // Anthropic refuses a turn that is empty.
    let refused = if refused.trim().is_empty() { "(no reply)".into() } else { shortened(refused.trim()) };
    let mut request = Object::read(request)?;
    let history = ["messages", "input"].into_iter().find(|name| request.has(name))?;
    let mut turns = match serde_json::from_str(request.get(history)?).ok()? {
        Value::Array(turns) => turns,
        prompt => vec![json!({"role": "user", "content": prompt})],
    };
    turns.push(json!({"role": "assistant", "content": refused}));
    turns.push(json!({"role": "user", "content": feedback}));
    request.set(history, turns);
    Some(request.finish())
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_QUOTE).collect()
}
