//! Joins the pure policy to real calls. [`drive()`] runs a request, and each attempt passes these stages in order:
//! the queue of its scope's health, admission to the stated limits, and its [`AttemptGuard`].
//!
//! State lives at three levels. A [`Target`] holds what the operator set for a deployment. A [`Scope`] holds
//! the health of one model and key there. An [`Account`](account::Account) holds what the provider has said about
//! the quota that a scope draws on.

mod account;
mod admission;
mod attempt_guard;
pub mod billing;
mod builder;
mod call;
mod client;
mod context;
pub mod drive;
mod env;
mod event;
mod flagged_mutex;
mod fleet;
mod queue;
mod scope;
pub mod span;
mod status;
mod target;
mod typed;
mod watchdog;

use crate::policy::settings::{Preset, Settings};
pub use account::SharedQuota;
pub use admission::Limiters;
pub use attempt_guard::AttemptGuard;
pub use builder::{PipelineBuilder, share_rates};
pub use call::{Call, Gaps, Progress, Sent, Size};
pub use client::{Client, NamedClient};
pub use context::{AttemptRecord, RequestContext, RequestId, Waiting};
pub use drive::{Answered, Delivery, Plan, Prepared, drive};
pub use env::Env;
pub use event::{BreakerState, CacheUse, Event, Outcome, RequestEnd};
pub use scope::{KeyOwner, Scope};
pub use status::{DeploymentStatus, QuotaStatus, ScopeStatus};
pub use target::Target;
pub use typed::{Attempt, Fallback, Guarded, Part, Pipeline, Registry, Request};
pub use watchdog::Watchdog;
