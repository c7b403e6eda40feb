//! The shape of the config file. `docs/reference/config.md` describes every key, and a test holds it to these types.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::steps::Step;
use crate::values::{
    Api, Cloud, Commit, Growth, Period, Preset, Priority, ResumeWith, Size, Span, SpanOrOff,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub preset: Preset,
    pub server: Server,
    pub retry: Retry,
    pub timeouts: Timeouts,
    pub breaker: Breaker,
    pub streams: Streams,
    pub deployments: BTreeMap<String, Deployment>,
    pub routes: BTreeMap<String, Route>,
    pub clients: BTreeMap<String, Client>,
    pub cache: Option<Cache>,
    pub spend: Option<Spend>,
    pub fleet: Option<Fleet>,
    pub batch: Batch,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub listen: SocketAddr,
    pub client_keys_env: Option<String>,
    pub admin_keys_env: Option<String>,
    pub monitor_keys_env: Option<String>,
    pub access_log: Option<PathBuf>,
    pub extra_ca_file: Option<PathBuf>,
    pub max_body: Size,
    pub max_buffered: Size,
    pub max_connections: u32,
    pub drain_timeout: Span,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            client_keys_env: None,
            admin_keys_env: None,
            monitor_keys_env: None,
            access_log: None,
            extra_ca_file: None,
            max_body: Size(64 << 20),
            max_buffered: Size(1 << 30),
            max_connections: 32_768,
            drain_timeout: Span::secs(15 * 60),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub max_attempts: Option<u32>,
    pub delay: Option<Span>,
    pub max_delay: Option<Span>,
    pub backoff: Option<Growth>,
    pub jitter: Option<bool>,
    pub budget: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeouts {
    pub total: Option<Span>,
    pub attempt: Option<Span>,
    pub first_token: Option<Span>,
    pub idle: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    pub enabled: Option<bool>,
    pub failure_ratio: Option<f64>,
    pub min_throughput: Option<u32>,
    pub window: Option<Span>,
    pub break_duration: Option<Span>,
    pub wait_out: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Streams {
    pub commit: Option<Commit>,
    pub keepalive: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deployment {
    pub base_url: String,
    pub cloud: Option<Cloud>,
    pub region: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub forward_key: bool,
    pub auth_header: Option<String>,
    pub allow_paths: Vec<String>,
    pub model: Option<String>,
    pub apis: Option<Vec<Api>>,
    pub translate_to: Option<Api>,
    pub max_output_tokens: Option<u64>,
    pub base_model: Option<String>,
    pub drop: Vec<String>,
    pub headers: BTreeMap<String, String>,
    pub weight: Option<u32>,
    pub resume_with: Option<ResumeWith>,
    pub check_every: Option<Span>,
    pub concurrency: Option<u32>,
    pub adaptive_concurrency: Option<bool>,
    pub queue: Option<u32>,
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub burst: Option<Span>,
    pub quota: Option<String>,
    pub price: Option<Price>,
    pub retry: Retry,
    pub timeouts: Timeouts,
    pub breaker: Breaker,
    pub streams: Streams,
}

impl Deployment {
    /// How long it may go without a call before a gateway checks it. `None` if it is never checked.
    pub fn idle_check_interval(&self) -> Option<Duration> {
        let every = self.check_every.unwrap_or(Span::secs(300)).0;
        (!every.is_zero() && !self.forward_key).then_some(every)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub deployments: Vec<Step>,
    pub spill_after: Option<Span>,
    pub hedge_after: Option<SpanOrOff>,
    #[serde(default)]
    pub streams: Streams,
    #[serde(default)]
    pub timeouts: Timeouts,
}

impl Route {
    /// The names of its deployments, in order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.deployments.iter().flat_map(|step| &step.0).map(|member| &member.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Client {
    pub key_env: Option<String>,
    pub key_file: Option<PathBuf>,
    pub routes: Option<Vec<String>>,
    pub concurrency: Option<u32>,
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub weight: Option<u32>,
    pub priority: Priority,
    pub streams: Streams,
    pub timeouts: Timeouts,
    pub spend: Option<ClientSpend>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientSpend {
    pub limit: f64,
    #[serde(default)]
    pub per: Period,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub ttl: Span,
    pub stale_if_error: Option<Span>,
    pub max_size: Option<Size>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { ttl: Span::secs(300), stale_if_error: None, max_size: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spend {
    pub limit: Option<f64>,
    #[serde(default)]
    pub per: Period,
    pub file: Option<PathBuf>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    pub url: Option<String>,
    pub url_env: Option<String>,
    pub namespace: Option<String>,
    pub lease: Option<Span>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    pub visibility_timeout: Span,
    pub max_deliveries: u32,
    pub store: Option<String>,
}

impl Default for Batch {
    fn default() -> Self {
        Self { visibility_timeout: Span::secs(30), max_deliveries: 5, store: None }
    }
}
