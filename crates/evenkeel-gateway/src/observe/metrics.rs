//! The Prometheus metrics. docs/reference/monitoring.md lists them, and a test holds it to that.

use std::collections::BTreeMap;
use std::fmt;

use evenkeel::BreakerState::{Closed, HalfOpen, Open, Parked};
use evenkeel::ErrorKind::{self, *};
use evenkeel_core::policy::health::verdict::HealthState;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Snapshot;
use super::clients::ClientSnapshot;
use super::condition::Condition;
use super::histogram::Histogram;
use super::stats::{DeploymentStats, RouteStats};
use super::sums::{Bill, Ending};

pub const METRICS_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// Shown at zero before they first happen.
const RETRIED: [ErrorKind; 6] = [RateLimited, Overloaded, ServerError, Timeout, Network, InvalidResponse];
const NOT_RETRIED: [ErrorKind; 7] =
    [QuotaExhausted, ContextLength, RequestTooLarge, Auth, ModelNotFound, ContentFiltered, InvalidRequest];
const OURS: [ErrorKind; 3] = [CircuitOpen, QueueFull, BudgetExceeded];

type Labels<'a> = Vec<(&'static str, &'a str)>;
type Rows<'a> = Vec<(Labels<'a>, f64)>;

impl Snapshot {
    pub fn metrics(self) -> String {
        let mut registry = Registry::with_prefix("evenkeel");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }

    #[rustfmt::skip]
    fn requests(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let stats = || self.stats.routes.iter().map(|(name, stats)| (vec![("route", &**name)], stats));
        let each = |rows: fn(&RouteStats) -> Rows<'_>| nested(stats(), rows);
        out.counter("requests", "Requests, by how they ended.", each(|stats| outcomes(&stats.requests, &OURS)))?;
        out.counter("rescued_requests", "Requests answered by a retry, a fallback, a hedge or a stale copy.",
            each(|stats| only(stats.rescued as f64)))?;
        out.counter("retried_requests", "Requests that took more than one attempt.",
            each(|stats| only(stats.retried as f64)))?;
        out.counter("cache_answers", "Requests answered from the cache.",
            each(|stats| by("result", [("hit", stats.cache_hits as f64), ("stale", stats.stale_answers as f64)])))?;
        out.histogram("request_duration_seconds", "Time to the end of an answer, retries and waits included.",
            stats().map(|(labels, stats)| (labels, &stats.duration)))
    }

    #[rustfmt::skip]
    fn clients(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let each = |rows: fn(&ClientSnapshot) -> Rows<'_>| {
            nested(self.clients.iter().map(|one| (vec![("client", &*one.name)], one)), rows)
        };
        out.counter("client_requests", "Requests of a named client.", each(|one| only(one.total.requests as f64)))?;
        out.counter("client_spend", "US dollars spent for a named client, waste included.",
            each(|one| only(one.total.bill.used_dollars + one.total.bill.wasted_dollars)))?;
        out.gauge("client_spend_limit_dollars", "A named client's spend limit for each period.",
            each(|one| one.spend_limit.as_ref().map(|limit| only(limit.dollars)).unwrap_or_default()))?;
        out.gauge("client_period_spend_dollars", "What counts toward that limit in this period.",
            each(|one| one.spend_limit.as_ref().map(|limit| only(limit.spent)).unwrap_or_default()))
    }

    #[rustfmt::skip]
    fn attempts(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let stats = || self.stats.deployments.iter().map(|(name, stats)| (vec![("deployment", &**name)], stats));
        let each = |rows: fn(&DeploymentStats) -> Rows<'_>| nested(stats(), rows);
        let times = |pick: fn(&DeploymentStats) -> &Histogram| stats().map(move |(labels, stats)| (labels, pick(stats)));
        out.counter("attempts", "Calls to providers, by how they ended.", each(|stats| outcomes(&stats.attempts, &[])))?;
        out.counter("retries", "Retries at the same deployment, by the failure that caused them.",
            each(|stats| by("kind", from_zero(&stats.retries, RETRIED).map(|(kind, count)| (kind.as_str(), count)))))?;
        out.counter("hedges", "Attempts started beside a slow one.", each(|stats| only(stats.hedges as f64)))?;
        out.counter("breaker_trips", "Times that a breaker opened, or an account was parked.",
            each(|stats| by("state", [("open", stats.openings as f64), ("parked", stats.parkings as f64)])))?;
        out.histogram("attempt_duration_seconds", "Time from sending to the end of an answer.",
            times(|stats| &stats.duration))?;
        out.histogram("first_token_seconds", "Time from sending to a stream's first token.",
            times(|stats| &stats.first_token))?;
        out.histogram("queue_wait_seconds", "Time that an attempt waited for a permit, a rate or a quota.",
            times(|stats| &stats.queue_wait))?;
        out.histogram("retry_wait_seconds", "Time waited before a retry.", times(|stats| &stats.retry_wait))
    }

    #[rustfmt::skip]
    fn bills(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let bills = || self.stats.deployments.iter().flat_map(|(name, stats)| {
            stats.bills.iter().map(|(model, bill)| (vec![("deployment", &**name), ("model", &**model)], bill))
        });
        let each = |rows: fn(&Bill) -> Rows<'_>| nested(bills(), rows);
        out.counter("tokens", "Tokens of answers.",
            each(|bill| by("type", [("input", bill.input_tokens.0 as f64), ("output", bill.output_tokens.0 as f64)])))?;
        out.counter("prompt_cache_tokens", "Input tokens read from, or written to, the provider's prompt cache.",
            each(|bill| {
                by("type", [("read", bill.cache_read_tokens.0 as f64), ("write", bill.cache_write_tokens.0 as f64)])
            }))?;
        out.counter("wasted_tokens", "Tokens of attempts that were billed and gave no answer.",
            each(|bill| only(bill.wasted_tokens.0 as f64)))?;
        out.counter("unpriced_tokens", "Tokens of models with no known price, which the spend leaves out.",
            each(|bill| only(bill.unpriced_tokens.0 as f64)))?;
        out.counter("spend", "US dollars spent.",
            each(|bill| by("outcome", [("used", bill.used_dollars), ("wasted", bill.wasted_dollars)])))?;

        let limit = self.spend_limit.as_ref();
        out.gauge("spend_limit_dollars", "The spend limit for each period.",
            limit.map(|limit| only(limit.dollars)).unwrap_or_default())?;
        out.gauge("period_spend_dollars", "What counts toward the spend limit in this period.",
            limit.map(|limit| only(limit.spent)).unwrap_or_default())?;
        out.gauge("spend_limit_used_up", "1 while the spend limit leaves no room for calls.",
            limit.map(|limit| only(limit.used_up.into())).unwrap_or_default())
    }

    #[rustfmt::skip]
    fn state(&self, out: &mut MetricsWriter<'_>) -> fmt::Result {
        let conditions = || self.deployments.iter().map(|one| (vec![("deployment", &*one.status.name)], one));
        let each = |rows: fn(&Condition) -> Rows<'_>| nested(conditions(), rows);
        out.gauge("deployment_state", "1 for the state that the deployment is in, and 0 for the others.", each(|one| {
            let present = one.status.verdict.state;
            by("state", HealthState::ALL.map(|state| (state.as_str(), (state == present).into())))
        }))?;
        out.gauge("taken_over", "1 while another deployment answers in this one's place.",
            conditions().flat_map(|(labels, one)| {
                one.taken_over_by.iter().map(move |other| ([&labels[..], &[("by", &**other)]].concat(), 1.0))
            }).collect())?;
        out.gauge("silence_seconds", "The age of the oldest running call that no answer has followed.",
            each(|one| only(one.silent_for().unwrap_or_default().as_secs_f64())))?;
        out.gauge("in_flight", "Attempts in progress.", each(|one| only(one.status.in_flight.into())))?;
        out.gauge("concurrency_limit", "The most attempts that may be in progress.",
            each(|one| one.status.settings.concurrency.map(|limit| only(limit.into())).unwrap_or_default()))?;
        out.gauge("learned_concurrency_limit", "The lowest limit on calls at once that refusals have shown, or 0.",
            each(|one| only(one.limited_to().unwrap_or(0).into())))?;
        out.gauge("queued", "Calls that wait to be sent.",
            each(|one| by("waiting_for", one.queues().map(|(line, calls)| (line, calls.into())))))?;
        out.gauge("breakers", "Breakers in each state. There is one for each model and forwarded key.", each(|one| {
            let count = |state| one.status.scopes.iter().filter(|scope| scope.state == state).count() as f64;
            by("state", [Closed, Open, HalfOpen, Parked].map(|state| (state.as_str(), count(state))))
        }))?;
        out.gauge("held", "1 if an operator has held the deployment out of service.",
            each(|one| only(one.status.is_held.into())))?;
        out.gauge("pause_seconds", "What is left of the longest wait that the provider asked for.", each(|one| {
            only(one.status.scopes.iter().filter_map(|scope| scope.pause).max().unwrap_or_default().as_secs_f64())
        }))?;

        let quotas = || conditions().flat_map(|(labels, one)| one.quotas().map(move |(source, quota)| {
            ([&labels[..], &[("source", source), ("unit", quota.unit)]].concat(), quota)
        }));
        out.gauge("quota_remaining", "What is left of the tightest quota.",
            quotas().map(|(labels, quota)| (labels, quota.remaining)).collect())?;
        out.gauge("quota_limit", "The size of that quota.",
            quotas().map(|(labels, quota)| (labels, quota.limit)).collect())?;

        let fleet = self.fleet.as_ref();
        out.gauge("fleet_connected", "1 while limits are shared, and 0 while this replica keeps to its share.",
            fleet.map(|fleet| only(fleet.is_connected().into())).unwrap_or_default())?;
        out.gauge("fleet_members", "The members of the fleet, when last known.",
            fleet.map(|fleet| only(fleet.members().into())).unwrap_or_default())?;
        out.counter("access_log_dropped_lines", "Lines of the access log that could not be written in time, or at all.",
            only(self.dropped_log_lines as f64))?;
        out.gauge("build_info", "Always 1.", by("version", [(env!("CARGO_PKG_VERSION"), 1.0)]))
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut MetricsWriter(encoder);
        self.clients(out)?;
        if self.is_for_one_client {
            // A key with no name has no counters of its own.
            return if self.clients.is_empty() { self.state(out) } else { Ok(()) };
        }
        self.requests(out)?;
        self.attempts(out)?;
        self.bills(out)?;
        self.state(out)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

fn only(value: f64) -> Rows<'static> {
    vec![(Vec::new(), value)]
}

fn by(label: &'static str, values: impl IntoIterator<Item = (&'static str, f64)>) -> Rows<'static> {
    values.into_iter().map(|(name, value)| (vec![(label, name)], value)).collect()
}

/// The rows of each owner, under its labels and then their own.
fn nested<'a, T: 'a>(
    owners: impl Iterator<Item = (Labels<'a>, &'a T)>,
    rows: fn(&T) -> Rows<'_>,
) -> Rows<'a> {
    let under = |(outer, owner): (Labels<'a>, &'a T)| {
        rows(owner).into_iter().map(move |(inner, value)| ([&outer[..], &inner].concat(), value))
    };
    owners.flat_map(under).collect()
}

fn outcomes(counts: &BTreeMap<Ending, u64>, more: &[ErrorKind]) -> Rows<'static> {
    let failures = RETRIED.iter().chain(&NOT_RETRIED).chain(more).copied().map(Ending::Failed);
    let counts = from_zero(counts, failures.chain([Ending::Answered, Ending::Cancelled]));
    by("outcome", counts.map(|(ending, count)| (ending.as_str(), count)))
}

fn from_zero<K: Copy + Ord>(
    counts: &BTreeMap<K, u64>,
    expected: impl IntoIterator<Item = K>,
) -> impl Iterator<Item = (K, f64)> {
    let mut all: BTreeMap<K, u64> = expected.into_iter().map(|key| (key, 0)).collect();
    all.extend(counts);
    all.into_iter().map(|(key, count)| (key, count as f64))
}

struct MetricsWriter<'a>(DescriptorEncoder<'a>);

impl MetricsWriter<'_> {
    fn counter(&mut self, name: &str, help: &str, rows: Rows<'_>) -> fmt::Result {
        self.family(name, help, MetricType::Counter, rows, |series, value| {
            series.encode_counter::<NoLabelSet, f64, f64>(&value, None)
        })
    }

    fn gauge(&mut self, name: &str, help: &str, rows: Rows<'_>) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, rows, |series, value| series.encode_gauge(&value))
    }

    fn histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl Iterator<Item = (Labels<'a>, &'a Histogram)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Histogram, rows, |series, times| {
            series.encode_histogram::<NoLabelSet>(times.sum, times.count(), &times.buckets(), None)
        })
    }

    fn family<'a, V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        rows: impl IntoIterator<Item = (Labels<'a>, V)>,
        write: impl Fn(&mut MetricEncoder<'_>, V) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        rows.into_iter().try_for_each(|(labels, value)| {
            if labels.is_empty() {
                write(&mut family, value)
            } else {
                write(&mut family.encode_family(&labels)?, value)
            }
        })
    }
}
