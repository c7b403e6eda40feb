//! What a caller needs to read a queued call's reply.

use std::fmt;

use anyhow::{Result, anyhow};

use super::lanes::LaneId;

/// A lane, a line's number in it and a secret. With the secret, even callers that have no key cannot read each other's replies.
pub(super) struct JobToken {
    pub(super) lane: LaneId,
    pub(super) line: i64,
    secret: u128,
}

impl JobToken {
    pub(super) fn new(lane: LaneId) -> Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|cause| anyhow!("the system gives no random numbers: {cause}"))?;
        Ok(Self { lane, line: 0, secret: u128::from_le_bytes(secret) })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '-');
        let (line, secret) = (parts.next()?.parse().ok()?, u128::from_str_radix(parts.next()?, 16).ok()?);
        let lane = parts.next().map(|lane| u64::from_str_radix(lane, 16)).transpose().ok()?;
        Some(Self { lane: lane.map(LaneId).unwrap_or_default(), line, secret })
    }

    /// What the store keeps. Neither the secret nor the client key can be worked out from it.
    pub(super) fn owner(&self, client_key: Option<blake3::Hash>) -> String {
        let key = client_key.map_or([0; 32], Into::into);
        blake3::keyed_hash(&key, &self.secret.to_le_bytes()).to_string()
    }
}

impl fmt::Display for JobToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}-{:016x}", self.line, self.secret, self.lane.0)
    }
}
