//! The pipeline's side of a fleet. Without the `fleet` feature, `no_fleet.rs` takes this module's place.

mod gates;
mod limits;

pub(super) use gates::watch;
pub(super) use limits::{Claims, FleetLimits};

pub(super) use crate::Fleet;
pub(super) use crate::fleet::GateSubscription;
