//! The pipeline's side of a fleet.

mod gates;
mod limits;

pub(super) use gates::watch;
pub(super) use limits::{Claims, FleetLimits};
