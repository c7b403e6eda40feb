//! The body of a row's result: its checked answer, and what that took.
//!
//! It is JSON. A vector follows that, after a NUL, as 32-bit floats with their lowest byte first.

use anyhow::{Context, Result};
use evenkeel_queue::store::{Outcome, Spent};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct Stored<'a> {
    #[serde(borrow)]
    pub answer: &'a RawValue,
    pub request_bytes: u64,
    /// These three are of all the answers that the row was given, the refused ones included.
    pub input_tokens: i64,
    pub output_tokens: i64,
    /// Zero if the price is not known.
    #[serde(default)]
    pub nanodollars: i64,
    #[serde(skip)]
    vector: &'a [u8],
}

pub enum Answer<'a> {
    Json(&'a str),
    Vector(&'a [f32]),
}

impl<'a> Stored<'a> {
    pub fn outcome(answer: Answer<'_>, request_bytes: usize, usage: Spent, reply: &Outcome) -> Outcome {
        let Spent { input_tokens, output_tokens, nanodollars } = usage;
        let json = if let Answer::Json(json) = answer { json } else { "null" };
        let mut body = format!(
            r#"{{"answer":{json},"request_bytes":{request_bytes},"input_tokens":{input_tokens},"output_tokens":{output_tokens},"nanodollars":{nanodollars}}}"#
        )
        .into_bytes();
        if let Answer::Vector(numbers) = answer {
            body.reserve_exact(1 + size_of_val(numbers));
            body.push(0);
            body.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        }
        Outcome {
            status: reply.status,
            request_id: reply.request_id.clone(),
            body: body.into(),
            origin: reply.origin.clone(),
            ..Outcome::default()
        }
    }

    pub fn read(body: &'a [u8]) -> Result<Self> {
        let mut parts = body.splitn(2, |&byte| byte == 0);
        let stored: Option<Self> = parts.next().and_then(|json| serde_json::from_slice(json).ok());
        Ok(Self { vector: parts.next().unwrap_or_default(), ..stored.context(DAMAGED)? })
    }

    pub fn vector(&self) -> Result<Vec<f32>> {
        match self.vector {
            // Version 1 of the store has it as a list in the JSON.
            [] => serde_json::from_str(self.answer.get()).ok().context(DAMAGED),
            bytes => Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
        }
    }
}

const DAMAGED: &str = "an answer in the store is damaged";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_takes_four_bytes_a_number_and_one_that_a_release_stored_is_read_too() {
        let numbers = [0.1, 0.0, -6.929_283_5e-3].repeat(100);
        let body = Stored::outcome(Answer::Vector(&numbers), 5, Spent::default(), &Outcome::default()).body;
        assert!(body.len() < 4 * numbers.len() + 100);
        assert_eq!(Stored::read(&body).unwrap().vector().unwrap(), numbers);

        let released = br#"{"answer":[0.1,0,-0.006929283495992422],"request_bytes":5,"input_tokens":2,"output_tokens":0}"#;
        assert_eq!(Stored::read(released).unwrap().vector().unwrap(), numbers[..3]);
    }
}
