//! The details of a reply that failed validation.

use std::error::Error as _;
use std::fmt;

use super::extract::Unreadable;
use crate::{Error, ErrorKind};

/// A reply that was refused, and why.
///
/// `Display` lists the problems, which may quote the reply. `Debug` only counts them.
#[derive(Clone)]
pub struct InvalidOutput {
    raw: String,
    problems: Vec<String>,
    field: Option<String>,
    /// The problems that are the caller's own fixed words, and so are safe to log.
    broken_rules: Vec<String>,
}

impl InvalidOutput {
    pub(super) fn unreadable(raw: &str, Unreadable { problem, field }: Unreadable) -> Self {
        Self { raw: raw.to_owned(), problems: vec![problem], field, broken_rules: Vec::new() }
    }

    pub(super) fn failing(raw: &str, problems: Vec<String>, broken_rules: Vec<String>) -> Self {
        Self { raw: raw.to_owned(), problems, field: None, broken_rules }
    }

    /// The refused reply behind `error`, if a [`Validator`](super::Validator) made it.
    pub fn of(error: &Error) -> Option<&Self> {
        error.source()?.downcast_ref()
    }

    /// The reply, exactly as the model wrote it.
    pub fn raw(&self) -> &str {
        &self.raw
    }

    /// Why the reply is not a `T`, or else every check that it failed, in the order they were added.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The path of the field that is missing or has the wrong type, such as `lines[2].price`, if that is why the
    /// reply is not a `T`.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// A message for the model that lists the problems and asks for the JSON again.
    pub fn feedback(&self) -> String {
        let problems = self.problems.join("\n- ");
        format!("Your reply was not accepted:\n- {problems}\nReply again with only the corrected JSON.")
    }
}

impl From<InvalidOutput> for Error {
    fn from(invalid: InvalidOutput) -> Self {
        // The message is what gets logged, so it holds no value from the reply.
        let mut message = match invalid.problems.len() {
            1 => "the reply failed validation with 1 problem".to_owned(),
            count => format!("the reply failed validation with {count} problems"),
        };
        if let Some(field) = &invalid.field {
            message += &format!(": the field `{field}` is missing or wrong");
        } else if !invalid.broken_rules.is_empty() {
            message += &format!(": {}", invalid.broken_rules.join("; "));
        }
        Self::new(ErrorKind::InvalidResponse, message).with_source(invalid)
    }
}

impl fmt::Display for InvalidOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problems.join("; "))
    }
}

impl fmt::Debug for InvalidOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvalidOutput")
            .field("bytes", &self.raw.len())
            .field("problems", &self.problems.len())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for InvalidOutput {}
