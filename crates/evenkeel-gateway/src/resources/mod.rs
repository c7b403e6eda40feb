//! Limits on the process's own memory and connections, and the eviction of stalled callers that hold them.

mod buffers;
mod callers;
pub mod replies;
#[cfg(test)]
mod tests;

pub use buffers::{Buffers, Hold};
pub use callers::{Caller, Callers, Phase};

/// Has the client count replies for their callers, and take a stalled caller's descriptor when there is no other.
pub const CLIENT_HOOKS: evenkeel_client::Hooks = evenkeel_client::Hooks {
    on_reply: replies::meter,
    free_descriptor: || {
        Box::pin(async {
            match Caller::current() {
                Some(caller) => caller.callers.evict(|_| true).await,
                None => false,
            }
        })
    },
};
