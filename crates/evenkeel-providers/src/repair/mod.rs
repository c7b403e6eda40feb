//! Mends a request that we wrote and a provider has refused. Tables of models always lag, but a refusal is up to date.
//!
//! | Step | File |
//! |---|---|
//! | What a model is known to refuse is changed before it is sent | `guess` |
//! | An error is read for the fields of our request that it is about | `subject`, with the words in `phrases` |
//! | Each of those gives a [`Repair`], or none | `diagnose` |
//! | A repair that led to an answer is kept for the requests that it holds for | [`Lesson`] |
//!
//! An error is untrusted text. It can only choose among the rows of `hints`, so it can never remove anything else.

mod diagnose;
mod draft;
mod guess;
mod hints;
mod lesson;
mod phrases;
mod subject;
#[cfg(test)]
mod tests;

pub use diagnose::{diagnose, refuses_reasoning};
pub use draft::{Draft, Repair};
pub use guess::first_guess;
pub use lesson::Lesson;
