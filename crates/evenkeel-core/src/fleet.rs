//! What a pipeline asks of a fleet, which is several processes that share their limits.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::policy::fair_queue::Turn;
use crate::policy::priority::Priority;
use crate::policy::quota::{Cost, Unit};
use crate::spend::Ledger;

/// This process's membership of a fleet. `evenkeel::Fleet` is the one that works through Redis.
pub trait Membership: Debug + Send + Sync + 'static {
    /// A handle on the limits that are shared under `name`. `per_minute` is the requests and the tokens.
    fn limiter(
        &self,
        name: &str,
        concurrency: Option<u32>,
        per_minute: [Option<u64>; 2],
        burst: Duration,
    ) -> Arc<dyn FleetLimiter>;

    /// `account` names what pauses and parking apply to, and `scope` what the breaker does.
    fn subscribe(&self, account: &[&[u8]], scope: &[&[u8]]) -> Box<dyn GateSubscription>;

    /// The ledger that the whole fleet's spend is kept in.
    fn ledger(&self) -> &Ledger;
}

/// One deployment's handle on the limits that the fleet shares.
pub trait FleetLimiter: Debug + Send + Sync {
    /// Whether it has any limit.
    fn limits_traffic(&self) -> bool;

    /// How many of this member's calls of that priority or a higher one have been told to wait.
    fn queued(&self, down_to: Priority) -> u32;

    /// Each rate's unit, what the fleet had left of it when last heard, and its size.
    fn levels(&self, now: Instant) -> Vec<(Unit, f64, f64)>;

    /// Asks for a permit and the rates together.
    fn claim(self: Arc<Self>, ask: Ask, now: Instant) -> (Box<dyn Claim>, watch::Receiver<ClaimStatus>);
}

/// What one call needs, and how it may wait.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub cost: Cost,
    pub turn: Turn,
    pub arrived: Instant,
    pub gives_up_at: Instant,
    /// How many of this member's calls may wait.
    pub room: u32,
}

/// A place in the fleet's queue, and later what was granted. Dropping it releases everything that was not used.
pub trait Claim: Debug + Send + Sync {
    /// Notes the tokens of a call that was sent and has ended.
    fn settle(&mut self, tokens: u64);
}

/// What has become of a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimStatus {
    Asked,
    /// The rates will hold it for at least this long.
    Queued(Duration),
    /// This member's queue is full, and its rates would hold a call for this long.
    Shed(Duration),
    Granted,
    /// The rates would hold it for longer than it may wait.
    Late(Duration),
}

/// One scope's view of the gates that the fleet shares.
pub trait GateSubscription: Debug + Send + Sync {
    /// The gates that have been blocked until some time, or opened, since the last call.
    fn updates(&self) -> Vec<(Gate, Option<Instant>)>;

    /// Tells the fleet that `gate` is blocked until then, or is open again, unless the fleet already knows.
    fn announce(&self, gate: Gate, until: Option<Instant>, now: Instant);
}

/// The things that can block a scope's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Pause,
    Parking,
    Breaker,
    /// It blocks only low calls, and only from the last fifth of what was learned.
    Headroom,
}

impl Gate {
    pub const ALL: [Self; 4] = [Self::Pause, Self::Parking, Self::Breaker, Self::Headroom];
}
