//! A route: the ordered deployments for one model.

use std::time::Duration;

use evenkeel_core::policy::overrides::Overrides;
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
    pub(crate) overrides: Overrides,
}

/// A deployment on a route. A name alone converts into one.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The deployment's name.
    pub name: String,
    /// The model that it is asked for on this route, in place of its own.
    pub model: Option<String>,
}

impl Member {
    /// The deployment `name`, asked for `model` on this route in place of its own.
    pub fn with_model(name: impl Into<String>, model: impl Into<String>) -> Self {
        Self { name: name.into(), model: Some(model.into()) }
    }
}

impl<T: Into<String>> From<T> for Member {
    fn from(name: T) -> Self {
        Self { name: name.into(), model: None }
    }
}

impl Route {
    /// A route for requests that name `model`, in which `*` stands for any text. An exact name wins, and then the
    /// longest pattern, so the route `"*"` takes the requests that no other does.
    pub fn new(model: impl Into<String>, deployments: impl IntoIterator<Item = impl Into<Member>>) -> Self {
        Self::of_steps(model, deployments.into_iter().map(|member| vec![member.into()]).collect())
    }

    /// A route that starts with a pool: deployments that share the calls by their
    /// [`weight`](crate::Deployment::weight), health and load.
    pub fn pool(model: impl Into<String>, members: impl IntoIterator<Item = impl Into<Member>>) -> Self {
        Self::of_steps(model, Vec::new()).then(members)
    }

    /// Adds a step to fall back to, which is a pool if it has several members.
    pub fn then(mut self, members: impl IntoIterator<Item = impl Into<Member>>) -> Self {
        self.steps.push(members.into_iter().map(Into::into).collect());
        self
    }

    #[doc(hidden)]
    pub fn of_steps(model: impl Into<String>, steps: Vec<Vec<Member>>) -> Self {
        Self {
            model: model.into(),
            steps,
            spill_after: SPILL_AFTER,
            hedging: Hedging::default(),
            overrides: Overrides::default(),
        }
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

    /// How its streams are delivered, and its timeouts.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides, ..self }
    }

    /// Never starts a second attempt beside a slow one.
    pub fn no_hedging(mut self) -> Self {
        self.hedging = Hedging::Off;
        self
    }
}
