//! `evenkeel serve`: runs the gateway, and handles its signals.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_client::descriptors::{self, Shares};
use evenkeel_config::Config;
use evenkeel_gateway::Gateway;
use futures_util::future::OptionFuture;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;

use super::print_base_urls;
use super::watch::Watch;
use crate::logging::{self, Format};

/// A thread that is stuck on a file must not keep the process from exiting.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(1);
/// mimalloc keeps freed blocks for reuse, which for large bodies adds up to several times `max_buffered`.
const LARGEST_KEPT_KIB: std::ffi::c_long = 4 << 10;
/// mimalloc returns freed memory to the system only while it is being called, so an idle gateway would keep its peak.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  evenkeel serve --demo                                  needs no key; about one attempt in seven fails
  evenkeel serve --upstream https://api.openai.com/v1    each caller sends its own API key
  evenkeel serve --config evenkeel.toml --listen 0.0.0.0:8080
  evenkeel serve --config evenkeel.toml --watch          reloads the file when it changes

SIGHUP reloads the config and reopens the access log. SIGTERM or Ctrl-C lets calls in progress finish, and a second one stops at once.";

/// Where a gateway's config comes from.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct ConfigChoice {
    /// The config file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Send every call to this base URL, with the default settings and the caller's own API key
    #[arg(long, value_name = "URL")]
    pub upstream: Option<String>,
    /// Use a built-in simulated provider that fails on purpose; no key is needed
    #[arg(long)]
    pub demo: bool,
}

impl ConfigChoice {
    pub fn load(&self) -> anyhow::Result<Config> {
        match (&self.config, &self.upstream) {
            (Some(path), _) => Config::load(path),
            (_, Some(url)) => Config::upstream(url, None),
            _ => Config::demo(),
        }
    }
}

/// Runs `work` with the log, the allocator's settings and the runtime that a gateway needs.
pub fn host<T>(
    format: Format,
    level: Level,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    // Dropped after the runtime, so that the spans of calls that the exit interrupts are sent too.
    let _log = logging::start_with_traces(format, level)?;
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGEST_KEPT_KIB);
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.enable_all().build()?;
    runtime.spawn(async {
        loop {
            tokio::time::sleep(RETURN_MEMORY_EVERY).await;
            mimalloc::collect(true);
        }
    });
    let outcome = runtime.block_on(async {
        // Unless it is caught, this signal ends the process when a log reaches the limit on a file's size.
        let _caught = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        work.await
    });
    runtime.shutdown_timeout(LONGEST_SHUTDOWN);
    outcome
}

/// Run the gateway; to use it, set your SDK's base URL to its address
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: ConfigChoice,
    /// The address to listen on; port 0 picks a free one [default: the config's, or 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Reload the config within seconds whenever its file changes
    #[arg(long, conflicts_with_all = ["upstream", "demo"])]
    watch: bool,
    /// The format of the log on standard error; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    log_format: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let shares = descriptors::divide();
        host(self.log_format, Level::INFO, Arc::new(self).serve(shares)).map(|()| ExitCode::SUCCESS)
    }

    fn config(&self) -> anyhow::Result<Config> {
        Ok(self.source.load()?.listening_on(self.listen))
    }

    async fn serve(self: Arc<Self>, shares: Shares) -> anyhow::Result<()> {
        let watch = self.source.config.clone().filter(|_| self.watch).map(Watch::new);
        let config = self.config()?;
        let address = config.file.server.listen;
        let gateway = Gateway::new(config, crate::wiring::connect)?;
        gateway.open_queue().await?;
        let (hangups, mut terminations, mut interrupts) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let listener = evenkeel_gateway::bind(address)?;
        self.greet(listener.local_addr()?);
        tokio::spawn(self.reload_at_each(hangups, watch, gateway.clone()));

        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let signals = async {
            let mut stop = Some(stop);
            loop {
                tokio::select! {
                    _ = terminations.recv() => if stop.take().is_none() { return },
                    _ = interrupts.recv() => if stop.take().is_none() { return },
                }
            }
        };
        tokio::select! {
            () = evenkeel_gateway::serve(&gateway, listener, shares, async { drop(stopped.await) }) => {}
            () = signals => {}
        }
        gateway.leave_fleet().await;
        Ok(())
    }

    /// A reload reads files, which may stall, so it runs on a thread that serves no calls.
    async fn reload_at_each(
        self: Arc<Self>,
        mut hangups: Signal,
        mut watch: Option<Watch>,
        gateway: Arc<Gateway>,
    ) {
        loop {
            tokio::select! {
                _ = hangups.recv() => {}
                Some(()) = OptionFuture::from(watch.as_mut().map(Watch::changed)) => {}
            }
            let (args, gateway) = (self.clone(), gateway.clone());
            let _ = tokio::task::spawn_blocking(move || args.reload(&gateway)).await;
        }
    }

    fn reload(&self, gateway: &Gateway) {
        gateway.reopen_access_log();
        match self.config().and_then(|config| gateway.reload(config)) {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => {
                tracing::error!("the new config was not loaded, so the old config stays in use: {error:#}")
            }
        }
    }

    fn greet(&self, address: SocketAddr) {
        let url = format!("http://{address}");
        if self.log_format == Format::Json {
            return tracing::info!("listening on {url}");
        }
        eprintln!("listening on {url}\n");
        print_base_urls(&url);
        eprintln!("The status page is at {url}/_evenkeel/\n");
        if self.source.demo {
            let body = r#"{"model":"demo","messages":[{"role":"user","content":"Hello"}]}"#;
            eprintln!("The demo accepts any key and any model. Try this a few times:\n");
            eprintln!("  curl -i {url}/v1/chat/completions -d '{body}'\n");
        }
    }
}
