//! A route: the ordered deployments for one model.

use std::time::Duration;

use crate::pipeline::{Hedging, SPILL_AFTER};

/// The deployments that serve one model, in order of preference.
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(crate) model: String,
    pub(crate) deployments: Vec<String>,
    pub(crate) spill_after: Duration,
    pub(crate) hedging: Hedging,
}

impl Route {
    /// A route for requests that name `model`. The route `"*"` takes those that no other does.
    pub fn new(model: impl Into<String>, deployments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let deployments = deployments.into_iter().map(Into::into).collect();
        Self { model: model.into(), deployments, spill_after: SPILL_AFTER, hedging: Hedging::default() }
    }

    /// If a call would wait longer than this (for a retry, a rate limit or a free slot), it goes to the next
    /// deployment instead. The default is 3 s.
    pub fn spill_after(mut self, wait: Duration) -> Self {
        self.spill_after = wait;
        self
    }

    /// Starts the next deployment (or the same one, if alone) beside a call that is this slow. Hedges draw on
    /// the retry budget, and the loser is cancelled.
    pub fn hedge_after(mut self, wait: Duration) -> Self {
        self.hedging = Hedging::After(wait);
        self
    }

    /// Never starts a second attempt beside a slow one, even in an [adaptive](crate::router::RouterBuilder::adaptive) router.
    pub fn no_hedging(mut self) -> Self {
        self.hedging = Hedging::Off;
        self
    }
}
