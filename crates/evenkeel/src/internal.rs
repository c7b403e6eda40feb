//! What only the `evenkeel` binary needs. None of it is covered by the compatibility promise.

pub use crate::pipeline::{DeploymentStatus, QuotaStatus, ScopeStatus, Settings};
pub use crate::router::hooks::{Estimate, Receipt, TryOnce, estimate, refusal, simulate, status};
