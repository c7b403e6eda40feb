//! What only the `evenkeel` binary and the adapters need. None of it is covered by the compatibility promise.

pub use crate::boxed::boxed;
pub use crate::error::{Culprit, Recovery, blame};
pub use crate::lru::Lru;
pub use crate::pipeline::{
    AttemptRecord, Client, ClientSettings, DeploymentStatus, QuotaStatus, RequestId, ScopeStatus,
};
pub use crate::policy::health::verdict::{HealthState, Verdict};
pub use crate::policy::request::may_repeat;
pub use crate::policy::settings::{DEFAULT_QUEUE, Settings};
pub use crate::provider::ending::Ending;
pub use crate::provider::framing::eventstream::EventStreamDecoder;
pub use crate::provider::resume::ResumeWith;
pub use crate::provider::rule;
#[cfg(feature = "translate")]
pub use crate::provider::{highest_messages_cap, strict_schema};
pub use crate::router::host::{
    Estimate, Receipt, SIMULATED_DEPLOYMENT, add_client, call_with, client, estimate, headers_for_provider,
    limit_memory, may_carry_key, memory, on_report, pieces, refusal, simulate, status, with_transport,
    without_keys,
};
pub use crate::router::inbound::options::CallOptions;
pub use crate::router::memory::{Hold, MemoryBudget, UNCOUNTED_REPLY, UNCOUNTED_REQUEST};
pub use crate::router::response::relay::CutReport;
pub use crate::router::response::report::RequestReport;
pub use crate::router::routing::outline::{Destination, RouteOutline, RouteStep, destinations, outline};
pub use crate::router::routing::pool::MOST_MEMBERS_TRIED;
pub use crate::router::routing::route::{Member, route_of};
pub use crate::router::stream::error_event::ErrorEvent;
pub use crate::router::stream::resume::MOST_RESUMPTIONS;
pub use crate::router::upstream::cloud::{Cloud, SignIn, on_cloud};
pub use crate::router::upstream::deployment::{resuming, with_weight};
pub use crate::secrets::Secret;
pub use crate::spend::internal::*;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::sql::{Address, Database, Dialect, Migration, PoolSettings, Schema, Transaction};

/// Whose fault `error` is.
pub fn culprit(error: &crate::Error) -> Culprit {
    error.culprit()
}

/// The wait after a first failure under `preset`.
pub fn first_delay(preset: crate::Preset) -> std::time::Duration {
    preset.settings().backoff.delay
}
