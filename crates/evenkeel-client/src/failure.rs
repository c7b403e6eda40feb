//! What went wrong on a connection, and what that proves about the request.

use std::io;
use std::time::Duration;

use evenkeel::{Error, ErrorKind};
use evenkeel_core::error::{Culprit, blame};

use crate::descriptors;
use crate::origin::Origin;

/// A connection that was dead before we wrote to it says so within a round trip.
const PROMPTLY: Duration = Duration::from_secs(1);
/// Nothing on the path forgets a connection sooner, so an earlier reset is the provider's own failure.
pub const LONG_IDLE: Duration = Duration::from_secs(1);

pub struct ConnectionError {
    what: &'static str,
    cause: anyhow::Error,
    evidence: Evidence,
}

#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    /// The request never left, or the server stated that it did not process it.
    Unsent,
    /// The server closed the connection in good order, with no reply.
    Closed,
    /// The connection was reset, with no reply.
    Reset,
    None,
}

impl ConnectionError {
    pub fn connecting(cause: anyhow::Error) -> Self {
        Self { what: "cannot connect to", cause, evidence: Evidence::Unsent }
    }

    pub fn unsent(cause: hyper::Error) -> Self {
        Self { what: "cannot send to", cause: cause.into(), evidence: Evidence::Unsent }
    }

    pub fn before_reply(cause: hyper::Error) -> Self {
        Self { what: "no reply from", evidence: evidence_in(&cause), cause: cause.into() }
    }

    pub fn during_reply(cause: hyper::Error) -> Self {
        Self { what: "broken reply from", cause: cause.into(), evidence: Evidence::None }
    }

    pub fn is_unsent(&self) -> bool {
        self.evidence == Evidence::Unsent
    }

    pub fn lacks_descriptors(&self) -> bool {
        self.cause.chain().filter_map(|cause| cause.downcast_ref()).any(descriptors::is_exhaustion)
    }

    /// Whether a connection that had been `idle` and failed `after` the send was dead beforehand.
    pub fn was_stale(&self, idle: Duration, after: Duration) -> bool {
        match self.evidence {
            Evidence::Unsent => true,
            Evidence::Closed => after < PROMPTLY,
            Evidence::Reset => after < PROMPTLY && idle >= LONG_IDLE,
            Evidence::None => false,
        }
    }

    /// The message has the host and the innermost cause, so nothing of the path, the query or a header.
    pub fn into_error(self, origin: &Origin) -> Error {
        if self.lacks_descriptors() {
            let message = format!(
                "evenkeel has no file descriptor left to reach {origin}; raise its limit (`ulimit -n`)"
            );
            return blame(Error::new(ErrorKind::Overloaded, message).unsent(), Culprit::Host);
        }
        let unsent = self.is_unsent();
        let message = format!("{} {origin}: {}", self.what, self.cause.root_cause());
        let error = Error::new(ErrorKind::Network, message).with_source(self.cause);
        if unsent { error.unsent() } else { error }
    }
}

fn evidence_in(error: &hyper::Error) -> Evidence {
    if error.is_incomplete_message() {
        return Evidence::Closed;
    }
    for cause in anyhow::Chain::new(error) {
        if let Some(h2) = cause.downcast_ref::<h2::Error>().filter(|h2| h2.is_remote()) {
            // RFC 9113, section 8.7: both promise that the stream was not processed.
            let graceful = h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR);
            if graceful || h2.reason() == Some(h2::Reason::REFUSED_STREAM) {
                return Evidence::Unsent;
            }
        }
        let inside_h2 = cause.downcast_ref::<h2::Error>().and_then(h2::Error::get_io);
        match cause.downcast_ref::<io::Error>().or(inside_h2).map(io::Error::kind) {
            Some(io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe) => return Evidence::Closed,
            Some(io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted) => {
                return Evidence::Reset;
            }
            _ => {}
        }
    }
    Evidence::None
}
