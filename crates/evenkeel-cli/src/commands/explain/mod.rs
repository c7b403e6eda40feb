//! `evenkeel explain`: shows how a saved reply from a provider is classified.

mod paste;
mod replay;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use evenkeel::Error;
use evenkeel_core::classify::rule;
use serde_json::json;

use paste::Paste;

const EXAMPLES: &str = "\
Examples:
  curl -si https://api.openai.com/v1/chat/completions --json @request.json | evenkeel explain
  evenkeel explain reply.txt --json

The exit code is 0 for any reply that can be read, healthy or not.";

/// Show how the gateway classifies a provider's reply, and whether it would retry or fall back
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The output of `curl -i`: a status line, headers, a blank line and the body [default: standard input]
    file: Option<PathBuf>,
    /// The path that was called, such as /v1/rerank [default: guessed from the body]
    #[arg(long)]
    path: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let paste = self.read()?;
        let (status, path) = (paste.status.as_u16(), self.path.as_deref().unwrap_or(paste.likely_path()));
        let failure = paste.replay(path)?;
        let report = if self.json { as_json } else { in_words };
        writeln!(io::stdout(), "{}", report(status, path, failure.as_ref()))?;
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self) -> anyhow::Result<Paste> {
        if let Some(path) = self.file.as_deref().filter(|&path| path != Path::new("-")) {
            let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            return Paste::read(file).with_context(|| path.display().to_string());
        }
        if io::stdin().is_terminal() {
            eprintln!("Paste the output of `curl -i`, then press Ctrl-D.");
        }
        Paste::read(io::stdin()).context("standard input")
    }
}

fn as_json(status: u16, path: &str, failure: Option<&Error>) -> String {
    json!({
        "status": status,
        "path": path,
        "healthy": failure.is_none(),
        "kind": failure.map(|error| error.kind().as_str()),
        "retryable": failure.is_some_and(Error::is_retryable),
        "fallback": failure.is_some_and(|error| error.kind().allows_fallback()),
        "wait_ms": failure.and_then(wait_ms),
        "rule": failure.map(rule),
        "message": failure.map(Error::message),
    })
    .to_string()
}

fn in_words(status: u16, path: &str, failure: Option<&Error>) -> String {
    let Some(error) = failure else {
        return format!("Healthy (HTTP {status}): as a reply to {path}, it is passed on unchanged.");
    };
    let (kind, rule) = (error.kind(), rule(error));
    // Control characters in a provider's text must not reach the terminal.
    let message = error.message().replace(char::is_control, " ");
    let retry = match (error.is_retryable(), kind.is_retryable()) {
        (true, _) => "yes, the same call may succeed shortly",
        (false, true) => "no, the provider forbids it with `x-should-retry: false`",
        (false, false) => "no, the same call would fail again",
    };
    let fallback = match kind.allows_fallback() {
        true => "yes, the route's next deployment is tried",
        false => "no, the request itself is the problem, so other deployments would refuse it too",
    };
    let wait = match wait_ms(error) {
        Some(ms) => format!("at least {}", humantime::format_duration(Duration::from_millis(ms))),
        None => "none named".to_owned(),
    };
    format!(
        "Kind:      {kind} (HTTP {status})\n\
         Message:   {message}\n\
         Rule:      {rule}\n\
         Retry:     {retry}\n\
         Fallback:  {fallback}\n\
         Wait:      {wait}"
    )
}

/// Rounded up, so that acting on it is never too early.
fn wait_ms(error: &Error) -> Option<u64> {
    error.retry_after()?.as_micros().div_ceil(1000).try_into().ok()
}
