//! Throwaway servers for evenkeel's own tests.

#![allow(clippy::expect_used, clippy::panic, reason = "a server that cannot start fails the test")]

mod postgres;

pub use postgres::Postgres;
