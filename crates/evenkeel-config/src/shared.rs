//! State that outlives a reload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use evenkeel::{ConfigError, Fleet, Period, SharedQuota};
use evenkeel_core::SpendLimit;
use evenkeel_core::fleet::Membership;
use evenkeel_core::spend::Ledger;
use evenkeel_store::state_file::StateFile;

/// The accounts, ledger and fleet that a router's successor goes on with. A reload works on a clone, and keeps it only
/// if the new config is good.
#[derive(Clone, Default)]
pub struct Shared {
    quotas: BTreeMap<String, SharedQuota>,
    /// The overall total and each client's. One whose limit is removed stays, in case the limit comes back.
    totals: BTreeMap<Option<String>, SpendLimit>,
    pub(super) overall_limit: Option<SpendLimit>,
    state_path: Option<StatePath>,
    /// In a fleet it only holds a copy of the totals.
    state_file: Ledger,
    /// A limit has been put in the state file, and its total may not have been read.
    has_new_totals: bool,
    pub fleet: Option<Fleet>,
}

/// Where the state file is.
#[derive(Clone, PartialEq)]
pub(super) enum StatePath {
    Named(PathBuf),
    /// In the user's state folder, which may have to be made.
    Default(PathBuf),
    /// There is no such folder.
    Nowhere,
}

/// What is wrong with a setting of `[spend]`.
pub(super) struct LimitError {
    pub(super) setting: &'static str,
    pub(super) problem: String,
}

impl From<ConfigError> for LimitError {
    fn from(error: ConfigError) -> Self {
        Self { setting: "limit", problem: error.problem().into() }
    }
}

impl Shared {
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.overall_limit.as_ref()
    }

    /// Whether any call is waiting for money that running calls have reserved.
    pub fn lacks_money(&self) -> bool {
        self.totals.values().any(SpendLimit::is_awaited)
    }

    /// Writes the last of the spend, and gives up this process's place in any fleet. Call it before exiting.
    pub async fn leave_fleet(self) {
        if let Some(fleet) = &self.fleet {
            fleet.leave().await;
        }
        self.state_file.flush().await;
    }

    pub(super) fn quota(&mut self, name: &str) -> &SharedQuota {
        self.quotas.entry(name.to_owned()).or_insert_with(|| SharedQuota::new(name))
    }

    pub(super) fn ledger(&self) -> Ledger {
        self.fleet.as_ref().map_or_else(|| self.state_file.clone(), |fleet| fleet.ledger().clone())
    }

    /// Says where the state is kept from now on. Nothing is opened until it is needed.
    pub(super) fn use_state_file(&mut self, path: StatePath) {
        if self.state_path.as_ref() != Some(&path) {
            self.state_file = match &path {
                StatePath::Named(path) => Ledger::new(StateFile::new(path)),
                StatePath::Default(path) => Ledger::new(StateFile::new(path).making_folder()),
                StatePath::Nowhere => Ledger::default(),
            };
            self.state_path = Some(path);
        }
    }

    /// The total of a client, or else the overall one, now held to `dollars` for each period.
    pub(super) fn limit_spend(
        &mut self,
        client: Option<&str>,
        dollars: f64,
        per: Period,
    ) -> Result<SpendLimit, LimitError> {
        let new = match client {
            Some(name) => SpendLimit::for_client(name, dollars, per)?,
            None => SpendLimit::new(dollars, per)?,
        };
        let limit = self.totals.entry(client.map(str::to_owned)).or_insert(new).clone();
        self.keep(&limit)?;
        limit.set(dollars, per)?;
        Ok(limit)
    }

    /// Blocks until the limits have their totals from the state file, which any fleet then starts from.
    pub(super) fn read_totals(&mut self) {
        if std::mem::take(&mut self.has_new_totals) {
            // The file has just been opened. If it fails now, paid calls are refused with the cause.
            let _ = self.state_file.write_now();
        }
    }

    fn keep(&mut self, limit: &SpendLimit) -> Result<(), LimitError> {
        let kept = match &self.state_path {
            // The router only pretends.
            None => return Ok(()),
            Some(StatePath::Nowhere) => Err("neither XDG_STATE_HOME nor HOME is set".into()),
            Some(_) => limit.open_in(&self.state_file).map(|is_new| self.has_new_totals |= is_new),
        };
        match (kept, &self.state_path) {
            (Err(cause), Some(StatePath::Named(_))) => {
                Err(LimitError { setting: "file", problem: format!("is wrong: {cause}") })
            }
            (Err(cause), _) if self.fleet.is_none() => {
                let problem =
                    format!("must be set, so that the spend limit has somewhere to be kept: {cause}");
                Err(LimitError { setting: "file", problem })
            }
            _ => Ok(()),
        }
    }
}
