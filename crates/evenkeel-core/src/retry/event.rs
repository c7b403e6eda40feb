//! What the `on_retry` callback is given.

use std::time::Duration;

use crate::Error;

/// A failed attempt that is about to be repeated, as [`Retry::on_retry`](crate::Retry::on_retry) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RetryEvent<'a> {
    pub(super) attempt: u32,
    pub(super) error: &'a Error,
    pub(super) delay: Duration,
}

impl<'a> RetryEvent<'a> {
    /// The number of the attempt that failed. The first is 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Why it failed.
    pub fn error(&self) -> &'a Error {
        self.error
    }

    /// The wait before the next attempt, jitter included.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}
