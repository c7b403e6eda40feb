//! Pure state machines. Each is given the time and its random draws, and does no I/O.

pub(crate) mod backoff;
pub(crate) mod budget;
pub mod class;
pub mod fair_queue;
pub(crate) mod gate;
pub mod health;
pub(crate) mod observation;
pub mod overrides;
pub(crate) mod parking;
pub mod pool;
pub mod priority;
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "limits are learned only from headers"))]
pub mod quota;
pub mod request;
pub(crate) mod retry_state;
pub mod settings;
mod window;

/// The longest wait that one refusal can impose on every caller. A longer one binds only the request that got it.
pub(crate) const BRIEF_WAIT: std::time::Duration = std::time::Duration::from_secs(5);

/// The longest that one reply can keep calls away. A provider that means it will say so again, while a wrong
/// header, or a limit that has since been raised, must not stop a deployment for days.
pub(crate) const LONGEST_PAUSE: std::time::Duration = std::time::Duration::from_secs(3600);
