//! Joins the pure policy to real calls. [`drive()`] runs a request, and each attempt passes these stages in order:
//! the queue of its scope's health, admission to the stated limits, and its [`AttemptGuard`].
//!
//! State lives at three levels. A [`Target`] holds what the operator set for a deployment. A [`Scope`] holds
//! the health of one model and key there. An [`Account`](account::Account) holds what the provider has said about
//! the quota that a scope draws on.

mod account;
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
mod flagged_mutex;
#[cfg_attr(not(feature = "fleet"), path = "no_fleet.rs", allow(dead_code, reason = "it mirrors `fleet/`"))]
mod fleet;
mod queue;
pub(crate) mod rates;
mod scope;
pub(crate) mod span;
#[cfg(feature = "router")]
mod status;
mod target;
mod typed;
mod watchdog;

use crate::policy::settings::{Preset, Settings};
pub use account::SharedQuota;
pub(crate) use attempt_guard::AttemptGuard;
pub use builder::PipelineBuilder;
#[cfg(feature = "router")]
pub(crate) use call::Gaps;
pub(crate) use call::{Call, Progress, Sent, Size};
pub use client::Client;
#[cfg(feature = "router")]
pub use client::ClientSettings;
#[cfg(feature = "router")]
pub use context::AttemptRecord;
pub(crate) use context::RequestContext;
pub use context::RequestId;
#[cfg(feature = "router")]
pub(crate) use drive::Delivery;
pub(crate) use drive::{Plan, Prepared, drive};
pub(crate) use env::Env;
pub use event::{BreakerState, CacheUse, Event, Outcome};
pub(crate) use scope::Scope;
#[cfg(feature = "router")]
pub use status::{DeploymentStatus, QuotaStatus, ScopeStatus};
pub(crate) use target::Target;
pub use typed::{Attempt, Fallback, Guarded, Part, Pipeline, Registry, Request};
pub(crate) use watchdog::Watchdog;
