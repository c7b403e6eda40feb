//! State that outlives a reload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evenkeel::{ConfigError, Fleet, Period, SharedQuota, SpendLimit};

/// The accounts, spend total and fleet that a router's successor goes on with. A reload works on a clone, and keeps
/// it only if the new config is good.
#[derive(Clone, Default)]
pub struct Shared {
    quotas: BTreeMap<String, SharedQuota>,
    spend: Option<(Option<PathBuf>, SpendLimit)>,
    pub fleet: Option<Fleet>,
}

impl Shared {
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.spend.as_ref().map(|(_, limit)| limit)
    }

    /// Gives the fleet the last of the spend, and this process's place. Call it before exiting.
    pub async fn leave_fleet(self) {
        if let Some(fleet) = self.fleet {
            fleet.leave().await;
        }
    }

    pub(super) fn quota(&mut self, name: &str) -> &SharedQuota {
        self.quotas.entry(name.to_owned()).or_insert_with(|| SharedQuota::new(name))
    }

    /// The total that is kept in `file`, or in memory, now held to `dollars` for each period.
    pub(super) fn limit_spend(
        &mut self,
        dollars: f64,
        per: Period,
        file: Option<PathBuf>,
    ) -> Result<(), ConfigError> {
        if let Some((_, limit)) = self.spend.as_ref().filter(|(kept_in, _)| *kept_in == file) {
            return limit.set(dollars, per);
        }
        let limit = SpendLimit::new(dollars, per)?;
        let limit = match &file {
            Some(path) => limit.with_file(path)?,
            None => limit,
        };
        self.spend = Some((file, limit));
        Ok(())
    }

    pub(super) fn lift_spend_limit(&mut self) {
        self.spend = None;
    }
}
