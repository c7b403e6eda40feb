//! What a job's rows are sent as, and what is made of the replies.

use bytes::Bytes;
use evenkeel::Error;
use evenkeel_providers::ending::Ending;

use crate::store::{Lease, Line, Outcome, Spent};

pub trait Task: Send + Sync {
    /// The most rows in one call.
    fn rows_per_call(&self) -> usize {
        1
    }

    /// The request for these rows, of which there is at least one. An error is their dead letter.
    fn request(&self, rows: &[&Line]) -> Result<Line, Box<Outcome>> {
        Ok(rows[0].clone())
    }

    /// One reading for each row. An error counts as a failed call.
    fn read(&self, rows: &[Lease], reply: Outcome, spent: Spent) -> Result<Vec<Reading>, Error>;
}

pub enum Reading {
    /// An answer, or a dead letter if its `kind` is set.
    Settled(Outcome),
    /// The answer was refused, and this body is to be sent next.
    Repair(Bytes),
}

/// Sends each row as it is, and keeps the whole reply.
pub struct Verbatim;

impl Task for Verbatim {
    fn read(&self, _: &[Lease], reply: Outcome, _: Spent) -> Result<Vec<Reading>, Error> {
        Ok(vec![Reading::Settled(Outcome { flaw: flaw(Ending::of(&reply.body)).into(), ..reply })])
    }
}

/// As outputs name it: `cut`, `refused`, `empty`, or "" for a whole answer.
fn flaw(ending: Ending) -> &'static str {
    match ending {
        Ending::Whole => "",
        Ending::Empty => "empty",
        Ending::Refused => "refused",
        Ending::Capped | Ending::Unfinished | Ending::Botched | Ending::Broken => "cut",
    }
}
