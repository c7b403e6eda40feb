//! The command line. Each subcommand has a file here that reads its flags and calls the part that does the work.

mod batch;
mod check;
mod completions;
mod env_files;
mod explain;
mod init;
mod mock;
mod private_gateway;
mod providers;
mod run;
mod sdks;
mod serve;
mod simulate;
mod usage;
mod watch;
mod wrapper;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

const EXAMPLES: &str = "\
Examples:
  evenkeel serve --demo                              try the gateway and its status page, with no key
  evenkeel init                                      write evenkeel.toml for the API keys that you have set
  evenkeel serve --config evenkeel.toml              run the gateway with your own providers
  evenkeel run --config evenkeel.toml -- claude      run one program with a gateway of its own
  evenkeel batch run --demo --output answers.jsonl   try the batch runner
  evenkeel help serve                                show a command's options and examples";

/// Keeps LLM calls working when providers rate-limit, stall, fail inside a 200 or go down.
#[derive(Parser)]
#[command(name = "evenkeel", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Serve(serve::Args),
    Run(run::Args),
    Batch(batch::Args),
    Check(check::Args),
    Usage(usage::Args),
    Explain(explain::Args),
    Simulate(simulate::Args),
    Mock(mock::Args),
    Completions(completions::Args),
}

pub fn run() -> anyhow::Result<ExitCode> {
    // Not a subcommand, so that it is in no help text, suggestion or completion script.
    if std::env::args_os().skip(1).eq([wrapper::ARGUMENT]) {
        return wrapper::run();
    }
    Cli::parse().run()
}

impl Cli {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Init(args) => args.run(),
            Command::Serve(args) => args.run(),
            Command::Run(args) => args.run(),
            Command::Batch(args) => args.run(),
            Command::Check(args) => args.run(),
            Command::Usage(args) => args.run(),
            Command::Explain(args) => args.run(),
            Command::Simulate(args) => args.run(),
            Command::Mock(args) => args.run(),
            Command::Completions(args) => args.run(),
        }
    }
}

/// Prints a command's result for people, or for programs.
fn print_result(result: &(impl Display + Serialize), as_json: bool) -> anyhow::Result<ExitCode> {
    let text = if as_json { serde_json::to_string(result)? } else { result.to_string() };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

/// Prints what to give each official SDK, so that it calls `url`.
fn print_base_urls(url: &str) {
    eprintln!("  OpenAI     base_url=\"{url}/v1\"\n  Anthropic  base_url=\"{url}\"");
    eprintln!("  Gemini     http_options={{\"base_url\": \"{url}\"}}\n");
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// The words of each `evenkeel` command in a help text, up to a pipe, a redirection or a remark.
    fn examples(help: &str) -> Vec<Vec<String>> {
        let help: String = help.split("\\\n").map(str::trim_start).collect();
        let lines = help.lines().filter(|line| line.starts_with("  "));
        let commands = lines.filter_map(|line| line[line.find(" evenkeel ")?..].split("  ").next());
        let words =
            |command| shlex::Shlex::new(command).take_while(|word| !["|", ">", "<"].contains(&&**word));
        commands.map(|command| words(command).collect()).collect()
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let examples = examples(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
            assert!(!examples.is_empty(), "`{}` has no example", command.get_name());
            for words in examples {
                let error = Cli::try_parse_from(&words).err().filter(clap::Error::use_stderr);
                assert!(error.is_none(), "{words:?}: {}", error.unwrap());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
