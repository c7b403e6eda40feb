//! What is asked of each row of a table.

use anyhow::Result;
use evenkeel_queue::store::{Identity, Key, Line};
use evenkeel_queue::worker::Task;
use evenkeel_tables::{Cell, Column, InputCells, Inputs};

use super::Stored;

pub trait Query: Task + 'static {
    /// The columns that go into a request.
    fn inputs(&self) -> Inputs<'_>;

    /// The columns that an answer fills.
    fn columns(&self) -> Vec<Column>;

    /// Changes when the prompt or a setting does.
    fn identity(&self) -> Key;

    /// Each model's name, and a request that is routed as all those to that model are.
    fn models(&self) -> Vec<(String, Line)>;

    /// Why the row will fail with no call, as far as a quick look shows.
    fn problem(&self, _: &InputCells<'_>) -> Option<String> {
        None
    }

    /// The row's request to each model.
    ///
    /// Stored answers are found by its key, so a change to that would make users pay for them again.
    fn requests(&self, cells: &InputCells<'_>, is_selected: bool) -> Result<Vec<Request>>;

    /// A guess, for a job that has no answer yet.
    fn likely_answer_tokens(&self) -> f64;

    /// Whether an answer is a vector, which takes kilobytes.
    fn gives_vectors(&self) -> bool {
        false
    }

    /// One cell for each of the columns.
    fn cells(&self, stored: &Stored<'_>) -> Result<Vec<Cell>>;
}

pub struct Request {
    pub identity: Identity,
    /// It is made only for a row that is selected.
    pub line: Option<Line>,
}
