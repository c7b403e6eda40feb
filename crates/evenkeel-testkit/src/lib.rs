//! Throwaway servers and other help for evenkeel's own tests.

#![allow(clippy::expect_used, clippy::panic, reason = "a server that cannot start fails the test")]

mod postgres;
mod redis;

use std::net::TcpListener;
use std::process::Command;

pub use postgres::Postgres;
pub use redis::Redis;

/// Runs a property on a fixed seed, so that a failure repeats everywhere.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
