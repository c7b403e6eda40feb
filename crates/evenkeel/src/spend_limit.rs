//! The engine's spend limit, joined to the store that can keep it.

use std::ops::Deref;

use crate::{ConfigError, Period};

/// A hard limit on what the pipelines that share it may spend in each period.
///
/// Each attempt reserves the most that it can cost, and waits if only other reservations are in its way. Wasted
/// attempts count. Clones share one total.
///
/// ```
/// use evenkeel::{Period, Pipeline, Price, SpendLimit};
///
/// let limit = SpendLimit::new(25.0, Period::Day)?;
/// let pipeline = Pipeline::builder("gpt-4o").price(Price::new(2.50, 10.00)).spend_limit(&limit).build()?;
/// assert_eq!(limit.spent(), 0.0);
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpendLimit(evenkeel_core::SpendLimit);

impl SpendLimit {
    /// A limit of `dollars` for each period, kept in memory.
    pub fn new(dollars: f64, per: Period) -> Result<Self, ConfigError> {
        evenkeel_core::SpendLimit::new(dollars, per).map(Self)
    }

    /// Keeps the total in the SQLite file at `path`, so that it survives a restart or a kill, and goes on from what
    /// is there. The processes of one machine can share a file, and then share the limit.
    ///
    /// This waits until the file is open, and dropping the last clone waits until it is written. In between, only a
    /// thread of its own touches the disk.
    #[cfg(feature = "spend-file")]
    pub fn with_file(self, path: impl AsRef<std::path::Path>) -> Result<Self, ConfigError> {
        evenkeel_store::state_file::keep_in_file(&self, path.as_ref())?;
        Ok(self)
    }
}

/// The limit's other methods are `spent`, `limit` and `set`.
impl Deref for SpendLimit {
    type Target = evenkeel_core::SpendLimit;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
