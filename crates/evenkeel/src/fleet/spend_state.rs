//! What this member has spent and knows of the fleet's spend, overall and for each client.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};

use super::protocol::{Per, SeenTotal, SpendRequest, Step, TotalName};
use crate::spend::{Nanos, Owner, unix_seconds};
use crate::time::wall_clock;
use crate::{Period, SpendLimit};

const PERIODS: [(Period, Per); 4] = [
    (Period::Hour, Per::Hour),
    (Period::Day, Per::Day),
    (Period::Week, Per::Week),
    (Period::Month, Per::Month),
];

/// How many clients' totals are refreshed at each heartbeat. The server checks every claim against the true total.
const CLIENTS_AT_A_BEAT: usize = 16;

#[derive(Default)]
pub(super) struct SpendStates {
    totals: BTreeMap<TotalName, SpendState>,
    /// Weak, because a limit keeps its file locked for as long as it lives.
    limits: BTreeMap<Owner, Vec<Weak<SpendLimit>>>,
    last_refreshed: Option<TotalName>,
}

struct SpendState {
    period: Period,
    seen: SeenTotal,
    /// All that this member has ever spent. It only grows, so the server can tell what is new in it.
    own: Nanos,
    held: Nanos,
    held_by_others: f64,
}

impl SpendState {
    fn unreported(&self) -> f64 {
        (self.own as f64 - self.seen.counted).max(0.0)
    }

    fn report(&self, total: &TotalName, is_joining: bool) -> Step {
        Step::Spend { total: total.clone(), own: self.own, seen: self.seen, is_joining }
    }

    /// Starts a new period by this member's clock, when the server's is not available.
    fn roll_over(&mut self) {
        let now = unix_seconds(wall_clock());
        if now >= self.seen.ends {
            self.seen = SeenTotal {
                ends: self.period.around(now).end,
                counted: self.own as f64,
                ..SeenTotal::default()
            };
        }
    }
}

impl SpendStates {
    /// Has `limit` follow the fleet's total from now on.
    pub(super) fn add(&mut self, limit: &Arc<SpendLimit>) {
        let owner = self.money(limit, 0, 0).total.client;
        let limits = self.limits.entry(owner).or_default();
        limits.retain(|limit| limit.strong_count() > 0);
        limits.push(Arc::downgrade(limit));
    }

    /// What to ask the fleet for. A new [`SpendState`] starts from the limit's own total, which may come from its
    /// file.
    pub(super) fn money(&mut self, limit: &SpendLimit, known: Nanos, likely: Nanos) -> SpendRequest {
        let snapshot = limit.snapshot(wall_clock());
        let (period, per) =
            PERIODS.into_iter().find(|(period, _)| *period == snapshot.per).unwrap_or(PERIODS[0]);
        let total = TotalName { client: snapshot.owner, per };
        self.totals.entry(total.clone()).or_insert_with(|| {
            let seen =
                SeenTotal { ends: snapshot.ends, spent: snapshot.spent as f64, ..SeenTotal::default() };
            SpendState { period, seen, own: 0, held: 0, held_by_others: 0.0 }
        });
        SpendRequest { total, limit: snapshot.limit, known, likely: likely.min(snapshot.limit) }
    }

    pub(super) fn hold(&mut self, money: &SpendRequest) {
        if let Some(state) = self.totals.get_mut(&money.total) {
            state.held = state.held.saturating_add(money.likely);
        }
    }

    /// Replaces a hold with what the call cost, and gives the report of that.
    pub(super) fn settle(&mut self, money: &SpendRequest, cost: Nanos, is_alone: bool) -> Option<Step> {
        let state = self.totals.get_mut(&money.total)?;
        if is_alone {
            state.roll_over();
        }
        (state.held, state.own) = (state.held.saturating_sub(money.likely), state.own.saturating_add(cost));
        Some(state.report(&money.total, false))
    }

    /// Whether the limit would hold if every member had spent as much since the server was last heard.
    pub(super) fn fits_share(&mut self, money: &SpendRequest, members: u32) -> bool {
        // The only member's share is the limit itself, which `SpendLimit` keeps.
        let Some(state) = self.totals.get_mut(&money.total).filter(|_| members > 1) else { return true };
        state.roll_over();
        let share = (money.limit as f64 - state.seen.spent - state.held_by_others) / f64::from(members);
        let taken = state.unreported() + state.held as f64;
        taken < share && taken + money.known as f64 <= share
    }

    pub(super) fn roll_over(&mut self) {
        self.totals.values_mut().for_each(SpendState::roll_over);
    }

    pub(super) fn reports(&self, is_joining: bool) -> impl Iterator<Item = Step> {
        self.totals.iter().map(move |(total, state)| state.report(total, is_joining))
    }

    /// The reports for one heartbeat: the overall totals, and the next few clients' in turn.
    pub(super) fn reports_due(&mut self) -> Vec<Step> {
        let overall = self.totals.iter().take_while(|(total, _)| total.client.is_none());
        let after = self.last_refreshed.take().map_or(Unbounded, Excluded);
        let clients = self.totals.range((after, Unbounded)).filter(|(total, _)| total.client.is_some());
        let clients: Vec<_> = clients.take(CLIENTS_AT_A_BEAT).collect();
        self.last_refreshed = clients.get(CLIENTS_AT_A_BEAT - 1).map(|(total, _)| (*total).clone());
        overall.chain(clients).map(|(total, state)| state.report(total, false)).collect()
    }

    pub(super) fn hear(&mut self, total: &TotalName, seen: SeenTotal, held_by_others: f64) {
        if let Some(state) = self.totals.get_mut(total) {
            (state.seen, state.held_by_others) = (seen, held_by_others);
        }
        if total.client.is_some() {
            self.update_limits(&total.client);
        }
    }

    /// Brings `owner`'s limits up to the fleet's total, so that they show it, and refuse calls without asking.
    pub(super) fn update_limits(&self, owner: &Owner) {
        let (now, name) = (wall_clock(), |per| TotalName { client: owner.clone(), per });
        for limit in self.limits.get(owner).into_iter().flatten().filter_map(Weak::upgrade) {
            for (_, state) in self.totals.range(name(Per::Hour)..=name(Per::Month)) {
                limit.raise(
                    state.period,
                    state.seen.ends,
                    (state.seen.spent + state.unreported()) as Nanos,
                    now,
                );
            }
        }
    }
}
