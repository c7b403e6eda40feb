//! Who sent a request, and so what they may see.

use std::sync::Arc;

use evenkeel_core::pipeline::Client;
use evenkeel_router::client_hash;

#[derive(Clone)]
pub(crate) enum Identity {
    /// The gateway has no client keys, or belongs to one program.
    Anyone,
    Admin,
    /// The hash of a key from `client_keys_env`.
    Key(blake3::Hash),
    Client(Arc<Client>),
}

impl Identity {
    pub(crate) fn client(&self) -> Option<&Arc<Client>> {
        if let Self::Client(client) = self { Some(client) } else { None }
    }

    /// Zero for someone who is no client.
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Anyone | Self::Admin => 0,
            Self::Key(key) => key.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes),
            Self::Client(client) => client.id,
        }
    }

    /// What its queued calls are kept under.
    pub(crate) fn owner(&self) -> Option<blake3::Hash> {
        match self {
            Self::Anyone | Self::Admin => None,
            Self::Key(key) => Some(*key),
            Self::Client(client) => Some(client_hash(&client.name).into()),
        }
    }

    /// Whether it may read the record of a request from the client whose id is `sender`.
    pub(crate) fn may_see(&self, sender: u64) -> bool {
        matches!(self, Self::Admin) || self.id() == sender
    }
}
