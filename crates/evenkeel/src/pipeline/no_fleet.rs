//! Stands in for `fleet/` when that feature is off. No fleet can be made then, so nothing here does anything.

use tokio::time::Instant;

use super::admission::Waiter;
use super::{PipelineBuilder, Scope, Settings, Target};
use crate::Error;
use crate::policy::gate::Change;
use crate::policy::quota::Unit;

#[derive(Clone, Debug)]
pub(super) enum Fleet {}

#[derive(Debug)]
pub(super) enum GateSubscription {}

#[derive(Debug)]
pub(super) enum FleetLimits {}

#[derive(Debug, Default)]
pub(super) struct Claims(());

pub(super) fn watch(_: &Target, _: &str, _: u128) -> Option<Box<GateSubscription>> {
    None
}

impl FleetLimits {
    pub(super) fn new(_: &PipelineBuilder, _: &Settings) -> Option<Self> {
        None
    }

    pub(super) async fn acquire(&self, _: &mut Claims, _: &mut Waiter<'_>) -> Result<(), Error> {
        match *self {}
    }

    pub(super) fn settle(&self, _: &mut Claims, _: u64) {}

    pub(super) fn waiting(&self) -> (u32, u32) {
        match *self {}
    }

    pub(super) fn levels(&self, _: Instant) -> Vec<(Unit, f64, f64)> {
        match *self {}
    }
}

impl Scope {
    pub(super) fn sync_from_fleet(&self, _: Instant) {}

    pub(super) fn share_pause(&self, _: Instant) {}

    pub(super) fn share_parking(&self, _: Option<Change>, _: Instant) {}

    pub(super) fn share_health(&self, _: crate::policy::health::Change, _: Instant) {}

    pub(super) fn reset_fleet(&self) {}
}
