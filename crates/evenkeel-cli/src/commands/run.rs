//! `evenkeel run`: runs a command with a gateway of its own.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use evenkeel_config::Config;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind, signal};

use super::private_gateway::{LOG_LEVEL, PrivateGateway};
use super::serve::{Source, host};
use crate::logging::Format;

const KEY_VARIABLES: [&str; 3] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"];
/// Where one of these is set, clients prefer it to the variable above.
const OVERRIDING_VARIABLES: [&str; 2] = ["ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"];

const EXAMPLES: &str = "\
Examples:
  evenkeel run --config evenkeel.toml -- python app.py
  evenkeel run --upstream https://api.anthropic.com -- claude

The command gets OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL. If the config holds
API keys, the gateway accepts only a random key, which the command gets in the SDKs' key variables.
The exit code is the command's.";

/// Run a command with a gateway of its own, and point the official SDKs at it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        host(Format::Text, LOG_LEVEL, self.serve_command()).map(ExitCode::from)
    }

    async fn serve_command(self) -> anyhow::Result<u8> {
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let config = self.source.load()?;
        let keys = Keys::of(&config);
        let gateway = PrivateGateway::open(config).await?;
        let mut command = Command::new(program);
        point_at(&gateway.url, command.args(arguments));
        keys.give(gateway.key.as_deref(), &mut command);

        // A terminal sends these to the command too, which decides whether to end.
        let _ignored = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
        let terminations = signal(SignalKind::terminate())?;
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                eprintln!("error: cannot run {program:?}: {error}");
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let mut status = None;
        let done = async { status = Some(wait(&mut child, terminations).await) };
        gateway.serve_until(done, std::future::pending()).await;
        let status = status.context("the gateway stopped before the command did")??;
        let code = status.code().or(status.signal().map(|number| 128 + number));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

/// Waits for the command, and passes SIGTERM and SIGHUP on to it.
async fn wait(child: &mut Child, mut terminations: unix::Signal) -> io::Result<ExitStatus> {
    // Only now, so that under `nohup` the command has inherited the order to ignore it.
    let mut hangups = signal(SignalKind::hangup())?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = terminations.recv() => Signal::TERM,
            _ = hangups.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, received);
        }
    }
}

fn point_at(url: &str, command: &mut Command) {
    command.env("OPENAI_BASE_URL", format!("{url}/v1"));
    command.env("ANTHROPIC_BASE_URL", url).env("GOOGLE_GEMINI_BASE_URL", url);
    // The SDKs would otherwise send calls for loopback, and their keys, to the proxy.
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(|name| either_case(name).is_some()) {
        let exempt = match either_case("no_proxy") {
            Some(hosts) if hosts == "*" => hosts,
            Some(hosts) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".into(),
        };
        command.env("no_proxy", &exempt).env("NO_PROXY", exempt);
    }
}

/// What a config means for the command's key variables.
struct Keys {
    /// The variables whose keys the gateway holds.
    stored: Vec<String>,
    /// Some deployment needs the command's own key.
    is_forwarded: bool,
    is_demo: bool,
}

impl Keys {
    fn of(config: &Config) -> Self {
        Self {
            stored: config.deployments().filter_map(|(_, own)| own.api_key_env.clone()).collect(),
            is_forwarded: config.deployments().any(|(_, own)| own.forward_key),
            is_demo: config.is_demo,
        }
    }

    fn give(&self, key: Option<&str>, command: &mut Command) {
        // The SDKs insist on some key, even for the demo.
        let Some(key) = key.or(self.is_demo.then_some("unused")) else { return };
        let is_set = |name: &&str| variable(name).is_some();
        for name in KEY_VARIABLES.into_iter().chain(OVERRIDING_VARIABLES.into_iter().filter(is_set)) {
            let is_own = self.is_forwarded && is_set(&name) && !self.stored.iter().any(|held| held == name);
            if !is_own {
                command.env(name, key);
            }
        }
        // With its own key in the usual header, the command needs another header for the gateway's.
        if self.is_forwarded {
            for name in ["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"] {
                let earlier = variable(name).map(|headers| headers + "\n").unwrap_or_default();
                command.env(name, format!("{earlier}x-evenkeel-key: {key}"));
            }
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
