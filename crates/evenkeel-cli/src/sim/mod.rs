//! The one simulated provider, which stands behind `--demo`, `mock` and `simulate`.

mod ask;
mod dialect;
mod fate;
mod mock;
mod playback;
mod provider;
mod quota;
mod scenario;
#[cfg(test)]
mod tests;
mod values;

pub use mock::Mock;
pub use provider::Provider;
pub use scenario::Scenario;
