//! The binary's side of the Python and npm packages. Each carries its own binary, so this may change in any release.
//!
//! A package writes one [`Request`] to standard input, which unlike a command line no other user can read.

mod batch;
mod json_config;

use std::io::{self, Read, Write};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use evenkeel_config::Config;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::private_gateway::{LOG_LEVEL, PrivateGateway};
use super::serve::host;
use crate::logging::Format;

pub const ARGUMENT: &str = "--from-package";
const CHECK_PARENT_EVERY: Duration = Duration::from_millis(200);

/// One line of JSON. Any byte after it means "stop".
#[derive(Deserialize)]
struct Request {
    /// The process to end with.
    parent: u32,
    /// Node closes a worker thread's pipes when the thread ends.
    #[serde(default)]
    outlives_input: bool,
    upstream: Option<Value>,
    config: Option<Box<RawValue>>,
    demo: Option<Value>,
    /// Runs a batch, and not a gateway.
    batch: Option<batch::Batch>,
}

enum GivenConfig {
    Upstream(String),
    File(String),
    /// A config that was given as an object, now as TOML.
    Object(String),
    Demo,
}

pub fn run() -> anyhow::Result<ExitCode> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line).context("the options cannot be read")?;
    if let Some(batch) = &request.batch {
        return batch.run(&request);
    }
    host(Format::Text, LOG_LEVEL, serve(&request)).or_else(|error| {
        reply(&json!({ "error": json_config::without_line(format!("{error:#}")) }))?;
        Ok(evenkeel_batch::exit::BAD_INPUT.into())
    })
}

async fn serve(request: &Request) -> anyhow::Result<ExitCode> {
    let config = match request.source()? {
        GivenConfig::Upstream(url) => Config::upstream(&url, None),
        GivenConfig::File(path) => Config::load(Path::new(&path)),
        GivenConfig::Object(text) => Config::parse(json_config::NAME, text),
        GivenConfig::Demo => Config::demo(),
    };
    let gateway = PrivateGateway::open(config?).await?;
    // Some tools send Ctrl-C to every descendant, whatever its session.
    let (mut terminations, _ignored) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (done, is_done) = oneshot::channel::<()>();
    request.when_done(move || drop(done))?;
    reply(&json!({ "url": gateway.url, "api_key": gateway.key }))?;
    // The package reads no more, so an access log on standard output would be lost.
    rustix::stdio::dup2_stdout(io::stderr())?;
    gateway.serve_until(async { drop(is_done.await) }, async { _ = terminations.recv().await }).await;
    Ok(ExitCode::SUCCESS)
}

fn reply(message: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{message}")
}

impl Request {
    fn source(&self) -> anyhow::Result<GivenConfig> {
        let is_demo = match &self.demo {
            None => false,
            Some(demo) => demo.as_bool().context("`demo` must be true or false")?,
        };
        Ok(match (&self.upstream, &self.config, is_demo) {
            (Some(url), None, false) => {
                GivenConfig::Upstream(url.as_str().context("`upstream` must be a URL, as a string")?.into())
            }
            (None, Some(config), false) => match serde_json::from_str(config.get())? {
                Value::String(path) => GivenConfig::File(path),
                Value::Object(_) => GivenConfig::Object(json_config::to_toml(config)?),
                _ => bail!("`config` must be the path of a config file, or an object with the same keys"),
            },
            (None, None, true) => GivenConfig::Demo,
            _ => bail!("give exactly one of `upstream`, `config` and `demo`"),
        })
    }

    /// Calls `stop` when the package says so, or when its process is gone.
    fn when_done(&self, stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (parent, outlives_input) = (self.parent, self.outlives_input);
        let (sender, receiver) = mpsc::channel();
        let kept = sender.clone();
        thread::Builder::new().name("input".into()).spawn(move || {
            if io::stdin().read_exact(&mut [0]).is_ok() || !outlives_input {
                let _ = sender.send(());
            }
        })?;
        // The parent's forks keep the pipe open, so its end is not a sure sign.
        thread::Builder::new().name("parent".into()).spawn(move || {
            let is_quiet = || receiver.recv_timeout(CHECK_PARENT_EVERY) == Err(RecvTimeoutError::Timeout);
            while parent_id() == parent && is_quiet() {}
            drop(kept);
            stop();
        })?;
        Ok(())
    }
}
