//! `evenkeel batch`: the subcommands of the batch runner.

mod ask;
mod embed;
mod export;
mod make;
pub mod progress;
mod queue;
mod recipe;
mod run;
mod status;
mod table;
mod terminal;

use std::process::ExitCode;

/// mimalloc keeps freed blocks for reuse, which for long rows adds up to many copies of one.
const LARGEST_KEPT_KIB: std::ffi::c_long = 1024;

const EXAMPLES: &str = "\
Examples:
  evenkeel batch ask reviews.csv --demo --model gpt-6-luna --prompt 'Is this happy? {{text}}' \\
      --field happy:boolean --output labelled.csv
  evenkeel batch run --demo --output answers.jsonl
  evenkeel batch make reviews.csv --model gpt-6-luna --prompt 'Is this happy? {{text}}' --output in.jsonl
  evenkeel batch run in.jsonl --config evenkeel.toml --output answers.csv
  evenkeel batch status --store answers.queue.db";

/// Run a table or a file of requests through a durable queue, at the provider's pace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Box<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Ask(ask::Args),
    Embed(embed::Args),
    Run(run::Args),
    Make(make::Args),
    Status(status::Args),
    Export(export::Args),
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, LARGEST_KEPT_KIB);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match *self.command {
                Command::Ask(args) => args.run().await,
                Command::Embed(args) => args.run().await,
                Command::Run(args) => args.run().await,
                Command::Make(args) => args.run(),
                Command::Status(args) => args.run().await,
                Command::Export(args) => args.run().await,
            }
        })
    }
}
