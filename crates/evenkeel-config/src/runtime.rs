//! The state that outlasts a config, and how a config is put into force over it.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel::router::{Router, RouterBuilder, Transport};
use evenkeel::{ConfigError, Fleet, Period, SharedQuota};
use evenkeel_core::SpendLimit;
use evenkeel_core::fleet::Membership;
use evenkeel_core::spend::Ledger;
use evenkeel_core::spend::store::Nowhere;
use evenkeel_store::state_file::StateFile;

use crate::Config;
use crate::state_path::StatePath;

/// The accounts, the ledger, the fleet and the router in force. Each is kept by its name, so a reload forgets nothing.
#[derive(Clone, Default)]
pub struct Runtime {
    quotas: BTreeMap<String, SharedQuota>,
    /// The overall total and each client's. One whose limit is removed stays, in case the limit comes back.
    totals: BTreeMap<Option<String>, SpendLimit>,
    /// The limits that the config sets on them.
    limits: Vec<(SpendLimit, f64, Period)>,
    pub overall_limit: Option<SpendLimit>,
    state_path: Option<StatePath>,
    /// In a fleet it only holds a copy of the totals.
    state_file: Ledger,
    pub fleet: Option<Fleet>,
    router: Option<Router>,
}

impl Runtime {
    /// Puts `config` into force, or changes nothing if it cannot be used. `base` has the router's listeners.
    pub fn load(
        &mut self,
        config: &Config,
        mut base: RouterBuilder,
        transport: Arc<dyn Transport>,
    ) -> anyhow::Result<Router> {
        let mut next = Self { limits: Vec::new(), ..self.clone() };
        if next.fleet.is_none() {
            next.fleet = config.fleet(true)?;
        }
        next.use_state_file(config.state_path());
        if let Some(previous) = &self.router {
            base = base.replacing(previous);
        }
        let builder =
            config.builder(base.ledger(next.ledger().clone(), config.records_usage()), &mut next, true)?;
        let checked = builder.check().map_err(|error| config.source.explain(&error))?;
        next.keep_totals().map_err(|problem| config.source.wrong(&["spend", "file"], problem))?;

        for (total, dollars, per) in &next.limits {
            total.set(*dollars, *per)?;
        }
        let router = checked.start(transport);
        *self = Self { router: Some(router.clone()), ..next };
        Ok(router)
    }

    pub fn ledger(&self) -> &Ledger {
        self.fleet.as_ref().map_or(&self.state_file, Membership::ledger)
    }

    /// Whether any call is waiting for money that running calls have reserved.
    pub fn lacks_money(&self) -> bool {
        self.totals.values().any(SpendLimit::is_awaited)
    }

    /// Writes the last of the spend, and gives up this process's place in any fleet. Call it before exiting.
    pub async fn close(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.leave().await;
        }
        self.state_file.flush().await;
    }

    pub(super) fn quota(&mut self, name: &str) -> &SharedQuota {
        self.quotas.entry(name.to_owned()).or_insert_with(|| SharedQuota::new(name))
    }

    /// The total of a client, or else the overall one. It is held to `dollars` once the config is in force.
    pub(super) fn total(
        &mut self,
        client: Option<&str>,
        dollars: f64,
        per: Period,
    ) -> Result<SpendLimit, ConfigError> {
        let new = match client {
            Some(name) => SpendLimit::for_client(name, dollars, per)?,
            None => SpendLimit::new(dollars, per)?,
        };
        let total = self.totals.entry(client.map(str::to_owned)).or_insert(new);
        self.limits.push((total.clone(), dollars, per));
        Ok(total.clone())
    }

    /// Nothing is opened until it is needed.
    fn use_state_file(&mut self, path: StatePath) {
        if self.state_path.as_ref() != Some(&path) {
            self.state_file = match &path {
                StatePath::Named(path) => Ledger::new(StateFile::new(path)),
                StatePath::Default(path) => Ledger::new(StateFile::new(path).making_folder()),
                StatePath::Nowhere => Ledger::new(Nowhere),
            };
            self.state_path = Some(path);
        }
    }

    /// Blocks until the limits have their totals from the state file, which any fleet then starts from.
    fn keep_totals(&self) -> Result<(), String> {
        let has_new_totals =
            self.limits.iter().try_fold(false, |has_new, (total, ..)| match self.state_path {
                Some(StatePath::Nowhere) => Err("neither XDG_STATE_HOME nor HOME is set".to_owned()),
                _ => Ok(total.open_in(&self.state_file)? || has_new),
            });
        match (has_new_totals, &self.state_path) {
            // The file has just been opened. If it fails now, paid calls are refused with the cause.
            (Ok(true), _) => self.state_file.write_now().or(Ok(())),
            (Err(cause), Some(StatePath::Named(_))) => Err(format!("is wrong: {cause}")),
            (Err(cause), _) if self.fleet.is_none() => {
                Err(format!("must be set, so that the spend limit has somewhere to be kept: {cause}"))
            }
            _ => Ok(()),
        }
    }
}
