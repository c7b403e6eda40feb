//! The command line. Each subcommand has a file here that reads its flags and calls the part that does the work.

mod mock;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps LLM calls working when providers rate-limit, stall, fail inside a 200 or go down.
#[derive(Parser)]
#[command(name = "evenkeel", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Mock(mock::Args),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Mock(args) => args.run(),
        }
    }
}
