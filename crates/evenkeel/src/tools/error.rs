//! The ledger's errors.

use std::fmt;

use super::ToolKey;
use crate::Error;

/// Why a [`Ledger`](super::Ledger) has no result to give.
#[derive(Debug)]
#[non_exhaustive]
pub enum LedgerError {
    /// An earlier run started and left no result, so it may or may not have had its effect. The tool was not
    /// run again. See [`Ledger::unknown_outcomes`](super::Ledger::unknown_outcomes).
    OutcomeUnknown(ToolKey),
    /// The tool ran now, and returned this error.
    Tool(Error),
    /// An argument is not valid, or does not match what is recorded. The tool was not run.
    Invalid(String),
    /// The store could not be opened, read or written. The tool was not run.
    Store(Box<dyn std::error::Error + Send + Sync>),
}

impl LedgerError {
    /// The ledger's error behind `error`, if `?` made it from one. A tool's own error is passed on as it was, so
    /// it gives `None`.
    pub fn of(error: &Error) -> Option<&Self> {
        std::error::Error::source(error)?.downcast_ref()
    }
}

impl fmt::Display for LedgerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutcomeUnknown(key) => {
                write!(
                    f,
                    "outcome unknown: {} started and left no result, so it was not run again. Find out \
                     whether it had its effect, and then call `settle_as_done` or `settle_as_not_run`",
                    key.describe()
                )
            }
            Self::Tool(error) => error.fmt(f),
            Self::Invalid(problem) => f.write_str(problem),
            Self::Store(error) => write!(f, "the tool ledger failed: {error}"),
        }
    }
}

impl std::error::Error for LedgerError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Tool(error) => error.source(),
            Self::Store(error) => error.source(),
            Self::OutcomeUnknown(_) | Self::Invalid(_) => None,
        }
    }
}

/// The tool's own error as it was, and any other as one that is never retried.
impl From<LedgerError> for Error {
    fn from(error: LedgerError) -> Self {
        match error {
            LedgerError::Tool(error) => error,
            error => Self::other(error),
        }
    }
}
