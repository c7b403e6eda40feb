//! The `evenkeel` binary: a gateway, a batch runner, and tools to check and rehearse their policies.

mod batch;
mod client;
mod commands;
mod config;
mod exit;
mod figures;
mod gateway;
mod logging;
mod observe;
mod resources;
mod review;
mod sim;
mod toml_file;
mod wire;

use std::process::ExitCode;

use clap::Parser;

/// glibc's allocator takes a fourteenth of a small call's time, and an eighth of a simulation's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::Cli::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        exit::BAD_INPUT.into()
    })
}
