//! `evenkeel run`: runs a command with a gateway of its own.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use evenkeel_config::{Commit, Config};
use futures_util::FutureExt;
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind, signal};

use super::env_files::EnvFiles;
use super::private_gateway::{LOG_LEVEL, PrivateGateway};
use super::providers::variable;
use super::sdks::{self, SDKS, Sdk};
use super::serve::{ConfigChoice, host};
use crate::logging::Format;

const EXAMPLES: &str = "\
Examples:
  evenkeel run -- python app.py
  evenkeel run --config evenkeel.toml -- python app.py
  evenkeel run --upstream https://api.anthropic.com --commit end -- claude

The command gets OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL. With no option, each
SDK's calls go where they would have gone. --upstream leaves alone an SDK of another API that has its
own key or base URL. If the config holds API keys, the gateway accepts only a random key, which the
command gets in the SDKs' key variables. The exit code is the command's.";

/// Run a command with a gateway of its own, and point the official SDKs at it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_group("ConfigChoice", |group| group.required(false)))]
pub struct Args {
    #[command(flatten)]
    source: ConfigChoice,
    /// When streams reach the command; with `end` they are held until whole, so that a cut is retried unseen
    #[arg(long, value_name = "WHEN", value_parser = commit())]
    commit: Option<Commit>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        host(Format::Text, LOG_LEVEL, self.serve_command()).map(ExitCode::from)
    }

    /// The config of each gateway, and the SDKs that are pointed at it.
    fn plan(&self) -> anyhow::Result<Vec<(Config, Vec<Sdk>)>> {
        let files = EnvFiles::of(&self.command);
        let (mut plan, mut unchanged) = (Vec::new(), SDKS.to_vec());
        if self.source.config.is_some() || self.source.upstream.is_some() || self.source.demo {
            let (config, mut sent) = (self.source.load()?, Vec::new());
            for (_, own) in config.deployments() {
                // A deployment that passes on any SDK's own key says only by its address whose key is meant.
                let takes_any_key = own.forward_key && own.apis.is_none() && own.translate_to.is_none();
                sent.extend(if takes_any_key { sdks::sent_to(&own.base_url, &files) } else { SDKS.into() });
            }
            let is_on_its_hosts =
                |sdk: &Sdk| config.deployments().any(|(_, own)| sdk.is_pointed_at(&own.base_url));
            unchanged.retain(|sdk| !sent.contains(sdk) && is_on_its_hosts(sdk));
            if self.source.config.is_some() {
                // Its limits are for all calls to its hosts.
                sent.append(&mut unchanged);
            }
            plan.push((config, SDKS.into_iter().filter(|sdk| sent.contains(sdk)).collect()));
        }
        for sdk in unchanged.into_iter().filter_map(Sdk::as_it_is) {
            match sdk.addressed_in(&files) {
                None => plan.push((sdk.provider.forwarding_config()?, vec![sdk])),
                Some(file) => eprintln!(
                    "evenkeel: {file:?} may give the {} SDK another address, so its calls do not go through \
                     evenkeel; export {} to change that",
                    sdk.provider.name,
                    sdk.url_variable()
                ),
            }
        }
        Ok(plan)
    }

    async fn serve_command(self) -> anyhow::Result<u8> {
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let (mut command, mut gateways) = (Command::new(program), Vec::new());
        avoid_proxies(command.args(arguments));
        for (config, sdks) in self.plan()? {
            let keys = Keys::of(&config);
            let gateway = PrivateGateway::open(config.committing_at(self.commit)).await?;
            command.envs(sdks.iter().map(|sdk| (sdk.url_variable(), sdk.base_url(&gateway.url))));
            keys.give(gateway.key.as_deref(), &sdks, &mut command);
            gateways.push(gateway);
        }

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
        let status = wait(&mut child, terminations).map(|status| status.map_err(Arc::new)).shared();
        let done = || status.clone().map(drop);
        join_all(gateways.into_iter().map(|gateway| gateway.serve_until(done(), std::future::pending())))
            .await;
        let status = status.await?;
        let code = status.code().or(status.signal().map(|number| 128 + number));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
    }
}

fn commit() -> impl TypedValueParser<Value = Commit> {
    let words = PossibleValuesParser::new(["first_token", "end"]);
    words.map(|word| if word == "end" { Commit::End } else { Commit::FirstToken })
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

/// The SDKs would otherwise send calls for loopback, and their keys, to the proxy.
fn avoid_proxies(command: &mut Command) {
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

    fn give(&self, key: Option<&str>, sdks: &[Sdk], command: &mut Command) {
        // The SDKs insist on some key, even for the demo.
        let Some(key) = key.or(self.is_demo.then_some("unused")) else { return };
        let is_set = |name: &&str| variable(name).is_some();
        let names = |sdk: &Sdk| sdk.overriding_variable.filter(is_set).into_iter().chain([sdk.key_variable]);
        for name in sdks.iter().flat_map(names) {
            let is_own = self.is_forwarded && is_set(&name) && !self.stored.iter().any(|held| held == name);
            if !is_own {
                command.env(name, key);
            }
        }
        // With its own key in the usual header, the command needs another header for the gateway's.
        if self.is_forwarded {
            for name in sdks.iter().filter_map(|sdk| sdk.headers_variable) {
                let earlier = variable(name).map(|headers| headers + "\n").unwrap_or_default();
                command.env(name, format!("{earlier}x-evenkeel-key: {key}"));
            }
        }
    }
}
