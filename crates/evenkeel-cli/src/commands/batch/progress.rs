//! A run's progress: a bar on a terminal, and plain lines anywhere else.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evenkeel::router::Router;
use evenkeel::{BreakerState, ErrorKind};
use evenkeel_core::pipeline::DeploymentStatus;
use evenkeel_display::{count, counted, harmless, money, span};
use evenkeel_queue::within::BatchView;
use evenkeel_queue::worker::View;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::Instant;

const LINE_EVERY: Duration = Duration::from_secs(5);
const SLOW_STORE: Duration = Duration::from_secs(2);
/// The rate is that of this much of the recent past.
const MEMORY: Duration = Duration::from_secs(60);

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static PRINTS_EVERY_UPDATE: AtomicBool = AtomicBool::new(false);

/// For a program that reads the plain lines, and draws each over the last.
pub fn print_every_update() {
    PRINTS_EVERY_UPDATE.store(true, Relaxed);
}

/// Standard error, written so that the bar does not draw over it.
pub struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        SCREEN.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each deployment's base URL, by its name.
type Addresses = BTreeMap<Arc<str>, String>;

pub struct Progress {
    bar: ProgressBar,
    router: Router,
    addresses: Addresses,
    /// How many rows the run is to see settled, counted as the job's totals count them.
    goal: i64,
    history: VecDeque<(Instant, i64)>,
    line_at: Instant,
    has_said_stopping: bool,
}

impl Progress {
    pub fn new(router: Router, goal: i64) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {prefix}\n{wide_msg}");
        let bar = SCREEN
            .add(ProgressBar::new(goal.unsigned_abs()))
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        let line_at = Instant::now() + LINE_EVERY;
        let steps = router.outline(None).into_iter().flat_map(|route| route.steps);
        let addresses = steps.map(|step| (step.name, step.base_url)).collect();
        Self { bar, router, addresses, goal, history: VecDeque::new(), line_at, has_said_stopping: false }
    }

    pub fn show(&mut self, view: &View) {
        let (now, settled) = (Instant::now(), view.totals.answered + view.totals.dead);
        let mut figures = format!(
            "{} of {} done, {} dead",
            count(view.totals.answered),
            count(self.goal),
            count(view.totals.dead)
        );
        // A batch's answers come all at once, and so have no rate.
        let rate = if view.batches.is_some() { 0.0 } else { self.rate(now, settled) };
        figures += &match rate {
            0.0 => String::new(),
            ..1.0 => format!(", {:.1}/min", rate * 60.0),
            _ => format!(", {}/s", count(rate.round() as i64)),
        };
        if view.totals.spent.nanodollars > 0 {
            figures += &format!(", {}", money(view.totals.spent.dollars()));
        }
        if let Ok(left) = Duration::try_from_secs_f64((self.goal - settled) as f64 / rate) {
            figures += &format!(", {} left", span(left));
        }
        let doing = doing(view, &self.router.status(), &self.addresses);

        let is_news = view.is_stopping && !std::mem::replace(&mut self.has_said_stopping, true);
        if !self.bar.is_hidden() {
            self.bar.set_position(settled.unsigned_abs());
            self.bar.set_prefix(figures);
            self.bar.set_message(doing);
        } else if is_news || now >= self.line_at || PRINTS_EVERY_UPDATE.load(Relaxed) {
            // A wait of hours would fill a log.
            let waits_long = view.batches.as_ref().is_some_and(|batches| batches.gives_up_in > 10 * MEMORY);
            self.line_at = now + if waits_long { MEMORY } else { LINE_EVERY };
            say(format_args!("{figures}; {doing}"));
        }
    }

    /// Rows a second.
    fn rate(&mut self, now: Instant, settled: i64) -> f64 {
        self.history.push_back((now, settled));
        while self.history.pop_front_if(|(at, _)| now - *at > MEMORY).is_some() {}
        match self.history.front() {
            Some(&(at, before)) if at < now => (settled - before).max(0) as f64 / (now - at).as_secs_f64(),
            _ => 0.0,
        }
    }
}

/// Prints a line for people. A job does not end because its terminal or its log has gone.
pub fn say(words: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{words}");
}

/// What the run is doing, or why it is waiting.
fn doing(view: &View, deployments: &[DeploymentStatus], addresses: &Addresses) -> String {
    if let Some(batches) = &view.batches {
        return waiting_for(batches, view.is_stopping);
    }
    let in_flight = deployments.iter().map(|deployment| i64::from(deployment.in_flight)).sum();
    let calls = format!("{} in flight", counted(in_flight, "call"));
    if view.is_stopping {
        return format!("stopping after the {calls}; press Ctrl-C again to stop at once");
    }
    match deployments
        .iter()
        .find_map(|deployment| limit_in_force(deployment, addresses, view))
        .or_else(|| idle_reason(view))
    {
        Some(reason) if in_flight == 0 => format!("waiting: {reason}"),
        Some(reason) => format!("{calls}; {reason}"),
        None => calls,
    }
}

/// What a provider is doing with the job's batches.
fn waiting_for(batches: &BatchView, is_stopping: bool) -> String {
    if is_stopping {
        return "stopping, and leaving the batches running; press Ctrl-C again to stop at once".into();
    }
    let mut words = format!("{} submitted", counted(batches.submitted as i64, "row"));
    if batches.answered > 0 {
        words += &format!(", {} answered there", count(batches.answered as i64));
    }
    match &batches.trouble {
        Some(trouble) => words += &format!("; the Batch API is failing ({})", harmless(trouble)),
        None if batches.status.is_empty() => {}
        None => words += &format!("; batch {}", batches.status.replace('_', " ")),
    }
    match batches.gives_up_in {
        Duration::ZERO => words + "; what is late gets ordinary calls",
        left => words + &format!("; waiting {} more at most", span(left)),
    }
}

/// What holds calls to this deployment back.
fn limit_in_force(deployment: &DeploymentStatus, addresses: &Addresses, view: &View) -> Option<String> {
    let name = &deployment.name;
    let address = addresses.get(name)?;
    let cause =
        view.refusal.as_ref().map(|error| format!(" ({})", harmless(&error.summary()))).unwrap_or_default();
    let learned = deployment.scopes.iter().find_map(|scope| match (scope.state, scope.wait, scope.pause) {
        (BreakerState::Parked, Some(wait), _) => Some(format!("`{name}` is out of quota for {}", span(wait))),
        (BreakerState::Open, Some(wait), _) => {
            Some(format!("`{name}` at {address} is failing{cause}; next try in {}", span(wait)))
        }
        (BreakerState::Open | BreakerState::HalfOpen, None, _) => {
            Some(format!("`{name}` at {address} is failing{cause}"))
        }
        (_, _, Some(pause)) => Some(format!("`{name}` asked for a pause, which ends in {}", span(pause))),
        _ if scope.waiting_for_quota > 0 => Some(format!("staying within the quota that `{name}` reports")),
        _ => (scope.limit.filter(|_| scope.waiting_for_limit > 0))
            .map(|limit| format!("`{name}` accepts only {limit} calls at once")),
    });
    let is_limited = deployment.waiting_for_rate > 0 || deployment.queued > 0;
    learned.or_else(|| {
        is_limited.then(|| format!("staying within the limits that the config sets for `{name}`"))
    })
}

/// Why the worker starts no call.
fn idle_reason(view: &View) -> Option<String> {
    if view.store_wait > SLOW_STORE {
        return Some(format!("the store has saved nothing for {}", span(view.store_wait)));
    }
    if let Some(error) = &view.refusal {
        return Some(match error.kind() {
            ErrorKind::Network => harmless(&error.summary()),
            kind => format!("calls are being refused with {kind}"),
        });
    }
    let backlog = view.backlog.filter(|backlog| view.open_calls == 0 && backlog.lines > 0)?;
    Some(match backlog.delayed {
        0 => format!(
            "another worker has leased {}; if it was killed, this one takes over in {}",
            counted(backlog.leased, "row"),
            span(backlog.next_in)
        ),
        delayed => {
            format!("{} will be tried again, the next in {}", counted(delayed, "row"), span(backlog.next_in))
        }
    })
}
