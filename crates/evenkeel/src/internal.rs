//! What only the `evenkeel` binary and the adapters need. None of it is covered by the compatibility promise.

pub use evenkeel_core::boxed::boxed;
pub use evenkeel_core::classify::rule;
pub use evenkeel_core::error::{Culprit, Recovery, blame};
pub use evenkeel_core::lru::Lru;
pub use evenkeel_core::pipeline::{
    AttemptRecord, Client, ClientSettings, DeploymentStatus, QuotaStatus, RequestId, ScopeStatus,
};
pub use evenkeel_core::policy::health::verdict::{HealthState, Verdict};
pub use evenkeel_core::policy::request::may_repeat;
pub use evenkeel_core::policy::settings::{DEFAULT_QUEUE, Settings};
pub use evenkeel_core::secrets::Secret;
pub use evenkeel_core::spend::internal::*;
pub use evenkeel_providers::ending::Ending;
pub use evenkeel_providers::framing::eventstream::EventStreamDecoder;
pub use evenkeel_providers::resume::ResumeWith;
pub use evenkeel_providers::{highest_messages_cap, strict_schema};
pub use evenkeel_router::host::{
    Estimate, Receipt, SIMULATED_DEPLOYMENT, add_client, call_with, client, estimate, headers_for_provider,
    limit_memory, may_carry_key, memory, on_report, pieces, refusal, simulate, status, with_ledger,
    with_transport, without_keys,
};
pub use evenkeel_router::inbound::options::CallOptions;
pub use evenkeel_router::memory::{Hold, MemoryBudget, UNCOUNTED_REPLY, UNCOUNTED_REQUEST};
pub use evenkeel_router::response::relay::CutReport;
pub use evenkeel_router::response::report::RequestReport;
pub use evenkeel_router::routing::outline::{Destination, RouteOutline, RouteStep, destinations, outline};
pub use evenkeel_router::routing::pool::MOST_MEMBERS_TRIED;
pub use evenkeel_router::routing::route::{Member, route_of};
pub use evenkeel_router::stream::error_event::ErrorEvent;
pub use evenkeel_router::stream::resume::MOST_RESUMPTIONS;
pub use evenkeel_router::upstream::cloud::{Cloud, SignIn, on_cloud};
pub use evenkeel_router::upstream::deployment::{resuming, with_weight};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use evenkeel_store::sql::{Address, Database, Dialect, Migration, PoolSettings, Schema, Transaction};
#[cfg(feature = "spend-file")]
pub use evenkeel_store::state_file::{StateFile, keep_in_file};

/// The ledger in the fleet's Redis.
#[cfg(feature = "fleet")]
pub fn fleet_ledger(fleet: &crate::Fleet) -> Ledger {
    evenkeel_core::fleet::Membership::ledger(fleet).clone()
}

/// Whose fault `error` is.
pub fn culprit(error: &crate::Error) -> Culprit {
    error.culprit()
}

/// The wait after a first failure under `preset`.
pub fn first_delay(preset: crate::Preset) -> std::time::Duration {
    preset.settings().backoff.delay
}
