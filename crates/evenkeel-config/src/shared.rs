//! State that outlives a reload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evenkeel::internal::{SpendFile, client_spend_limit, keep_in};
use evenkeel::{ConfigError, Fleet, Period, SharedQuota, SpendLimit};

/// The accounts, spend totals and fleet that a router's successor goes on with. A reload works on a clone, and keeps
/// it only if the new config is good.
#[derive(Clone, Default)]
pub struct Shared {
    quotas: BTreeMap<String, SharedQuota>,
    /// The overall total and each client's. One whose limit is removed stays, in case the limit comes back.
    totals: BTreeMap<Option<String>, SpendLimit>,
    pub(super) overall_limit: Option<SpendLimit>,
    /// It is opened when the first limit needs it.
    spend_file: Option<(PathBuf, Option<SpendFile>)>,
    pub fleet: Option<Fleet>,
}

impl Shared {
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.overall_limit.as_ref()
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

    /// Says where the totals are kept from now on.
    pub(super) fn use_spend_file(&mut self, path: Option<PathBuf>) -> Result<(), ConfigError> {
        if self.spend_file.as_ref().map(|(known, _)| known) == path.as_ref() {
            return Ok(());
        }
        self.spend_file = path.map(|path| (path, None));
        // Every total moves, so that the old file is closed.
        self.totals.clone().values().try_for_each(|limit| self.store(limit))
    }

    /// The total of a client, or else the overall one, now held to `dollars` for each period.
    pub(super) fn limit_spend(
        &mut self,
        client: Option<&str>,
        dollars: f64,
        per: Period,
    ) -> Result<SpendLimit, ConfigError> {
        let new = match client {
            Some(name) => client_spend_limit(name, dollars, per)?,
            None => SpendLimit::new(dollars, per)?,
        };
        let limit = self.totals.entry(client.map(str::to_owned)).or_insert(new).clone();
        self.store(&limit)?;
        limit.set(dollars, per).map(|()| limit)
    }

    fn store(&mut self, limit: &SpendLimit) -> Result<(), ConfigError> {
        if let Some((path, file @ None)) = &mut self.spend_file {
            *file = Some(SpendFile::open(path)?);
        }
        keep_in(limit, self.spend_file.as_ref().and_then(|(_, file)| file.as_ref()))
    }
}
