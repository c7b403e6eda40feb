//! A spend limit as the status and the metrics show it.

use std::time::{Duration, UNIX_EPOCH};

use evenkeel_core::SpendLimit;
use evenkeel_core::spend::unix_seconds;
use evenkeel_core::time::wall_clock;
use serde::Serialize;

const LATELY: Duration = Duration::from_secs(30);
const NEARLY_ALL: f64 = 0.9;

/// The last request that a limit refused.
#[derive(Clone, Copy)]
pub(super) struct MoneyRefusal {
    /// The gateway's uptime.
    pub(super) at: Duration,
    pub(super) has_answered_since: bool,
}

/// The fields are keys in the status JSON.
#[derive(Serialize)]
pub(super) struct Budget {
    pub(super) dollars: f64,
    pub(super) spent: f64,
    /// A call is refused if it might not fit, so a limit is used up a little before all of it is spent.
    pub(super) used_up: bool,
    per: &'static str,
    resets_at: String,
}

impl Budget {
    pub(super) fn new(limit: &SpendLimit, refusal: Option<MoneyRefusal>, uptime: Duration) -> Self {
        let (dollars, spent, now) = (limit.limit(), limit.spent(), unix_seconds(wall_clock()));
        let period = limit.period().around(now);
        let refuses = refusal.is_some_and(|refusal| {
            let age = uptime.saturating_sub(refusal.at);
            let is_of_this_period = age.as_secs() <= now - period.start;
            let refuses_all = age < LATELY && !refusal.has_answered_since;
            is_of_this_period && (spent >= NEARLY_ALL * dollars || refuses_all)
        });
        let resets_at = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(period.end));
        Self {
            dollars,
            spent,
            used_up: spent >= dollars || refuses,
            per: limit.period().name(),
            resets_at: resets_at.to_string(),
        }
    }
}
