//! The JSON messages between a member and the script. In field names, a `line` is a deployment's queue. Members of
//! different releases share keys and channels, so a change that an older one would misread needs a new [`VERSION`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Part of every key's and channel's name.
pub(super) const VERSION: u32 = 1;

pub(super) const SCRIPT: &str = concat!(
    include_str!("script/start.lua"),
    include_str!("script/turns.lua"),
    include_str!("script/line.lua"),
    include_str!("script/gates.lua"),
    include_str!("script/members.lua"),
);

/// Requests, then tokens.
pub(super) type Amounts = [f64; 2];

/// A deployment's limits. Zero is no limit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct SharedLimits {
    pub(super) line: String,
    pub(super) concurrency: u32,
    pub(super) per_minute: [u64; 2],
    pub(super) burst_ms: f64,
}

/// All that one call needs of the fleet.
#[derive(Clone, Debug, Serialize)]
pub(super) struct ClaimRequest {
    pub(super) id: u64,
    pub(super) terms: SharedLimits,
    pub(super) cost: Amounts,
}

#[derive(Debug, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub(super) enum Command {
    /// Starts a session, and drops the claims of the last. `members` is how many there were then.
    Join {
        members: u32,
    },
    /// Renews this member's lease, and removes the members whose lease has expired.
    Beat,
    Leave,
    /// Joins a queue, unless the rates alone would make the call wait longer than it may.
    Ask {
        claim: ClaimRequest,
        patience_ms: f64,
        /// In hexadecimal, since Lua has no integer so large.
        client: String,
        weight: u32,
        is_low: bool,
    },
    /// Counts a call that began before this session.
    Resume {
        claim: ClaimRequest,
    },
    /// Ends a claim, whether it is waiting or running.
    Release {
        id: u64,
        unused: Amounts,
    },
    /// Renews leases, and serves the queue.
    Tend {
        terms: SharedLimits,
        renew: Vec<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        first_waiting: Option<u64>,
    },
    /// Lowers the rates' allowances to what an outage has left of them.
    Drain {
        terms: SharedLimits,
        levels: Amounts,
    },
    /// Blocks a gate for a while, or opens it.
    Gate {
        gate: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        left_ms: Option<f64>,
    },
}

/// Comes in the reply to a batch, or on a channel when another member's batch gave rise to it.
#[derive(Debug, Deserialize)]
#[serde(tag = "news", rename_all = "snake_case")]
pub(super) enum Update {
    Granted {
        line: String,
        id: u64,
    },
    Queued {
        line: String,
        id: u64,
        wait_ms: f64,
    },
    Late {
        line: String,
        id: u64,
        wait_ms: f64,
    },
    /// This member's claim is first in the queue, and the rates will allow it then.
    Wake {
        line: String,
        in_ms: f64,
    },
    Levels {
        line: String,
        levels: Amounts,
    },
    Members {
        count: u32,
    },
    Gate {
        gate: String,
        left_ms: Option<f64>,
        from: String,
    },
    /// The server has lost this session or some of its state.
    Forgotten,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

pub(super) fn to_ms(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

pub(super) fn from_ms(count: f64) -> Duration {
    evenkeel_core::time::seconds(count / 1000.0)
}
