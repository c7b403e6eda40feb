//! The terminal as a job's console: lines and progress on standard error, and Ctrl-C.

use std::io::Write;

use anyhow::Result;
use evenkeel::router::Router;
use evenkeel_batch::pipeline::Console;
use evenkeel_queue::worker::{Stop, View};
use tokio::sync::watch;

use super::progress::{Progress, say};

pub struct Terminal;

impl Console for Terminal {
    fn say(&self, line: &str) {
        say(line);
    }

    fn print(&self, text: &str) -> Result<()> {
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    fn progress(&self, router: &Router, goal: i64) -> Box<dyn FnMut(View)> {
        let mut progress = Progress::new(router.clone(), goal);
        Box::new(move |view| progress.show(&view))
    }

    /// The first Ctrl-C or SIGTERM stops the run gently, and the next at once.
    fn stop_requests(&self) -> Result<watch::Receiver<Stop>> {
        #[cfg(unix)]
        let mut signals = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let mut signals = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);

        let (sender, receiver) = watch::channel(Stop::No);
        tokio::spawn(async move {
            for stop in std::iter::once(Stop::Gently).chain(std::iter::repeat(Stop::Now)) {
                tokio::select! {
                    _ = signals.0.recv() => {}
                    _ = signals.1.recv() => {}
                }
                sender.send_replace(stop);
            }
        });
        Ok(receiver)
    }
}
