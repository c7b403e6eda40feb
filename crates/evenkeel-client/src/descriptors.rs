//! A budget for sockets, below the limit on file descriptors, so that files and probes always find one.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// `ENFILE` and `EMFILE`, which have no `ErrorKind`.
const NONE_LEFT: [i32; 2] = [23, 24];

// The operating system's limit is for the whole process, so these are too.
static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static CLAIMED: AtomicUsize = AtomicUsize::new(0);

/// How the process's descriptors are divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shares {
    /// The most for callers' connections, which leaves some for the providers that they call.
    pub callers: usize,
    /// For connections past the limit, which are served only the gateway's own routes.
    pub surplus: usize,
    /// For callers and providers together.
    sockets: usize,
}

impl Shares {
    pub fn of(limit: usize) -> Self {
        let files = (limit / 8).clamp(24, 256);
        let surplus = (limit / 16).clamp(1, 256);
        let sockets = limit.saturating_sub(files + surplus).max(2);
        Self { callers: sockets - sockets.div_ceil(4), surplus, sockets }
    }
}

/// Raises the soft limit to the hard one, and holds sockets to their share of it from now on.
pub fn divide() -> Shares {
    let limit = rlimit::increase_nofile_limit(u64::MAX).ok().and_then(|limit| limit.try_into().ok());
    let shares = Shares::of(limit.unwrap_or(usize::MAX));
    BUDGET.store(shares.sockets, Relaxed);
    shares
}

/// One socket's place in the budget.
pub struct Claim(());

impl Claim {
    pub fn new() -> Option<Self> {
        let before = CLAIMED.fetch_add(1, Relaxed);
        // Dropping it gives the place back.
        let claim = Self(());
        (before < BUDGET.load(Relaxed)).then_some(claim)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.fetch_sub(1, Relaxed);
    }
}

pub fn are_all_claimed() -> bool {
    CLAIMED.load(Relaxed) >= BUDGET.load(Relaxed)
}

/// The error that the system gives when it has no descriptor left.
pub fn exhausted() -> io::Error {
    io::Error::from_raw_os_error(NONE_LEFT[1])
}

pub fn is_exhaustion(error: &io::Error) -> bool {
    error.raw_os_error().is_some_and(|code| NONE_LEFT.contains(&code))
}
