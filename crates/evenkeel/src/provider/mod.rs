//! Reads what providers send, and knows the shapes of their APIs.

#[cfg(feature = "router")]
mod abridge;
#[cfg(feature = "router")]
mod api;
mod classify;
#[cfg(feature = "router")]
pub(crate) mod dialect;
#[cfg(feature = "router")]
pub(crate) mod ending;
#[cfg(feature = "router")]
pub(crate) mod endpoint;
#[cfg(feature = "router")]
mod estimate;
#[cfg(feature = "router")]
pub(crate) mod framing;
#[cfg(feature = "router")]
mod json;
#[cfg(feature = "router")]
pub(crate) mod last_turn;
#[cfg(feature = "router")]
pub(crate) mod model_list;
#[cfg(feature = "router")]
pub(crate) mod opening;
mod quota;
#[cfg(feature = "router")]
pub(crate) mod reply;
#[cfg(feature = "router")]
pub(crate) mod request;
#[cfg(feature = "router")]
pub(crate) mod resume;
#[cfg(feature = "router")]
pub(crate) mod stored;
#[cfg(feature = "router")]
pub(crate) mod stream;
#[cfg(feature = "translate")]
pub(crate) mod translate;
#[cfg(feature = "router")]
pub(crate) mod tree;
#[cfg(feature = "router")]
mod usage;

#[cfg(feature = "translate")]
pub use api::{highest_messages_cap, strict_schema};
#[cfg(feature = "router")]
pub(crate) use classify::failure;
pub(crate) use classify::parse_duration;
#[cfg(feature = "router")]
pub use classify::rule;
pub(crate) use quota::quota_readings;
