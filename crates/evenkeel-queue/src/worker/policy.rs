//! What a worker takes from the config.

use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel_config::Config;
use evenkeel_core::pipeline::DeploymentStatus;
use evenkeel_core::policy::settings::Settings;

/// The most calls that are kept open when no `concurrency` is set.
const WIDEST: usize = 256;
/// Large requests narrow that, so that those in hand fit in about this much memory.
const BYTES_IN_HAND: u64 = 256 << 20;
/// The default `total` is long for the sake of long answers, and not of outages.
const DEFAULT_OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);
const LONGEST_UNATTENDED_BACKOFF: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub struct Policy {
    pub(crate) visibility_timeout: Duration,
    pub(super) max_deliveries: i64,
    /// The sum of the deployments' `concurrency`, if each has one.
    pub(super) concurrency: Option<usize>,
    pub widest: usize,
    /// No more rows are leased while those in hand take this much memory.
    pub bytes_in_hand: usize,
    pub(crate) has_fallback: bool,
    is_unattended: bool,
    settings: Settings,
}

impl Policy {
    /// `first` are the deployments that rows go to first.
    pub fn new(config: &Config, first: &[DeploymentStatus], bytes_a_line: u64) -> Result<Self> {
        let each = first.iter().map(|deployment| deployment.settings.concurrency.map(|calls| calls as usize));
        // A worker holds two rows for each open call.
        let affordable = BYTES_IN_HAND / 2 / bytes_a_line.max(1);
        let longest_route = config.routes().map(|(_, route)| route.names().count()).max();
        Ok(Self {
            visibility_timeout: config.file.batch.visibility_timeout.0,
            max_deliveries: config.file.batch.max_deliveries.into(),
            concurrency: each.sum(),
            widest: usize::try_from(affordable).unwrap_or(WIDEST).clamp(1, WIDEST),
            bytes_in_hand: BYTES_IN_HAND as usize,
            has_fallback: longest_route.unwrap_or(config.file.deployments.len()) > 1,
            is_unattended: false,
            settings: first
                .first()
                .context("no deployment serves these requests. Check the routes in the config")?
                .settings,
        })
    }

    /// For calls that a gateway queued. They leave its `concurrency` to live callers, and as they have had their
    /// quick retries and nobody can redrive them, their deliveries are spread far apart.
    pub fn unattended(self) -> Self {
        let widest = self.concurrency.map_or(self.widest, |calls| self.widest.min(calls.div_ceil(2)));
        Self { concurrency: None, widest, is_unattended: true, ..self }
    }

    /// Keeps no more than this many calls open.
    pub fn narrow_to(&mut self, calls: usize) {
        self.widest = calls;
        self.concurrency = self.concurrency.map(|most| most.min(calls));
    }

    /// How many calls are kept open.
    pub(super) fn width(&self) -> usize {
        self.concurrency.unwrap_or(self.widest).max(1)
    }

    /// How long a job goes on with nothing but refusals.
    pub(super) fn outage_limit(&self) -> Duration {
        if self.settings.stretches { DEFAULT_OUTAGE_LIMIT } else { self.settings.total }
    }

    /// How long a call may wait in the router and still have time for its attempt. `total` covers both, so a call
    /// that left late would be paid for and then cut.
    pub(super) fn longest_wait(&self) -> Duration {
        let Settings { total, attempt, .. } = self.settings;
        total.saturating_sub(attempt).max(total / 4)
    }

    /// The wait before a row's next delivery: as a rule, what `[retry]` would wait after as many failures.
    pub(super) fn backoff(&self, failures: i64) -> Duration {
        let failures = failures.clamp(0, 64) as u32;
        let mut waits = Settings { max_attempts: failures.max(1) + 1, ..self.settings }.waits();
        if self.is_unattended {
            let first = waits.next().unwrap_or_default();
            return first.saturating_mul(4u32.saturating_pow(failures)).min(LONGEST_UNATTENDED_BACKOFF);
        }
        waits.last().unwrap_or_default()
    }
}
