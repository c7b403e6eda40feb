use std::time::Duration;

use crate::pipeline::SPILL_AFTER;

/// The deployments that serve one model, in order of preference.
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(super) model: String,
    pub(super) deployments: Vec<String>,
    pub(super) spill_after: Duration,
    pub(super) hedge_after: Option<Duration>,
}

impl Route {
    /// A route for requests that name `model`. The route `"*"` takes those that no other does.
    pub fn new(model: impl Into<String>, deployments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let deployments = deployments.into_iter().map(Into::into).collect();
        Self { model: model.into(), deployments, spill_after: SPILL_AFTER, hedge_after: None }
    }

    /// The longest wait to take while another deployment could have the call (3 s).
    pub fn spill_after(mut self, wait: Duration) -> Self {
        self.spill_after = wait;
        self
    }

    /// Starts the next deployment (or the same one, if alone) beside a call that is this slow. Hedges draw on
    /// the retry budget, and the loser is cancelled.
    pub fn hedge_after(mut self, wait: Duration) -> Self {
        self.hedge_after = Some(wait);
        self
    }
}
