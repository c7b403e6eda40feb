//! Where a config's usage is read from. That needs no provider's key.

use anyhow::bail;
use evenkeel::Fleet;
use evenkeel_core::spend::store::Store;
use evenkeel_store::state_file::StateFile;
use evenkeel_store::usage::UsageReport;

use crate::Config;
use crate::state_path::StatePath;

pub enum UsageSource {
    File(StateFile),
    Fleet(Fleet),
}

impl Config {
    pub fn records_usage(&self) -> bool {
        self.file.spend.is_some() || !self.file.clients.is_empty()
    }

    pub fn usage_source(&self) -> anyhow::Result<UsageSource> {
        if !self.records_usage() {
            bail!(
                "this config keeps no record of usage; add `[spend]` to it, which may be empty, or a named client"
            );
        }
        Ok(match (self.fleet(true)?, self.state_path()) {
            (Some(fleet), _) => UsageSource::Fleet(fleet),
            (None, StatePath::Named(path) | StatePath::Default(path)) => {
                UsageSource::File(StateFile::new(&path))
            }
            (None, StatePath::Nowhere) => {
                bail!("usage has nowhere to be kept; set HOME, or `file` under [spend]")
            }
        })
    }
}

impl UsageSource {
    pub fn name(&self) -> String {
        match self {
            Self::File(file) => file.name(),
            Self::Fleet(_) => "the fleet's Redis".into(),
        }
    }

    /// The error names the store and the cause.
    pub async fn read(&self, report: &mut UsageReport) -> Result<(), String> {
        match self {
            Self::File(file) => file.read_usage(report).await,
            Self::Fleet(fleet) => fleet.read_usage(report).await,
        }
    }
}
