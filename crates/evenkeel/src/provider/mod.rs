//! Reads what providers send.

mod classify;

pub(crate) use classify::{Verdict, classify, failure, parse_duration};
