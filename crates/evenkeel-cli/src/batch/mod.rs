//! The batch runner: a durable queue, drained through the same router as the gateway.

mod answer;
mod input;
pub mod make;
pub mod output;
pub mod report;
pub mod store;
mod text;
pub mod words;
