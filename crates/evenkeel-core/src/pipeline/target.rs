//! One deployment, as the pipeline sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::admission::Limits;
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
    /// Whether calls carry their callers' own keys. A stored key also has a scope for each project that callers pick.
    pub forwards_key: bool,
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
    pub fn new(builder: PipelineBuilder, base_url: Option<String>) -> Result<Self, ConfigError> {
        let settings = builder.settings()?;
        super::billing::keep_in_fleet(&builder);
        Ok(Self {
            limits: Limits::new(&builder, &settings, base_url.is_some()),
            name: builder.name,
            settings,
            env: builder.env,
            live: Arc::default(),
            quota: builder.quota,
            forwards_key: false,
            spend: builder.spend,
            base_url,
        })
    }

    /// Applies its limits to what it has inherited, once the whole router is known to be valid.
    pub fn activate(&self) {
        self.limits.activate(&self.settings);
    }

    /// The host and port that calls go to, if they are known.
    pub(super) fn server(&self) -> Option<(&str, u16)> {
        let (scheme, rest) = self.base_url.as_deref()?.split_once("://")?;
        let authority = rest.split('/').next()?;
        let stated = authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = stated.unwrap_or((authority, if scheme == "https" { 443 } else { 80 }));
        Some((host.trim_matches(['[', ']']), port))
    }

    /// Takes over the permits and allowances that calls to `old` are using.
    pub fn inherit(&mut self, old: &Self) {
        self.live = old.live.clone();
        self.limits.inherit(&old.limits);
    }
}
