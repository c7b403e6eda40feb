//! Sorts failures into those that clear by themselves and those that need someone to act.

use crate::{Error, ErrorKind};

/// How soon a failure is likely to clear, which picks the regime of a [`RetryState`](crate::RetryState).
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{ErrorKind, Failure};
///
/// assert_eq!(Failure::from_status(503), Failure::Normal);
/// assert_eq!(Failure::from(ErrorKind::Auth), Failure::Unexpected);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// It should clear by itself, as an overload or a broken connection does.
    Normal,
    /// Someone probably has to act, as for a revoked key.
    Unexpected,
}

impl Failure {
    /// 400 to 499 are unexpected, except 400, 408 and 429. Every other status is normal.
    pub const fn from_status(status: u16) -> Self {
        match status {
            408 | 429 => Self::Normal,
            401..500 => Self::Unexpected,
            _ => Self::Normal,
        }
    }
}

/// `auth`, `quota_exhausted` and `model_not_found` are unexpected.
impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Auth | ErrorKind::QuotaExhausted | ErrorKind::ModelNotFound => Self::Unexpected,
            _ => Self::Normal,
        }
    }
}

/// Decides from the error's kind.
impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        error.kind().into()
    }
}
