//! The columns that a job adds to its table.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use evenkeel_queue::store::Outcome;
use evenkeel_tables::{Cell, Column, Kind};

use super::{JobOptions, Stored};

const ANSWERED_BY: &str = "answered_by";

/// In order: the model and the sample if there are several, the answer, the details, and the error.
pub struct NewColumns {
    models: Vec<String>,
    samples: usize,
    answer: Vec<Column>,
    has_answered_by: bool,
    has_usage: bool,
    prefix: String,
    /// The last one's name.
    pub error: String,
}

impl NewColumns {
    pub fn new(options: &JobOptions, models: Vec<String>, answer: Vec<Column>) -> Result<Self> {
        let columns = Self {
            models,
            samples: options.samples as usize,
            answer,
            has_answered_by: options.details,
            has_usage: options.details,
            prefix: options.prefix.clone(),
            error: format!("{}{}", options.prefix, options.error_column),
        };
        ensure_different(columns.all().iter().map(|column| &*column.name))?;
        Ok(columns)
    }

    /// How many rows of the output each row of the table gives.
    pub fn repeats(&self) -> usize {
        self.models.len() * self.samples
    }

    pub fn all(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        columns.extend((self.models.len() > 1).then(|| Column::new("model", Kind::Text)));
        columns.extend((self.samples > 1).then(|| Column::new("sample", Kind::Integer)));
        columns.extend_from_slice(&self.answer);
        columns.extend(self.has_answered_by.then(|| Column::new(ANSWERED_BY, Kind::Text)));
        if self.has_usage {
            columns.extend(["input_tokens", "output_tokens"].map(|name| Column::new(name, Kind::Integer)));
            columns.push(Column::new("cost", Kind::Number));
        }
        columns.iter_mut().for_each(|column| column.name.insert_str(0, &self.prefix));
        columns.push(Column::new(&self.error, Kind::Text));
        columns
    }

    /// Gives the column's name, unless it was there already.
    pub fn add_answered_by(&mut self) -> Option<String> {
        let was_there = std::mem::replace(&mut self.has_answered_by, true);
        (!was_there).then(|| format!("{}{ANSWERED_BY}", self.prefix))
    }

    /// For a `row` of the output, counted from 0. The `answer` is empty if there is none.
    pub fn cells(
        &self,
        row: usize,
        mut answer: Vec<Cell>,
        outcome: Option<&Outcome>,
        error: Cell,
    ) -> Vec<Cell> {
        let mut cells = Vec::with_capacity(self.answer.len() + 1);
        if self.models.len() > 1 {
            cells.push(Cell::Text(self.models[row / self.samples % self.models.len()].clone()));
        }
        if self.samples > 1 {
            cells.push(Cell::Integer((row % self.samples + 1) as i64));
        }
        let answered_by = outcome.filter(|_| !answer.is_empty()).map(|outcome| &outcome.origin.answered_by);
        answer.resize(self.answer.len(), Cell::Empty);
        cells.append(&mut answer);
        if self.has_answered_by {
            cells.push(answered_by.filter(|name| !name.is_empty()).cloned().map_or(Cell::Empty, Cell::Text));
        }
        if self.has_usage {
            cells.extend(outcome.and_then(usage).unwrap_or_default());
        }
        cells.push(error);
        cells
    }
}

/// What is not known stays empty, so that nobody takes it for nothing.
fn usage(outcome: &Outcome) -> Option<[Cell; 3]> {
    let Stored { input_tokens, output_tokens, nanodollars, .. } = Stored::read(&outcome.body).ok()?;
    let cost =
        if nanodollars > 0 { Cell::Number((nanodollars as f64 / 1e9).to_string()) } else { Cell::Empty };
    (input_tokens + output_tokens > 0).then_some([
        Cell::Integer(input_tokens),
        Cell::Integer(output_tokens),
        cost,
    ])
}

pub fn ensure_different<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(
            seen.insert(name.trim().to_lowercase()),
            "two new columns would be named {name:?}. Rename one of them (--error-column renames `error`)"
        );
    }
    Ok(())
}
