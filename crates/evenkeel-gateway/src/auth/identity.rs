//! Who sent a request, and so what they may see.

use std::sync::Arc;

use evenkeel_core::pipeline::Client;

#[derive(Clone)]
pub(crate) enum Identity {
    /// The gateway has no client keys, or belongs to one program.
    Anyone,
    Admin,
    /// The hash of a key from `client_keys_env`.
    Key(blake3::Hash),
    Client(Arc<Client>),
}

/// A named client stays the same one when its key is replaced.
fn name_hash(name: &str) -> blake3::Hash {
    blake3::derive_key("evenkeel client name", name.as_bytes()).into()
}

fn short(hash: &blake3::Hash) -> u64 {
    hash.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// The number that stands for a named client in queues and records.
pub(crate) fn client_id(name: &str) -> u64 {
    short(&name_hash(name))
}

impl Identity {
    pub(crate) fn client(&self) -> Option<&Arc<Client>> {
        if let Self::Client(client) = self { Some(client) } else { None }
    }

    /// Zero for someone who is no client.
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Anyone | Self::Admin => 0,
            Self::Key(key) => short(key),
            Self::Client(client) => client.id,
        }
    }

    /// What its queued calls are kept under.
    pub(crate) fn owner(&self) -> Option<blake3::Hash> {
        match self {
            Self::Anyone | Self::Admin => None,
            Self::Key(key) => Some(*key),
            Self::Client(client) => Some(name_hash(&client.name)),
        }
    }

    /// Whether it may read the record of a request from the client whose id is `sender`.
    pub(crate) fn may_see(&self, sender: u64) -> bool {
        matches!(self, Self::Admin) || self.id() == sender
    }
}
