//! `batch embed`: many rows in each call, and a vector for each row.

use std::borrow::Cow;

use anyhow::Result;
use evenkeel::{Error, ErrorKind};
use evenkeel_providers::prompt::path;
use evenkeel_queue::store::{Key, Lease, Line, Outcome, Spent};
use evenkeel_queue::worker::{Reading, Task};
use evenkeel_tables::json::{compact, object, quoted};
use evenkeel_tables::{Cell, Column, Kind};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Query, Stored};
use crate::recipe::{Api, Setting};

/// A row's line holds only its text, as a JSON string.
pub struct Embed {
    column: String,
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
        Ok(Self { column: column.trim().into(), opening: opening + ",\"input\":[", rows_per_call })
    }
}

impl Query for Embed {
    fn inputs(&self) -> Vec<&str> {
        vec![&self.column]
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column { name: "embedding".into(), kind: Kind::Number, is_list: true }]
    }

    fn identity(&self) -> Key {
        Key::of([self.opening.as_bytes(), self.column.as_bytes()])
    }

    fn line(&self, cells: &[Cow<'_, str>], is_wanted: bool) -> (Key, Option<Line>) {
        let key = Key::of([&*path(Api::Embeddings, ""), &self.opening, &cells[0]].map(str::as_bytes));
        (
            key,
            is_wanted.then(|| Line {
                url: path(Api::Embeddings, ""),
                body: quoted(&cells[0]).into(),
                ..Line::default()
            }),
        )
    }

    fn likely_answer_tokens(&self) -> f64 {
        0.0
    }

    fn has_long_answers(&self) -> bool {
        true
    }

    fn cells(&self, answer: &RawValue) -> Result<Vec<Cell>> {
        Ok(vec![Cell::Json(answer.get().to_owned())])
    }
}

impl Task for Embed {
    fn rows_per_call(&self) -> usize {
        self.rows_per_call
    }

    fn request(&self, rows: &[&Line]) -> Result<Line, Box<Outcome>> {
        let texts: Vec<_> = rows.iter().map(|row| &row.body[..]).collect();
        let body = [self.opening.as_bytes(), &texts.join(&b','), b"]}"].concat();
        Ok(Line { url: path(Api::Embeddings, ""), body: body.into(), ..Line::default() })
    }

    fn read(&self, rows: &[Lease], reply: Outcome, spent: Spent) -> Result<Vec<Reading>, Error> {
        #[derive(Deserialize)]
        struct Vectors<'a> {
            #[serde(borrow)]
            data: Vec<Vector<'a>>,
        }
        #[derive(Deserialize)]
        struct Vector<'a> {
            index: Option<usize>,
            #[serde(borrow)]
            embedding: &'a RawValue,
        }

        let unsound = || {
            Error::new(
                ErrorKind::InvalidResponse,
                "the reply does not have one list of numbers for each text",
            )
        };
        let data = serde_json::from_slice::<Vectors>(&reply.body).map_err(|_| unsound())?.data;
        // Some servers leave out an index of 0, and some all of them.
        let has_indices = data.iter().any(|vector| vector.index.is_some());
        let place = |(place, vector): (usize, Vector<'_>)| {
            (if has_indices { vector.index.unwrap_or(0) } else { place }, compact(vector.embedding.get()))
        };
        let mut vectors: Vec<_> = data.into_iter().enumerate().map(place).collect();
        vectors.sort_by_key(|(index, _)| *index);
        let is_numbers =
            |json: &str| serde_json::from_str::<Vec<f64>>(json).is_ok_and(|numbers| !numbers.is_empty());
        if !vectors.iter().map(|(index, _)| *index).eq(0..rows.len())
            || !vectors.iter().all(|(_, json)| is_numbers(json))
        {
            return Err(unsound());
        }
        let all_bytes: usize = rows.iter().map(|row| row.line.body.len()).sum();
        let reading = |(row, (_, vector)): (&Lease, (usize, String))| {
            let bytes = row.line.body.len();
            let input_tokens = (spent.input_tokens as f64 * bytes as f64 / all_bytes as f64).round() as i64;
            Reading::Settled(Stored::outcome(
                &vector,
                bytes,
                Spent { input_tokens, ..Spent::default() },
                &reply,
            ))
        };
        Ok(rows.iter().zip(vectors).map(reading).collect())
    }
}
