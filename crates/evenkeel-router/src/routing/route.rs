//! A route: the ordered deployments for one model.

use std::time::Duration;

use evenkeel_core::policy::request::{Hedging, SPILL_AFTER};

/// The deployments that serve one model, in order of preference.
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(crate) model: String,
    /// A step with several members is a pool.
    pub(crate) steps: Vec<Vec<Member>>,
    pub(crate) spill_after: Duration,
    pub(crate) hedging: Hedging,
}

/// A deployment on a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The deployment's name.
    pub name: String,
    /// The model that it is asked for on this route, in place of its own.
    pub model: Option<String>,
}

/// A route of `steps`. A step with several members is a pool.
pub fn route_of(model: impl Into<String>, steps: Vec<Vec<Member>>) -> Route {
    Route { model: model.into(), steps, spill_after: SPILL_AFTER, hedging: Hedging::default() }
}

impl Route {
    /// A route for requests that name `model`, in which `*` stands for any text. An exact name wins, and then the
    /// longest pattern, so the route `"*"` takes the requests that no other does.
    pub fn new(model: impl Into<String>, deployments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        route_of(
            model,
            deployments.into_iter().map(|name| vec![Member { name: name.into(), model: None }]).collect(),
        )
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

    /// Never starts a second attempt beside a slow one.
    pub fn no_hedging(mut self) -> Self {
        self.hedging = Hedging::Off;
        self
    }
}
