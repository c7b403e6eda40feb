//! What a route, a client or a request sets in place of its deployment's own settings.

use std::time::Duration;

use super::settings::no_longer;
use crate::ConfigError;

/// When the caller starts to receive a stream. Until then a failure is retried unseen; after it, never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Commit {
    /// At the provider's headers. Only HTTP errors are retried.
    Headers,
    /// At the first token. The preamble is held back.
    #[default]
    FirstToken,
    /// When the answer is whole, so that any cut is retried. For agents and jobs.
    End,
}

/// The timeouts that were set by hand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeouts {
    pub(crate) total: Option<Duration>,
    pub(crate) attempt: Option<Duration>,
    pub(crate) first_token: Option<Duration>,
    pub(crate) idle: Option<Duration>,
}

impl Timeouts {
    /// Each of these, or else that of `further`.
    #[inline]
    pub(crate) fn or(self, further: Self) -> Self {
        Self {
            total: self.total.or(further.total),
            attempt: self.attempt.or(further.attempt),
            first_token: self.first_token.or(further.first_token),
            idle: self.idle.or(further.idle),
        }
    }
}

/// Settings for the calls of one route or client. Each goes before the deployment's, and a client's before a route's.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Overrides {
    #[doc(hidden)]
    pub commit: Option<Commit>,
    #[doc(hidden)]
    pub keep_alive: Option<Option<Duration>>,
    #[doc(hidden)]
    pub timeouts: Timeouts,
}

impl Overrides {
    /// When the caller starts to receive a stream. A request can choose for itself with `x-evenkeel-commit`.
    pub fn commit(self, commit: Commit) -> Self {
        Self { commit: Some(commit), ..self }
    }

    /// How often a stream that is held back shows signs of life. `None` sends none.
    pub fn keep_alive(self, every: Option<Duration>) -> Self {
        Self { keep_alive: Some(every), ..self }
    }

    /// As [`PipelineBuilder::total_timeout`](crate::PipelineBuilder::total_timeout).
    pub fn total_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.total = Some(limit);
        self
    }

    /// As [`PipelineBuilder::attempt_timeout`](crate::PipelineBuilder::attempt_timeout).
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.attempt = Some(limit);
        self
    }

    /// As [`PipelineBuilder::first_token_timeout`](crate::PipelineBuilder::first_token_timeout).
    pub fn first_token_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.first_token = Some(limit);
        self
    }

    /// As [`PipelineBuilder::idle_timeout`](crate::PipelineBuilder::idle_timeout).
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.idle = Some(limit);
        self
    }

    /// Each of these, or else that of `further`.
    #[doc(hidden)]
    #[inline]
    pub fn or(self, further: &Self) -> Self {
        Self {
            commit: self.commit.or(further.commit),
            keep_alive: self.keep_alive.or(further.keep_alive),
            timeouts: self.timeouts.or(further.timeouts),
        }
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), ConfigError> {
        let Timeouts { total, attempt, first_token, idle } = self.timeouts;
        let attempts = [("attempt_timeout", attempt), ("first_token_timeout", first_token)];
        let others =
            [("total_timeout", total), ("idle_timeout", idle), ("keep_alive", self.keep_alive.flatten())];
        for (name, span) in attempts.into_iter().chain(others) {
            if span.is_some_and(|span| span < Duration::from_millis(1)) {
                return Err(ConfigError::new(name, "must be at least 1ms"));
            }
        }
        attempts.into_iter().try_for_each(|(name, span)| {
            no_longer(name, span.unwrap_or_default(), "total_timeout", total.unwrap_or(Duration::MAX))
        })
    }
}
