//! The batch runner: a durable queue, drained through the same router as the gateway.

mod answer;
pub mod forecast;
pub mod input;
pub mod make;
pub mod output;
pub mod progress;
pub mod report;
pub mod run;
pub mod store;
mod text;
mod warning;
pub mod words;
pub mod worker;
