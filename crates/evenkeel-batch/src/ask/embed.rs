//! `batch embed`: many rows in each call, and a vector for each row.

use anyhow::Result;
use evenkeel::{Error, ErrorKind};
use evenkeel_providers::endpoint::Api;
use evenkeel_providers::prompt::path;
use evenkeel_queue::store::{Identity, Key, Lease, Line, Outcome, Spent};
use evenkeel_queue::worker::{Reading, Task};
use evenkeel_tables::json::{object, quoted};
use evenkeel_tables::{Cell, Column, InputCells, Inputs, Kind};
use serde::Deserialize;

use super::query::Request;
use super::stored::Answer;
use super::{Query, Stored};
use crate::recipe::Setting;

/// A row's line holds only its text, as a JSON string.
pub struct Embed {
    column: String,
    model: String,
    url: String,
    /// The request up to its list of texts.
    opening: String,
    rows_per_call: usize,
}

impl Embed {
    pub fn new(column: &str, model: &str, settings: &[Setting], rows_per_call: usize) -> Result<Self> {
        let mut members = std::collections::BTreeMap::from([("model", quoted(model))]);
        members.extend(settings.iter().map(|setting| (&*setting.key, setting.json.clone())));
        anyhow::ensure!(
            members.get("encoding_format").is_none_or(|format| format == "\"float\""),
            "`batch embed` writes lists of floats. Remove --set encoding_format"
        );
        let mut opening = object(members);
        opening.pop();
        Ok(Self {
            column: column.trim().into(),
            model: model.into(),
            url: path(Api::Embeddings, model),
            opening: opening + ",\"input\":[",
            rows_per_call,
        })
    }

    fn line(&self, body: Vec<u8>) -> Line {
        Line { url: self.url.clone(), body: body.into(), ..Line::default() }
    }

    /// `texts` are JSON strings.
    fn call(&self, texts: &[&[u8]]) -> Line {
        self.line([self.opening.as_bytes(), &texts.join(&b','), b"]}"].concat())
    }
}

impl Query for Embed {
    fn inputs(&self) -> Inputs<'_> {
        Inputs { text: vec![&self.column], ..Inputs::default() }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("embedding", Kind::Vector)]
    }

    fn identity(&self) -> Key {
        Key::of([self.opening.as_bytes(), self.column.as_bytes()])
    }

    fn models(&self) -> Vec<(String, Line)> {
        vec![(self.model.clone(), self.call(&[b"\"text\""]))]
    }

    fn requests(&self, cells: &InputCells<'_>, is_selected: bool) -> Result<Vec<Request>> {
        let text = &*cells.text[0];
        let key = Key::of([&*self.url, &self.opening, text].map(str::as_bytes));
        let line = is_selected.then(|| self.line(quoted(text).into_bytes()));
        Ok(vec![Request { identity: Identity { key, aliases: Vec::new(), variant: 0 }, line }])
    }

    fn likely_answer_tokens(&self) -> f64 {
        0.0
    }

    fn gives_vectors(&self) -> bool {
        true
    }

    fn cells(&self, stored: &Stored<'_>) -> Result<Vec<Cell>> {
        Ok(vec![Cell::Vector(stored.vector()?)])
    }
}

impl Task for Embed {
    fn rows_per_call(&self) -> usize {
        self.rows_per_call
    }

    fn request(&self, rows: &[&Line]) -> Result<Line, Box<Outcome>> {
        Ok(self.call(&Vec::from_iter(rows.iter().map(|row| &row.body[..]))))
    }

    fn read(&self, rows: &[Lease], reply: Outcome, spent: Spent) -> Result<Vec<Reading>, Error> {
        #[derive(Deserialize)]
        struct Vectors {
            data: Vec<Vector>,
        }
        #[derive(Deserialize)]
        struct Vector {
            index: Option<usize>,
            embedding: Vec<f32>,
        }

        let unsound = || {
            Error::new(
                ErrorKind::InvalidResponse,
                "the reply does not have one list of numbers for each text",
            )
        };
        let mut vectors = serde_json::from_slice::<Vectors>(&reply.body).map_err(|_| unsound())?.data;
        // Some servers leave out an index of 0, and some all of them.
        let has_indices = vectors.iter().any(|vector| vector.index.is_some());
        vectors.sort_by_key(|vector| vector.index);
        let is_sound = |(place, Vector { index, embedding }): (usize, &Vector)| {
            (!has_indices || index.unwrap_or(0) == place)
                && !embedding.is_empty()
                && embedding.iter().all(|number| number.is_finite())
        };
        if vectors.len() != rows.len() || !vectors.iter().enumerate().all(is_sound) {
            return Err(unsound());
        }
        let all_bytes: usize = rows.iter().map(|row| row.line.body.len()).sum();
        let reading = |(row, vector): (&Lease, Vector)| {
            let bytes = row.line.body.len();
            let share = |whole: i64| (whole as f64 * bytes as f64 / all_bytes as f64).round() as i64;
            let usage = Spent {
                input_tokens: share(spent.input_tokens),
                output_tokens: 0,
                nanodollars: share(spent.nanodollars),
            };
            Reading::Settled(Stored::outcome(Answer::Vector(&vector.embedding), bytes, usage, &reply))
        };
        Ok(rows.iter().zip(vectors).map(reading).collect())
    }
}
