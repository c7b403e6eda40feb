//! `batch ask`: a prompt for each row, and an answer that is checked and, if need be, asked for again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use evenkeel::output::InvalidOutput;
use evenkeel::{Error, ErrorKind};
use evenkeel_display::counted;
use evenkeel_providers::ending::Ending;
use evenkeel_providers::json::edit::Object;
use evenkeel_providers::prompt::Conversation;
use evenkeel_queue::store::{Identity, Key, Lease, Line, Outcome, Spent};
use evenkeel_queue::worker::{Reading, Task};
use evenkeel_tables::json::quoted;
use evenkeel_tables::{Cell, Column, InputCells, Inputs, Kind};
use serde_json::{Value, json};

use super::asking::Asking;
use super::attachment::Folders;
use super::draft::{Draft, Notes, Problem};
use super::extras::Extras;
use super::files::Files;
use super::query::Request;
use super::stored::Answer;
use super::{JobOptions, Query, Shape, Stored};
use crate::answer;
use crate::recipe::Recipe;

/// How often a bad answer is asked for again.
const MAX_REPAIRS: i64 = 2;
/// Of a refused answer, or of its problems, in characters.
const LONGEST_QUOTE: usize = 20_000;
const LONGEST_ERROR: usize = 2000;

pub struct QuestionOptions {
    /// One for each model, and at least one. They have the same prompts.
    pub recipes: Vec<Recipe>,
    pub shape: Option<Shape>,
    /// The column that holds a conversation.
    pub messages: Option<String>,
    /// The columns that hold images or PDFs.
    pub attach: Vec<String>,
    /// Where their paths may lead, besides the table's folder.
    pub attach_root: Option<PathBuf>,
}

pub struct Question {
    askings: Vec<Asking>,
    shape: Option<Shape>,
    messages: Option<String>,
    attach: Vec<String>,
    files: Files,
}

/// All that one row sends.
struct Filled {
    prompt: String,
    system: Option<String>,
    extras: Extras,
}

impl Question {
    pub fn new(options: QuestionOptions, job: &JobOptions) -> Result<Self> {
        let QuestionOptions { recipes, shape, messages, attach, attach_root } = options;
        let mut models = BTreeSet::new();
        for Recipe { model, .. } in &recipes {
            ensure!(
                models.insert(model),
                "the model {model:?} is named twice. To ask it twice, use --samples 2"
            );
        }
        let askings =
            recipes.into_iter().map(|recipe| Asking::new(recipe, shape.as_ref())).collect::<Result<_>>()?;
        let folder_of = |file: &Path| std::path::absolute(file).map(|file| file.with_file_name(""));
        let table = &job.table.table;
        let base = match table.is_dir() {
            true => table.clone(),
            // A table that is not there is refused when it is opened.
            false if job.is_temporary || !table.exists() => PathBuf::from("."),
            false => folder_of(table)?,
        };
        let files = Files::new(Folders::new(&base, attach_root.as_deref())?, folder_of(&job.output)?);
        Ok(Self { askings, shape, messages, attach, files })
    }

    fn recipe(&self) -> &Recipe {
        &self.askings[0].recipe
    }

    fn extras(&self, cells: &InputCells<'_>) -> Result<Extras, Problem> {
        let (conversation, attachments) = cells.raw.split_at(self.messages.iter().len());
        Extras::of(conversation.first().copied(), attachments, &self.files)
    }

    fn request_to(&self, asking: &Asking, row: &Filled, is_selected: bool) -> Result<Request> {
        let (recipe, system) = (&asking.recipe, row.system.as_deref());
        let identity = asking.identity(&row.prompt, system);
        let line = |body| Line { url: recipe.url(), body, ..Line::default() };
        if row.extras.is_empty() {
            let line = is_selected.then(|| line(recipe.body(&row.prompt, system).into()));
            return Ok(Request { identity, line });
        }
        let key = row.extras.key(identity.key);
        let mark = format!("{:032x}", u128::from_be_bytes(key.bytes()));
        let (model, history, files) =
            (&recipe.model, row.extras.history.as_deref(), row.extras.marked(&mark));
        let body = match recipe.body_of(&Conversation { model, system, history, files, text: &row.prompt }) {
            Ok(body) => body,
            Err(cause) => {
                let kind = if history.is_some() { Problem::CONVERSATION } else { Problem::ATTACHMENT };
                return Ok(unsendable(recipe, Problem::new(kind, cause)));
            }
        };
        let identity = Identity { key, aliases: Vec::new(), ..identity };
        if !is_selected {
            return Ok(Request { identity, line: None });
        }
        let notes = Notes { files: row.extras.keep(&self.files)?, mark, ..Notes::default() };
        Ok(Request { identity, line: Some(line(notes.before(body))) })
    }
}

/// It goes through the queue like any other, and fails there. Once the cause is mended, the row has another key.
fn unsendable(recipe: &Recipe, problem: Problem) -> Request {
    let key = Key::of([&problem.kind, &problem.message, &recipe.model].map(|text| text.as_bytes()));
    let body = Notes { problem: Some(problem), ..Notes::default() }.before(String::new());
    Request {
        identity: Identity { key, aliases: Vec::new(), variant: 0 },
        line: Some(Line { url: recipe.url(), body, ..Line::default() }),
    }
}

impl Query for Question {
    fn inputs(&self) -> Inputs<'_> {
        let raw = self.messages.iter().chain(&self.attach).map(|name| name.trim());
        Inputs { text: self.recipe().prompts().columns().collect(), raw: raw.collect() }
    }

    fn columns(&self) -> Vec<Column> {
        self.shape
            .as_ref()
            .map_or_else(|| vec![Column::new("answer", Kind::Text)], |shape| shape.columns.clone())
    }

    fn identity(&self) -> Key {
        let Recipe { prompt, system, .. } = self.recipe();
        let keys = self.askings.iter().map(|asking| asking.identity(prompt, system.as_deref()).key);
        let of_models = keys.reduce(|a, b| Key::of([&a.bytes()[..], &b.bytes()])).unwrap_or(Key::of([]));
        self.inputs().raw.iter().fold(of_models, |key, column| Key::of([&key.bytes(), column.as_bytes()]))
    }

    fn models(&self) -> Vec<(String, Line)> {
        let example = |Asking { recipe, .. }: &Asking| {
            let body = recipe.body(&recipe.prompt, recipe.system.as_deref()).into();
            (recipe.model.clone(), Line { url: recipe.url(), body, ..Line::default() })
        };
        self.askings.iter().map(example).collect()
    }

    fn problem(&self, cells: &InputCells<'_>) -> Option<String> {
        self.extras(cells).err().map(|problem| problem.message)
    }

    fn requests(&self, cells: &InputCells<'_>, is_selected: bool) -> Result<Vec<Request>> {
        let (prompt, system) = self.recipe().prompts().fill(&mut cells.text.iter().map(|cell| &**cell));
        let row = self.extras(cells).and_then(|extras| extras.with_hashes(&self.files));
        let row = row.map(|extras| Filled { prompt, system, extras });
        let request = |asking: &Asking| match &row {
            Ok(row) => self.request_to(asking, row, is_selected),
            Err(problem) => Ok(unsendable(&asking.recipe, problem.clone())),
        };
        self.askings.iter().map(request).collect()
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

    fn cells(&self, stored: &Stored<'_>) -> Result<Vec<Cell>> {
        match &self.shape {
            Some(shape) => shape.cells(stored.answer),
            None => Ok(vec![Cell::from_json(stored.answer)]),
        }
    }
}

impl Task for Question {
    fn request(&self, rows: &[&Line]) -> Result<Line, Box<Outcome>> {
        let stored = rows[0];
        if !Notes::are_in(&stored.body) {
            return Ok(stored.clone());
        }
        let dead = |Problem { kind, message }| Box::new(Outcome { kind, message, ..Outcome::default() });
        let unreadable = |cause| dead(Problem::new(Problem::ATTACHMENT, cause));
        let draft = Draft::read(&stored.body).map_err(unreadable)?;
        match draft.notes.problem {
            Some(problem) => Err(dead(problem)),
            None => {
                Ok(Line { body: draft.complete(&self.files).map_err(unreadable)?.into(), ..stored.clone() })
            }
        }
    }

    fn read(&self, rows: &[Lease], reply: Outcome, spent: Spent) -> Result<Vec<Reading>, Error> {
        let damaged = |cause: anyhow::Error| Error::new(ErrorKind::InvalidRequest, cause.to_string());
        let row = &rows[0];
        let Draft { notes, request } = Draft::read(&row.line.body).map_err(damaged)?;
        let mut usage = notes.usage;
        usage.add(spent);
        let text = answer::text(&reply.body);
        let ending = match Ending::of(&reply.body) {
            // A cell has room only for text.
            Ending::Whole if text.trim().is_empty() => Ending::Empty,
            ending => ending,
        };
        let outcome =
            |answer: &str| Stored::outcome(Answer::Json(answer), row.line.body.len(), usage, &reply);
        let dead = |kind: &str, message: String| {
            let message = message.chars().take(LONGEST_ERROR).collect();
            Reading::Settled(Outcome { kind: kind.into(), message, ..outcome("null") })
        };
        let checked: Result<String, (String, String)> = match (ending, &self.shape) {
            (Ending::Unfinished | Ending::Botched | Ending::Broken, _) => {
                return Ok(vec![dead("cut", "the provider did not finish the answer".into())]);
            }
            (Ending::Capped, _) => {
                return Ok(vec![dead(
                    "cut",
                    format!(
                        "the answer was cut short by the token limit. Raise {}",
                        self.askings[0].limit_option
                    ),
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
        Ok(vec![match &checked {
            Ok(answer) => Reading::Settled(outcome(answer)),
            // Asking again could repeat a call's side effects.
            Err((_, feedback)) if row.repairs < MAX_REPAIRS && !row.is_started => {
                let request = continued(request, &text, feedback).context("the stored request is damaged");
                Reading::Repair(Notes { usage, ..notes }.before(request.map_err(damaged)?))
            }
            Err((problems, _)) => {
                dead("invalid_answer", format!("{problems} (asked {})", counted(row.repairs + 1, "time")))
            }
        }])
    }
}

/// The same request, with the refused answer and what was wrong with it as two more turns.
fn continued(request: &str, refused: &str, feedback: &str) -> Option<String> {
    // Anthropic refuses a turn that is empty.
    let refused = if refused.trim().is_empty() { "(no reply)".into() } else { shortened(refused.trim()) };
    let mut request = Object::read(request.as_bytes())?;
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
