//! `evenkeel mock`: serves a simulated provider over HTTP.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Context;
use evenkeel_sim::{Mock, Scenario, catalogue};
use tokio::net::TcpListener;

const EXAMPLES: &str = "\
Examples:
  evenkeel mock                          about one call in seven fails
  evenkeel mock --scenario streams       streams fail, stall and end short inside a 200
  evenkeel mock --scenario incident.toml --listen 127.0.0.1:9000

It accepts any key and any model. The scenario starts at the first request. Its second provider is
under /2 (http://127.0.0.1:8081/2/v1), its third under /3, and so on.";

/// Run a simulated provider that fails on purpose, with the OpenAI, Anthropic and Gemini APIs
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}{}", catalogue()))]
pub struct Args {
    /// One of the scenarios listed below, or a scenario file
    #[arg(long, value_name = "NAME|FILE", default_value = "demo")]
    scenario: String,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    listen: SocketAddr,
    /// The random seed; with the same seed, the same prompts get the same faults
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let scenario = Scenario::load(&self.scenario)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = TcpListener::bind(self.listen)
                .await
                .with_context(|| format!("cannot listen on {}; choose another with --listen", self.listen))?;
            let url = format!("http://{}", listener.local_addr()?);
            eprintln!("listening on {url}\nscenario {}: {}\n", scenario.name, scenario.description);
            super::print_base_urls(&url);
            tokio::select! {
                () = Mock::new(&scenario, self.seed).serve(listener) => {}
                interrupted = tokio::signal::ctrl_c() => interrupted?,
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}
