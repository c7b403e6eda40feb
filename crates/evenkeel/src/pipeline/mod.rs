//! The one async driver. [`drive()`] shows the order of the stages, and each stage is in the file with its name.
//!
//! State lives at three levels. A [`Target`] holds what the operator set for a deployment. A [`Scope`] holds
//! the health of one model and key there. An [`Account`](account::Account) holds what the provider has said about
//! the quota that a scope draws on.

mod account;
mod adaptive;
mod admission;
mod attempt_guard;
pub(crate) mod billing;
mod builder;
mod call;
#[cfg_attr(not(feature = "router"), allow(dead_code, reason = "only a router has clients"))]
mod client;
#[cfg_attr(not(feature = "router"), allow(dead_code, reason = "only a router makes one"))]
mod context;
mod drive;
mod env;
mod event;
mod fallback;
mod flagged_mutex;
#[cfg_attr(not(feature = "fleet"), path = "no_fleet.rs", allow(dead_code, reason = "it mirrors `fleet/`"))]
mod fleet;
mod history;
mod latency;
#[cfg(feature = "router")]
mod load;
pub(crate) mod rates;
mod retry;
mod scope;
mod settings;
pub(crate) mod span;
#[cfg(feature = "router")]
mod status;
mod target;
mod timeout;
mod typed;

pub use account::SharedQuota;
pub(crate) use attempt_guard::AttemptGuard;
pub use builder::PipelineBuilder;
#[cfg(feature = "router")]
pub use call::may_repeat;
pub(crate) use call::{Call, FallbackOptions, Progress, RequiredHealth, Role, Sent, Size};
pub use client::Client;
#[cfg(feature = "router")]
pub use client::ClientSettings;
#[cfg(feature = "router")]
pub use context::AttemptRecord;
pub(crate) use context::RequestContext;
pub use context::RequestId;
pub(crate) use drive::drive;
pub(crate) use env::Env;
pub use event::{BreakerState, CacheUse, Event, Outcome};
pub use fallback::Hedging;
#[cfg(feature = "router")]
pub(crate) use fallback::Visited;
pub(crate) use fallback::{Plan, Prepared, SPILL_AFTER, first_answer};
pub(crate) use scope::Scope;
#[cfg(feature = "router")]
pub use settings::DEFAULT_QUEUE;
pub use settings::{Preset, Settings};
#[cfg(feature = "router")]
pub use status::{DeploymentStatus, LearnedStatus, QuotaStatus, ScopeStatus};
pub(crate) use target::Target;
pub(crate) use timeout::Watchdog;
pub use typed::{Attempt, Fallback, Guarded, Part, Pipeline, Registry, Request};
