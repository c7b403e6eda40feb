//! What billing needs for rows that go to a provider in a batch, and so have no attempt.

use super::bounds::Bounds;
use super::{Terms, sums};
use crate::pipeline::{Scope, Size};
use crate::spend::store::UsageKey;
use crate::spend::{DAY, Ledger, Nanos, unix_seconds};
use crate::{SpendLimit, Usage};

impl Scope {
    /// The most that a call can cost here, if the price is known.
    pub fn most_cost(&self, size: Size, terms: &Terms) -> Option<Nanos> {
        Some(Bounds::of(self, size, terms, true).quote(self)?.most)
    }

    /// The limit on everyone's spend.
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.target.spend.as_ref()
    }

    /// Adds a batch's answers to the day's usage.
    pub fn record_batch(&self, ledger: &Ledger, calls: u64, usage: Usage, cost: Option<Nanos>) {
        let key = UsageKey {
            day: unix_seconds(self.target.env.date()) / DAY,
            client: None,
            deployment: self.target.name.clone(),
            model: (*self.model).into(),
        };
        ledger.record_usage(key, sums(calls, usage, cost, true));
    }
}
