//! One deployment, as the pipeline sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::admission::{Limiters, Limits};
use super::{Env, PipelineBuilder, Settings, SharedQuota};
use crate::{ConfigError, SpendLimit};

/// One deployment: its policy, and the limits that the operator set on it.
#[derive(Debug)]
pub struct Target {
    pub name: Arc<str>,
    pub settings: Settings,
    pub env: Env,
    pub live: Arc<Live>,
    pub(crate) quota: Option<SharedQuota>,
    pub(super) limits: Limits,
    pub(super) spend: Option<SpendLimit>,
    /// Says whose prices apply, and where a span's call went.
    pub(super) base_url: Option<String>,
}

/// What stays true of a deployment whatever its settings become.
#[derive(Debug, Default)]
pub struct Live {
    pub is_held: AtomicBool,
    /// Only a router's status reads it.
    pub(super) in_flight: std::sync::atomic::AtomicU32,
}

impl Target {
    /// A router gives the `limiters` that outlast its configs. Making one changes nothing that is in use.
    pub fn new(
        builder: PipelineBuilder,
        base_url: Option<String>,
        limiters: Option<&Limiters>,
    ) -> Result<Self, ConfigError> {
        let (name, settings) = (&builder.name, builder.settings()?);
        // No deployment's name has that dot.
        let quota = builder.quota.as_ref().map(|quota| format!("quota\u{b7}{}", quota.name));
        let quota = quota.filter(|_| builder.fleet.is_none() || builder.shares_rates);
        Ok(Self {
            limits: Limits::new(name, quota.as_deref(), settings.limits(), builder.fleet.as_ref(), limiters),
            name: builder.name,
            settings,
            env: builder.env,
            live: Arc::default(),
            quota: builder.quota,
            spend: builder.spend,
            base_url,
        })
    }

    /// Puts its limits into force, once the whole config is known to be valid.
    pub fn activate(&self) {
        self.limits.activate(self.spend.as_ref());
    }

    /// The host and port that calls go to, if they are known.
    pub(super) fn server(&self) -> Option<(&str, u16)> {
        let (scheme, rest) = self.base_url.as_deref()?.split_once("://")?;
        let authority = rest.split('/').next()?;
        let stated = authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = stated.unwrap_or((authority, if scheme == "https" { 443 } else { 80 }));
        Some((host.trim_matches(['[', ']']), port))
    }
}
