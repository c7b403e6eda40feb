//! Adds up the router's events. Every map key comes from the config except model names, whose number is capped.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel::{BreakerState, CacheUse, ErrorKind, Event, Outcome, Usage};
use tokio::time::Instant;

use super::activity::Activity;
use super::calls::{Attempt, CallLog};
use super::histogram::Histogram;
use super::sums::{Bill, Ending};
use super::truncated;

/// The most models that one deployment's bills name. The rest share [`OTHER_MODELS`].
pub(super) const MOST_MODELS: usize = 50;
const OTHER_MODELS: &str = "other";
/// The route of a request that was refused before it had one.
const NO_ROUTE: &str = "";

type ByName<T> = BTreeMap<Box<str>, T>;

#[derive(Clone)]
pub(super) struct Stats {
    pub(super) started: Instant,
    pub(super) uptime: Duration,
    pub(super) routes: ByName<RouteStats>,
    pub(super) deployments: ByName<DeploymentStats>,
    pub(super) activity: Activity,
}

#[derive(Clone, Default)]
pub(super) struct RouteStats {
    pub(super) requests: BTreeMap<Ending, u64>,
    pub(super) rescued: u64,
    pub(super) retried: u64,
    pub(super) cache_hits: u64,
    pub(super) stale_answers: u64,
    pub(super) duration: Histogram,
    /// When each deployment last gave the answer that rescued a request.
    pub(super) rescuers: ByName<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct DeploymentStats {
    pub(super) attempts: BTreeMap<Ending, u64>,
    pub(super) retries: BTreeMap<ErrorKind, u64>,
    pub(super) hedges: u64,
    pub(super) openings: u64,
    pub(super) parkings: u64,
    pub(super) duration: Histogram,
    pub(super) first_token: Histogram,
    pub(super) queue_wait: Histogram,
    pub(super) retry_wait: Histogram,
    pub(super) bills: ByName<Bill>,
    pub(super) calls: CallLog,
    /// When its last call or idle check ended.
    pub(super) last_contact: Duration,
    /// Why an idle check found it down, if nothing has succeeded since.
    pub(super) failed_check: Option<String>,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            uptime: Duration::ZERO,
            routes: ByName::new(),
            deployments: ByName::new(),
            activity: Activity::default(),
        }
    }
}

impl Stats {
    pub(super) fn note(&mut self, event: &Event<'_>) {
        self.uptime = self.started.elapsed();
        self.activity.note(event, self.uptime);
        match *event {
            Event::Attempt {
                deployment,
                model,
                is_hedge,
                outcome,
                queued,
                elapsed,
                first_token,
                usage,
                cost,
                ..
            } => {
                let (ending, uptime) = (Ending::of(outcome), self.uptime);
                let bill = Bill::new(ending, usage, cost);
                let had_output = first_token.is_some() || usage.output > 0;
                edit(&mut self.deployments, deployment, |stats| {
                    stats.end_attempt(&Attempt { outcome, elapsed, is_hedge, had_output }, uptime);
                    stats.hedges += u64::from(is_hedge);
                    stats.queue_wait.add(queued);
                    first_token.inspect(|&time| stats.first_token.add(time));
                    // An unknown model is refused with no usage, so it does not count toward `MOST_MODELS`.
                    if usage != Usage::default() {
                        stats.charge(model, &bill);
                    }
                });
            }
            Event::Retry { deployment, error, delay, .. } => {
                edit(&mut self.deployments, deployment, |stats| {
                    *stats.retries.entry(error.kind()).or_default() += 1;
                    stats.retry_wait.add(delay);
                })
            }
            Event::Breaker { deployment, state, .. } => edit(&mut self.deployments, deployment, |stats| {
                stats.openings += u64::from(state == BreakerState::Open);
                stats.parkings += u64::from(state == BreakerState::Parked);
            }),
            Event::Request { route, deployment, outcome, attempts, was_rescued, cache, elapsed, .. } => {
                let (route, deployment) = (route.unwrap_or(NO_ROUTE), deployment.unwrap_or_default());
                edit(&mut self.routes, route, |stats| {
                    *stats.requests.entry(Ending::of(outcome)).or_default() += 1;
                    stats.rescued += u64::from(was_rescued);
                    stats.retried += u64::from(attempts > 1);
                    stats.cache_hits += u64::from(cache == CacheUse::Hit);
                    stats.stale_answers += u64::from(cache == CacheUse::Stale);
                    if matches!(outcome, Outcome::Answered) {
                        stats.duration.add(elapsed);
                    }
                });
                if was_rescued && cache == CacheUse::Miss {
                    edit(&mut self.routes, route, |stats| {
                        edit(&mut stats.rescuers, deployment, |at| *at = self.uptime);
                    });
                }
            }
            _ => {}
        }
    }

    pub(super) fn note_refusal(&mut self, client: &str, kind: ErrorKind, cause: &str) {
        self.uptime = self.started.elapsed();
        edit(&mut self.routes, NO_ROUTE, |stats| {
            *stats.requests.entry(Ending::Failed(kind)).or_default() += 1
        });
        self.activity.note_refusal(client, kind, cause, self.uptime);
    }

    /// Advances the histories to now, and adds empty stats for each name that has none.
    pub(super) fn open<'a>(&mut self, routes: Vec<&str>, deployments: impl Iterator<Item = &'a str>) {
        self.uptime = self.started.elapsed();
        self.activity.history.at(self.uptime);
        routes.into_iter().chain([NO_ROUTE]).for_each(|route| edit(&mut self.routes, route, |_| {}));
        for name in deployments {
            edit(&mut self.deployments, name, |stats| {
                stats.calls.advance(self.uptime);
                edit(&mut stats.bills, OTHER_MODELS, |_| {});
            });
        }
    }
}

/// As `entry(name).or_default()`, but copies the name only the first time.
fn edit<T: Default>(map: &mut ByName<T>, name: &str, change: impl FnOnce(&mut T)) {
    match map.get_mut(name) {
        Some(value) => change(value),
        None => change(map.entry(name.into()).or_default()),
    }
}

impl DeploymentStats {
    fn end_attempt(&mut self, attempt: &Attempt<'_>, uptime: Duration) {
        let ending = Ending::of(attempt.outcome);
        *self.attempts.entry(ending).or_default() += 1;
        if ending == Ending::Answered {
            self.duration.add(attempt.elapsed);
            self.failed_check = None;
        }
        self.last_contact = uptime;
        self.calls.add(attempt, uptime);
    }

    fn charge(&mut self, model: &str, bill: &Bill) {
        let model = truncated(model);
        let has_room = self.bills.len() < MOST_MODELS || self.bills.contains_key(model);
        edit(&mut self.bills, if has_room { model } else { OTHER_MODELS }, |sum| sum.add(bill));
    }
}
