//! Stops a job early if its first rows all fail in the same way.
//!
//! Until something shows that the job can work, failed rows are held back, still leased, and not marked as dead.

use crate::store::{DeliveryCounts, Outcome};

pub const TRIAL_ROWS: usize = 20;

pub struct Trial {
    /// The job has worked before, so only a refusal of its model or its settings counts.
    has_worked: bool,
    pub(super) failed: Vec<(i64, DeliveryCounts, Outcome)>,
}

/// What the first rows all failed with.
pub struct CommonFailure {
    pub rows: usize,
    pub kind: String,
    pub message: String,
}

impl CommonFailure {
    /// A provider's message can quote a row, and the part that all of them share cannot.
    pub(crate) fn shared_start(first: &str, others: impl Iterator<Item = String>) -> String {
        let mut message = first.to_owned();
        for other in others {
            message =
                message.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c).collect();
        }
        if message.len() < first.len() { message + "..." } else { message }
    }
}

impl Trial {
    pub fn new(has_worked: bool) -> Self {
        Self { has_worked, failed: Vec::new() }
    }

    /// Whether this result is more of the same. Any other ends the trial.
    pub(super) fn continues_with(&self, outcome: &Outcome) -> bool {
        let counts = !self.has_worked || ["model_not_found", "invalid_request"].contains(&&*outcome.kind);
        let is_alike = self.failed.first().is_none_or(|(.., first)| first.kind == outcome.kind);
        !outcome.is_answer() && counts && is_alike
    }

    pub(super) fn common_failure(&self) -> Option<CommonFailure> {
        let (.., first) = self.failed.first()?;
        let others =
            self.failed.iter().filter(|_| first.status != 200).map(|(.., other)| other.message.clone());
        let message = CommonFailure::shared_start(&first.message, others);
        Some(CommonFailure { rows: self.failed.len(), kind: first.kind.clone(), message })
    }
}
