//! The eviction of stalled callers that hold the process's memory and connections.

mod callers;
#[cfg(test)]
mod tests;

pub use callers::{Caller, Callers, Phase};

/// Has the client take a stalled caller's descriptor when there is no other.
pub const CLIENT_HOOKS: evenkeel_client::Hooks = evenkeel_client::Hooks {
    free_descriptor: || {
        Box::pin(async {
            match Caller::current() {
                Some(caller) => caller.callers.evict(|_| true).await,
                None => false,
            }
        })
    },
};
