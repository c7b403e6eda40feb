//! The latest requests of each kind. A flood of one kind pushes out only its own, so the rare ones stay longest.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use evenkeel_router::RequestReport;

use crate::auth::Identity;

const KEPT_OF_EACH_KIND: usize = 1000;
/// Answers that needed no help are of one kind up to each of these many seconds, and of another beyond the last.
const SPEEDS: [u64; 4] = [1, 4, 16, 64];
/// Those, and requests that were rescued, were given up on, failed, or were refused without a call.
const KINDS: usize = SPEEDS.len() + 5;
const MOST_LISTED: usize = 1000;

#[derive(Default)]
pub(super) struct RecentRequests([VecDeque<Box<RequestReport>>; KINDS]);

fn kind(report: &RequestReport) -> usize {
    match report.error {
        Some("cancelled") => 0,
        Some(_) if report.attempts.is_empty() => 1,
        Some(_) => 2,
        None if report.was_rescued => 3,
        None => 4 + SPEEDS.partition_point(|&seconds| seconds <= report.elapsed.as_secs()),
    }
}

impl RecentRequests {
    /// Returns the request that it has pushed out.
    pub(super) fn add(&mut self, report: Box<RequestReport>) -> Option<Box<RequestReport>> {
        let kept = &mut self.0[kind(&report)];
        let oldest = if kept.len() == KEPT_OF_EACH_KIND { kept.pop_front() } else { None };
        kept.push_back(report);
        oldest
    }

    pub(super) fn search(&self, viewer: &Identity, search: &Search) -> Vec<RequestReport> {
        let all = self.0.iter().flatten().map(|report| &**report);
        let mut found: Vec<_> = all.filter(|report| viewer.may_see(report.sender)).collect();
        if let Some(client) = &search.client {
            keep_named(&mut found, client, |report| report.client.as_deref());
        }
        if let Some(model) = &search.model {
            keep_named(&mut found, model, |report| report.model.as_deref());
        }
        found.retain(|report| search.matches(report));
        let rank = |report: &&RequestReport| {
            Reverse((search.is_by_slowness.then_some(report.elapsed), report.arrived))
        };
        if found.len() > search.limit {
            found.select_nth_unstable_by_key(search.limit, rank);
            found.truncate(search.limit);
        }
        found.sort_unstable_by_key(rank);
        found.into_iter().cloned().collect()
    }
}

/// Keeps the requests that have exactly this name, or else those whose name holds it, in any case.
fn keep_named(found: &mut Vec<&RequestReport>, wanted: &str, name: fn(&RequestReport) -> Option<&str>) {
    if found.iter().any(|report| name(report) == Some(wanted)) {
        found.retain(|report| name(report) == Some(wanted));
    } else {
        let part = wanted.to_lowercase();
        found.retain(|report| name(report).is_some_and(|name| name.to_lowercase().contains(&part)));
    }
}

/// The query of `/_evenkeel/requests`.
#[derive(Default)]
pub(crate) struct Search {
    pub(super) id: Option<String>,
    pub(super) client: Option<String>,
    pub(super) model: Option<String>,
    pub(super) since: Option<SystemTime>,
    pub(super) until: Option<SystemTime>,
    pub(super) outcome: Option<fn(&RequestReport) -> bool>,
    pub(super) is_by_slowness: bool,
    pub(super) limit: usize,
}

impl Search {
    /// The error says what is wrong, and quotes nothing that the caller sent.
    pub(crate) fn parse(query: &str) -> Result<Self, &'static str> {
        let mut search = Self { limit: 50, ..Self::default() };
        let time = |text: &str| {
            humantime::parse_rfc3339_weak(text)
                .map_err(|_| "`since` and `until` must be times in UTC, such as 2026-03-01T14:02:00Z")
        };
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*name, &*value) {
                ("id", id) => search.id = Some(id.to_owned()),
                ("client", client) => search.client = Some(client.to_owned()),
                ("model", model) => search.model = Some(model.to_owned()),
                ("since", text) => search.since = Some(time(text)?),
                ("until", text) => search.until = Some(time(text)?),
                ("only", "failed") => search.outcome = Some(|report| report.error.is_some()),
                ("only", "rescued") => search.outcome = Some(|report| report.was_rescued),
                ("only", _) => return Err("`only` must be failed or rescued"),
                ("sort", order @ ("slowest" | "newest")) => search.is_by_slowness = order == "slowest",
                ("sort", _) => return Err("`sort` must be slowest or newest"),
                ("limit", count) => {
                    let count = count.parse().ok().filter(|count| (1..=MOST_LISTED).contains(count));
                    search.limit = count.ok_or("`limit` must be from 1 to 1000")?;
                }
                // A client key may come in the query.
                ("key", _) => {}
                _ => {
                    return Err(
                        "the query may have only `id`, `client`, `model`, `since`, `until`, `only`, `sort` and `limit`",
                    );
                }
            }
        }
        Ok(search)
    }

    fn matches(&self, report: &RequestReport) -> bool {
        let has_id = |id: &str| report.id.as_str() == id || report.caller_id.as_deref() == Some(id);
        let ran_after =
            |since: SystemTime| since.duration_since(report.date).unwrap_or(Duration::ZERO) <= report.elapsed;
        self.id.as_deref().is_none_or(has_id)
            && self.since.is_none_or(ran_after)
            && self.until.is_none_or(|until| report.date <= until)
            && self.outcome.is_none_or(|fits| fits(report))
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_core::pipeline::RequestId;
    use http::HeaderMap;
    use tokio::time::Instant;

    use super::*;

    fn report(at: &str, seconds: u64, error: Option<&'static str>) -> Box<RequestReport> {
        let new = RequestReport::new(RequestId::random(), &HeaderMap::new(), Instant::now());
        let date = humantime::parse_rfc3339(&format!("2026-03-01T{at}Z")).unwrap();
        Box::new(RequestReport { date, elapsed: Duration::from_secs(seconds), error, ..new })
    }

    fn seconds_of(recent: &RecentRequests, query: &str) -> Vec<u64> {
        let found = recent.search(&Identity::Admin, &Search::parse(query).unwrap());
        found.iter().map(|report| report.elapsed.as_secs()).collect()
    }

    #[test]
    fn a_slow_or_failed_request_outlives_a_flood_and_is_found_by_its_time() {
        let mut recent = RecentRequests::default();
        for (at, seconds, error) in
            [("14:01:55", 9, None), ("14:02:30", 2, Some("timeout")), ("15:00:00", 30, None)]
        {
            recent.add(report(at, seconds, error));
        }
        for _ in 0..10 * KEPT_OF_EACH_KIND {
            recent.add(report("14:02:10", 0, None));
        }
        assert_eq!(recent.0.iter().flatten().count(), KEPT_OF_EACH_KIND + 3);
        let minute = "since=2026-03-01T14:02:00Z&until=2026-03-01T14%3A03%3A00.000Z";
        assert_eq!(seconds_of(&recent, &format!("{minute}&sort=slowest&limit=3")), [9, 2, 0]);
        assert_eq!(seconds_of(&recent, "only=failed"), [2]);
    }

    #[test]
    fn part_of_a_name_is_enough_and_a_whole_name_finds_only_itself() {
        let mut recent = RecentRequests::default();
        for (seconds, client, model) in
            [(1, "search", "gpt-6"), (2, "search-batch", "gpt-6-luna"), (3, "Support", "claude")]
        {
            let mut one = report("14:00:00", seconds, None);
            one.client = Some(client.into());
            one.model = Some(model.into());
            recent.add(one);
        }
        for (query, expected) in [
            ("client=sea", &[2, 1][..]),
            ("client=search", &[1]),
            ("client=sUP", &[3]),
            ("model=gpt", &[2, 1]),
            ("client=s&model=luna", &[2]),
            ("model=gemini", &[]),
        ] {
            assert_eq!(seconds_of(&recent, &format!("{query}&sort=slowest")), expected, "{query}");
        }
    }

    #[test]
    fn a_bad_query_names_its_fault() {
        for (query, fault) in
            [("since=14:02", "`since`"), ("limit=0", "`limit`"), ("only=all", "`only`"), ("q=1", "`id`")]
        {
            assert!(Search::parse(query).err().unwrap().contains(fault), "{query}");
        }
    }
}
