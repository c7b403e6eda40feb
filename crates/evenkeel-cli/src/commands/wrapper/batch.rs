//! Runs a batch command for a package's `ask()`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use clap::Parser;
use rustix::process::{Signal, getpid, kill_process};
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::{GivenConfig, Request, json_config};
use crate::commands::Cli;
use crate::commands::providers::Provider;

#[derive(Deserialize)]
pub struct Batch {
    /// What follows `evenkeel batch`, except for the provider.
    arguments: Vec<String>,
    api_key_env: Option<String>,
    /// The package draws each line of progress over the last.
    is_watched: bool,
}

impl Batch {
    pub(super) fn run(&self, request: &Request) -> anyhow::Result<ExitCode> {
        let (mut key_variable, mut file) = (self.api_key_env.as_deref(), None);
        let provider = match request.source()? {
            GivenConfig::Upstream(url) => {
                key_variable = key_variable.or_else(|| Provider::at(&url)?.key_variable());
                format!("--upstream={url}")
            }
            GivenConfig::File(path) => format!("--config={path}"),
            GivenConfig::Object(text) => {
                let saved = save(&text).context("cannot save the config to a temporary file")?;
                format!("--config={}", file.insert(saved).path().display())
            }
            GivenConfig::Demo => "--demo".into(),
        };
        let words = ["evenkeel".into(), "batch".into()].into_iter().chain(self.arguments.iter().cloned());
        let words = words.chain([provider]).chain(key_variable.map(|name| format!("--api-key-env={name}")));
        let command = Cli::try_parse_from(words).map_err(|error| {
            // What follows the first paragraph is about the command line, which the user never saw.
            let text = error.to_string();
            anyhow!("{}", text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
        })?;
        if self.is_watched {
            crate::commands::batch::progress::print_every_update();
        }
        // The job then saves the answers to the calls in flight, and starts no more.
        request.when_done(|| _ = kill_process(getpid(), Signal::TERM))?;
        command.run().map_err(|error| match &file {
            Some(file) => {
                let message =
                    format!("{error:#}").replace(&*file.path().to_string_lossy(), json_config::NAME);
                anyhow!(json_config::without_line(message))
            }
            None => error,
        })
    }
}

/// In the working directory if it can be, because a config's relative paths start at its folder.
fn save(config: &str) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix_in(".evenkeel-", ".").or_else(|_| NamedTempFile::new())?;
    file.write_all(config.as_bytes())?;
    Ok(file)
}
