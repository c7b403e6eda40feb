//! What this member has spent and knows of the fleet's spend, for each length of period.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::protocol::{Per, SeenTotal, SpendRequest, Step};
use crate::spend::{Nanos, unix_seconds};
use crate::time::wall_clock;
use crate::{Period, SpendLimit};

const PERIODS: [(Period, Per); 4] = [
    (Period::Hour, Per::Hour),
    (Period::Day, Per::Day),
    (Period::Week, Per::Week),
    (Period::Month, Per::Month),
];

#[derive(Default)]
pub(super) struct SpendStates {
    by_period: BTreeMap<Per, SpendState>,
    /// Weak, because a limit keeps its file locked for as long as it lives.
    limits: Vec<Weak<SpendLimit>>,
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

    fn report(&self, per: Per, is_joining: bool) -> Step {
        Step::Spend { per, own: self.own, seen: self.seen, is_joining }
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
        self.limits.retain(|limit| limit.strong_count() > 0);
        self.limits.push(Arc::downgrade(limit));
        self.money(limit, 0, 0);
    }

    /// What to ask the fleet for. A new [`SpendState`] starts from the limit's own total, which may come from its
    /// file.
    pub(super) fn money(&mut self, limit: &SpendLimit, known: Nanos, likely: Nanos) -> SpendRequest {
        let snapshot = limit.snapshot(wall_clock());
        let (period, per) =
            PERIODS.into_iter().find(|(period, _)| *period == snapshot.per).unwrap_or(PERIODS[0]);
        self.by_period.entry(per).or_insert_with(|| {
            let seen =
                SeenTotal { ends: snapshot.ends, spent: snapshot.spent as f64, ..SeenTotal::default() };
            SpendState { period, seen, own: 0, held: 0, held_by_others: 0.0 }
        });
        SpendRequest { per, limit: snapshot.limit, known, likely: likely.min(snapshot.limit) }
    }

    pub(super) fn hold(&mut self, money: SpendRequest) {
        self.by_period
            .entry(money.per)
            .and_modify(|state| state.held = state.held.saturating_add(money.likely));
    }

    /// Replaces a hold with what the call cost, and gives the report of that.
    pub(super) fn settle(&mut self, money: SpendRequest, cost: Nanos, is_alone: bool) -> Option<Step> {
        let state = self.by_period.get_mut(&money.per)?;
        if is_alone {
            state.roll_over();
        }
        (state.held, state.own) = (state.held.saturating_sub(money.likely), state.own.saturating_add(cost));
        Some(state.report(money.per, false))
    }

    /// Whether the limit would hold if every member had spent as much since the server was last heard.
    pub(super) fn fits_share(&mut self, money: SpendRequest, members: u32) -> bool {
        // The only member's share is the limit itself, which `SpendLimit` keeps.
        let Some(state) = self.by_period.get_mut(&money.per).filter(|_| members > 1) else { return true };
        state.roll_over();
        let share = (money.limit as f64 - state.seen.spent - state.held_by_others) / f64::from(members);
        let taken = state.unreported() + state.held as f64;
        taken < share && taken + money.known as f64 <= share
    }

    pub(super) fn roll_over(&mut self) {
        self.by_period.values_mut().for_each(SpendState::roll_over);
    }

    pub(super) fn reports(&self, is_joining: bool) -> impl Iterator<Item = Step> {
        self.by_period.iter().map(move |(&per, state)| state.report(per, is_joining))
    }

    pub(super) fn hear(&mut self, per: Per, seen: SeenTotal, held_by_others: f64) {
        self.by_period
            .entry(per)
            .and_modify(|state| (state.seen, state.held_by_others) = (seen, held_by_others));
    }

    /// Brings each limit up to the fleet's total, so that it shows it, and refuses calls without asking.
    pub(super) fn update_limits(&self) {
        let now = wall_clock();
        for limit in self.limits.iter().filter_map(Weak::upgrade) {
            for state in self.by_period.values() {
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
