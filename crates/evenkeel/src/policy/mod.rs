//! Pure state machines. Each is given the time and its random draws, and does no I/O.

pub(crate) mod backoff;
pub(crate) mod budget;
pub(crate) mod class;
pub(crate) mod fair_queue;
pub(crate) mod gate;
pub(crate) mod health;
pub(crate) mod observation;
pub(crate) mod parking;
#[cfg(feature = "router")]
pub(crate) mod pool;
pub(crate) mod quota;
pub(crate) mod request;
pub(crate) mod retry_state;
pub(crate) mod settings;
mod window;

/// The longest wait that one refusal can impose on every caller. A longer one binds only the request that got it.
pub(crate) const BRIEF_WAIT: std::time::Duration = std::time::Duration::from_secs(5);

/// The longest that one reply can keep calls away. A provider that means it will say so again, while a wrong
/// header, or a limit that has since been raised, must not stop a deployment for days.
pub(crate) const LONGEST_PAUSE: std::time::Duration = std::time::Duration::from_secs(3600);

/// Runs a property on a fixed seed, so that a failure repeats everywhere.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
