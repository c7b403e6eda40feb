//! The one simulated provider, which stands behind `--demo`, `mock` and `simulate`.

mod ask;
mod built_in;
mod capacity;
mod dialect;
mod fate;
mod mock;
mod playback;
mod provider;
mod quota;
mod rehearsal;
mod report;
mod scenario;
#[cfg(test)]
mod tests;
mod values;

pub use built_in::catalogue;
pub use mock::Mock;
pub use provider::Provider;
pub use rehearsal::Rehearsal;
pub use scenario::Scenario;
