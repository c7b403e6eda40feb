//! What is asked of each row of a table, and how its answer is stored.

use std::borrow::Cow;

use anyhow::{Context, Result};
use evenkeel_queue::store::{Key, Line, Outcome, Spent};
use evenkeel_queue::worker::Task;
use evenkeel_tables::{Cell, Column};
use serde::Deserialize;
use serde_json::value::RawValue;

pub trait Query: Task + 'static {
    /// The columns that go into a request.
    fn inputs(&self) -> Vec<&str>;

    /// The columns that an answer fills.
    fn columns(&self) -> Vec<Column>;

    /// Changes when the prompt or a setting does.
    fn identity(&self) -> Key;

    /// The token limit, or 0.
    fn token_limit(&self) -> i64 {
        0
    }

    /// The hash of a row's request, and the request if it `is_wanted`. There is a cell for each of the inputs.
    ///
    /// Stored answers are found by this hash, so a change to it would make users pay for them again.
    fn line(&self, cells: &[Cow<'_, str>], is_wanted: bool) -> (Key, Option<Line>);

    /// A guess, for a job that has no answer yet.
    fn likely_answer_tokens(&self) -> f64;

    /// Whether an answer is tens of kilobytes as a rule.
    fn has_long_answers(&self) -> bool {
        false
    }

    /// One cell for each of the columns.
    fn cells(&self, answer: &RawValue) -> Result<Vec<Cell>>;
}

/// The body of a row's result: its checked answer, and what a dry run needs to know of its size.
#[derive(Deserialize)]
pub struct Stored<'a> {
    #[serde(borrow)]
    pub answer: &'a RawValue,
    pub request_bytes: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl<'a> Stored<'a> {
    pub fn outcome(answer: &str, request_bytes: usize, spent: Spent, reply: &Outcome) -> Outcome {
        let Spent { input_tokens, output_tokens, .. } = spent;
        let body = format!(
            r#"{{"answer":{answer},"request_bytes":{request_bytes},"input_tokens":{input_tokens},"output_tokens":{output_tokens}}}"#
        );
        Outcome {
            status: reply.status,
            request_id: reply.request_id.clone(),
            body: body.into(),
            origin: reply.origin.clone(),
            ..Outcome::default()
        }
    }

    pub fn read(body: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(body).ok().context("an answer in the store is damaged")
    }
}
