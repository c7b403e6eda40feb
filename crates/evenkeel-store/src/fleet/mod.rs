//! Limits, gates and spend that several processes share through Redis or Valkey.
//!
//! Calls never talk to the server. They write to the [`LocalState`]. One task, in [`sync`], sends the changes to
//! one atomic script and applies the updates that come back. The local state holds everything that this member has
//! claimed, so it can serve calls alone in an outage, and can restore a server that comes back empty. Money goes
//! through the [`ledger`] instead.

mod builder;
mod gate_cache;
mod ledger;
mod limiter;
mod local_state;
mod pool;
mod protocol;
mod server;
mod sync;
mod usage;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

pub use builder::FleetBuilder;
use gate_cache::{GateCache, Subscription};
use limiter::Limiter;
use local_state::{LocalState, Mode};
use server::Server;

use evenkeel_core::fleet::{FleetLimiter, GateSubscription, Membership};
use evenkeel_core::spend::Ledger;

/// This process's membership of a fleet, which shares limits through Redis or Valkey. Clones are one member.
///
/// Pipelines of the same name share their concurrency, rates, pauses, parking and open breakers across the fleet.
/// All of its spend limits with the same period count against one total. While the server cannot be reached,
/// calls go on within this member's share of each limit. A member that has never read the total makes no paid call.
///
/// ```
/// # mod evenkeel { pub use {evenkeel_core::*, evenkeel_store::fleet::Fleet}; }
/// use evenkeel::{Fleet, Pipeline};
///
/// let fleet = Fleet::builder("redis://127.0.0.1:6379").namespace("checkout").build()?;
/// let pipeline = Pipeline::builder("gpt-4o").concurrency(8, 32).fleet(&fleet).build()?;
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Fleet {
    member: Arc<Member>,
    ledger: Ledger,
    /// The sync task leaves the fleet when this is set, and ends when the last clone is dropped.
    is_leaving: watch::Sender<bool>,
}

/// The state that calls and the sync task share.
struct Member {
    id: String,
    server: Server,
    local: Mutex<LocalState>,
    gate_cache: GateCache,
    has_link: AtomicBool,
}

impl Fleet {
    /// Starts building a member of the fleet at `url`: `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://`
    /// for TLS. The password appears in no error, log or `Debug` output.
    pub fn builder(url: impl Into<String>) -> FleetBuilder {
        FleetBuilder::new(url.into())
    }

    fn new(server: Server) -> Self {
        // Not `fastrand`, which a program may have seeded alike in every replica.
        let id = format!("{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        let member = Member {
            id,
            server,
            local: Mutex::default(),
            gate_cache: GateCache::default(),
            has_link: false.into(),
        };
        let member = Arc::new(member);
        let ledger = Ledger::new(ledger::RedisStore::new(member.clone()));
        Self { member, ledger, is_leaving: watch::Sender::new(false) }
    }

    /// Whether limits are being shared now. If not, this member uses only its own share of each limit.
    pub fn is_connected(&self) -> bool {
        self.member.local.lock().mode == Mode::Joined
    }

    /// The number of members that the server last reported, this one included.
    pub fn members(&self) -> u32 {
        self.member.local.lock().members
    }

    /// Reports the remaining spend and leaves the fleet permanently. Await it before the process exits. Otherwise
    /// the other members wait for the lease to expire, and count the last calls at their reserved cost. It gives up
    /// if the server does not answer.
    pub async fn leave(&self) {
        self.ledger.flush().await;
        self.is_leaving.send_replace(true);
        let mut is_sharing = self.member.local.lock().is_sharing.subscribe();
        let _ = is_sharing.wait_for(|is_sharing| !is_sharing).await;
    }

    /// Starts the sync task on the current runtime, unless it is already running or there is no runtime.
    fn start(&self) {
        if !self.member.has_link.load(Relaxed)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !self.member.has_link.swap(true, Relaxed)
        {
            runtime.spawn(sync::run(self.member.clone(), self.is_leaving.subscribe()));
        }
    }
}

#[doc(hidden)]
impl Membership for Fleet {
    fn limiter(
        &self,
        name: &str,
        concurrency: Option<u32>,
        per_minute: [Option<u64>; 2],
        burst: Duration,
    ) -> Arc<dyn FleetLimiter> {
        Arc::new(Limiter::new(self, name, concurrency, per_minute, burst))
    }

    fn subscribe(&self, account: &[&[u8]], scope: &[&[u8]]) -> Box<dyn GateSubscription> {
        Box::new(Subscription::new(self, account, scope))
    }

    fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = &self.member.server;
        f.debug_struct("Fleet").field("server", &server.address).field("keys", &server.prefix).finish()
    }
}
