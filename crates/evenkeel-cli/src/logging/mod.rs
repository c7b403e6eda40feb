//! The log, on standard error.

use std::io::{self, IsTerminal, stderr};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_gateway::observe::traces::Traces;
use evenkeel_gateway::observe::{LineOutput, LineQueue};
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, fmt};

/// The most that waits to be written. Lines past it are dropped and counted.
const MOST_WAITING_BYTES: usize = 1 << 20;

/// A server's log and traces. Dropping it sends what is left of both.
pub struct Log {
    queue: Arc<LineQueue>,
    traces: Option<Traces>,
}

impl Drop for Log {
    fn drop(&mut self) {
        drop(self.traces.take());
        self.queue.flush();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Logs text at the level in `RUST_LOG`, or else only what a summary would not show: errors and a lost fleet.
pub fn start_quietly(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let wanted = Targets::new().with_default(Level::ERROR).with_target("evenkeel_store::fleet", Level::WARN);
    tracing_subscriber::registry().with(lines_to(writer, Format::Text, wanted)).init();
}

/// Logs nothing. Until some subscriber is set, `tracing` works out each span's fields for the `log` crate.
pub fn start_silently() {
    tracing::subscriber::NoSubscriber::new().init();
}

/// Logs at the level in `RUST_LOG`, or else `level`, and sends traces until the result is dropped, if the environment
/// names a collector.
pub fn start_with_traces(format: Format, level: Level) -> io::Result<Log> {
    let queue = LineQueue::start(MOST_WAITING_BYTES, Duration::ZERO, line_writer())?;
    let log = tracing_subscriber::registry().with(lines(queue.clone(), format, level));
    let traces = Traces::from_env();
    match &traces {
        Ok(Some(traces)) => log.with(traces.layer()).init(),
        _ => log.init(),
    }
    // These variables are often set for a whole cluster, and must not keep the gateway from serving.
    let traces = traces.inspect_err(|error| tracing::error!("traces are off: {error:#}")).ok().flatten();
    Ok(Log { queue, traces })
}

fn line_writer() -> impl FnMut(&[u8], u64) + Send {
    let (mut output, mut untold) = (LineOutput::new(stderr()), 0);
    move |lines, dropped| {
        // A line to each write, so that another writer to the same pipe cannot split one.
        let each = lines.split_inclusive(|&byte| byte == b'\n');
        let lost: Vec<_> = each.filter_map(|line| output.write(line).err()).collect();
        untold += dropped + lost.iter().map(|lost| lost.count).sum::<u64>();
        if lost.is_empty() && untold > 0 {
            let dropped = std::mem::take(&mut untold);
            tracing::warn!(
                dropped,
                "lines of the log were dropped, since standard error was full or not read in time"
            );
        }
    }
}

fn lines(queue: Arc<LineQueue>, format: Format, level: Level) -> impl Layer<Registry> {
    lines_to(queue, format, Targets::new().with_default(level))
}

fn lines_to(
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    format: Format,
    default: Targets,
) -> impl Layer<Registry> {
    let wanted: Option<Targets> = std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok());
    let wanted = wanted.unwrap_or(default);
    // Other crates' lines could hold a key or a prompt. Spans stay off, since making them costs every call.
    let ours = filter_fn(move |line| {
        line.is_event()
            && line.target().starts_with("evenkeel")
            && wanted.would_enable(line.target(), line.level())
    });
    let layer = fmt::layer().with_writer(writer).with_target(false);
    let layer = match format {
        Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => {
            layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    layer.with_filter(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_alone_makes_no_spans() {
        for format in [Format::Text, Format::Json] {
            let _guard =
                tracing_subscriber::registry().with(lines(Arc::default(), format, Level::INFO)).set_default();
            assert!(tracing::info_span!("request").is_disabled());
        }
    }
}
