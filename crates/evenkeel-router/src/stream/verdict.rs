//! Carries the judgement of an answer, from the attempt that read it to the cache and the request's record.

use std::sync::{Arc, OnceLock};

use evenkeel_providers::ending::Ending;

/// How an answer ends, once that is known.
#[derive(Clone, Debug, Default)]
pub(crate) enum AnswerEnding {
    #[default]
    Unchecked,
    Known(Ending),
    /// A stream's, which is set at its last event and so never for one that is cut.
    Due(Arc<OnceLock<Ending>>),
}

impl AnswerEnding {
    pub(crate) fn get(&self) -> Option<Ending> {
        match self {
            Self::Unchecked => None,
            Self::Known(ending) => Some(*ending),
            Self::Due(ending) => ending.get().copied(),
        }
    }

    pub(crate) fn set(&self, ending: Ending) {
        if let Self::Due(due) = self {
            due.get_or_init(|| ending);
        }
    }
}
