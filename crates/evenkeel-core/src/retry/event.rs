//! What the `on_retry` callback is given.

use std::time::Duration;

use crate::Error;

/// A failed attempt that is about to be repeated, as [`Retry::on_retry`](crate::Retry::on_retry) sees it.
#[derive(Clone, Debug)]
pub struct RetryEvent<'a, E = Error> {
    pub(super) attempt: u32,
    pub(super) error: &'a E,
    pub(super) delay: Duration,
}

impl<'a, E> RetryEvent<'a, E> {
    /// The number of the attempt that failed. The first is 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Why it failed.
    pub fn error(&self) -> &'a E {
        self.error
    }

    /// The wait before the next attempt, jitter included.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}
