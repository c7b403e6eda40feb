//! What one attempt shows about a deployment. The health model learns from nothing else.

use std::time::Duration;

use crate::error::Culprit;
use crate::{Error, ErrorKind};

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Provider,
    /// The key, or its account's limits.
    Key,
    Model,
    /// The tier that the request asked for.
    Tier,
    /// The request, or what the model made of it.
    Request,
    /// A pooled connection had died while it was idle.
    Connection,
    /// This process, or a limit of its own.
    Host,
}

/// A failure, without its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) blame: Blame,
    pub(crate) kind: ErrorKind,
    pub(crate) status: Option<u16>,
    pub(crate) is_unsent: bool,
    pub(crate) named_wait: Option<Duration>,
}

impl Fault {
    pub(crate) fn of(error: &Error) -> Self {
        let kind = error.kind();
        let blame = match (error.culprit(), kind) {
            (Culprit::StaleConnection, _) => Blame::Connection,
            (Culprit::FlexTier, _) => Blame::Tier,
            (Culprit::Provider, ErrorKind::Auth | ErrorKind::QuotaExhausted | ErrorKind::RateLimited) => {
                Blame::Key
            }
            (Culprit::Provider, ErrorKind::ModelNotFound) => Blame::Model,
            (Culprit::Provider, kind) if kind.is_retryable() => Blame::Provider,
            (Culprit::Provider | Culprit::Model, _) => Blame::Request,
            _ => Blame::Host,
        };
        Self {
            blame,
            kind,
            status: error.status(),
            is_unsent: error.is_unsent(),
            named_wait: error.named_wait(),
        }
    }

    /// Whether the provider turned the call away unread, for lack of room. That is not billed.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(self.kind, ErrorKind::RateLimited | ErrorKind::Overloaded) && self.blame != Blame::Host
    }
}

/// How far an attempt got with its answer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Output {
    /// Zero if that is not known.
    pub(crate) tokens: u64,
    /// The longest wait between two of a stream's tokens.
    pub(crate) longest_gap: Duration,
}

/// How an attempt ended. Each has exactly one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Observation {
    Answered(Output),
    Failed(Fault),
    /// Its caller hung up, or reached its own deadline.
    Abandoned(Output),
    /// Another attempt answered its request.
    Outrun,
}
