//! The flags that `batch run`, `batch ask` and `batch embed` share, and the router that they name.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use evenkeel_batch::pipeline::Runner;
use evenkeel_config::{Config, NullTransport, Runtime};
use evenkeel_queue::store::Location;

use super::progress::AboveBar;
use super::terminal::Terminal;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("provider").required(true))]
pub struct QueueArgs {
    /// The deployments, routes and limits, as for the gateway
    #[arg(long, value_name = "FILE", group = "provider")]
    config: Option<PathBuf>,
    /// One provider's base URL, with no config
    #[arg(long, value_name = "URL", group = "provider")]
    upstream: Option<String>,
    /// The environment variable that holds the key for --upstream
    #[arg(long, value_name = "NAME", conflicts_with_all = ["config", "demo"])]
    api_key_env: Option<String>,
    /// Use a simulated provider that fails about one call in seven
    #[arg(long, group = "provider")]
    demo: bool,
    /// The queue: a SQLite file or a postgres:// URL [default: the config's, or beside the output as .queue.db]
    #[arg(long, value_name = "FILE|URL")]
    store: Option<Location>,
    /// Pause the job before its cost, over all its runs, would pass this many US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_cost: Option<f64>,
    /// Use the provider's Batch API at half price, and finish what is late with ordinary calls within this time, such as 8h
    #[arg(long, value_name = "DURATION", value_parser = time_allowed)]
    within: Option<Duration>,
    /// Send the rows that failed in an earlier run again
    #[arg(long)]
    redrive: bool,
    /// Print the rows still to ask, with the tokens, cost and time to expect, and call nothing
    #[arg(long)]
    dry_run: bool,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let dollars = text.trim_start_matches('$').parse().ok().filter(|dollars| (0.0..=1e9).contains(dollars));
    dollars.ok_or("give a number of US dollars, such as 2.50")
}

fn time_allowed(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(28 * 86_400);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("give a time from 1s to 28d, with its unit, such as 8h or 90m")
}

impl QueueArgs {
    /// `work` gives the exit code.
    pub async fn run(
        &self,
        output: &Path,
        work: impl AsyncFnOnce(&Runner) -> Result<u8>,
    ) -> Result<ExitCode> {
        let config = match (&self.config, &self.upstream) {
            (Some(file), _) => Config::load(file)?,
            (_, Some(url)) => Config::upstream(url, self.api_key_env.as_deref())?,
            _ => Config::demo()?,
        };
        crate::logging::start_quietly(|| AboveBar);
        let mut runtime = Runtime::default();
        let router = match self.dry_run {
            true => config.build(config.offline_router()?, NullTransport)?,
            false => runtime.load(&config, Default::default(), crate::wiring::connect(&config, None)?)?,
        };
        let store = self.store.clone().or_else(|| Location::configured(&config));
        let store = store.unwrap_or_else(|| Location::File(output.with_extension("queue.db")));
        // Each open call takes a descriptor, and the usual soft limit is 256 or 1024.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let Self { max_cost, within, redrive, dry_run, .. } = *self;
        let (console, started) = (Box::new(Terminal), tokio::time::Instant::now());
        let runner = Runner { console, config, router, store, max_cost, within, started, redrive, dry_run };
        let code = work(&runner).await;
        runtime.close().await;
        Ok(code?.into())
    }
}
