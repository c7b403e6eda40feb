//! The ledger, which keeps what must outlast a process.

use std::sync::Arc;

/// Where something that a provider stores was made, and for which named client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) deployment: Arc<str>,
    pub(crate) owner: Option<Arc<str>>,
}

/// Why the ledger cannot be read now.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable(pub(crate) String);

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// The default one keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct Ledger(());

impl Ledger {
    /// Notes where `id` was made, without waiting. The first record of an id stands.
    pub(crate) fn record_origin(&self, _id: u128, _origin: Origin) {}

    /// The origin of each of `ids`, in order.
    pub(crate) async fn origins(&self, ids: &[u128]) -> Result<Vec<Option<Origin>>, Unreadable> {
        Ok(vec![None; ids.len()])
    }

    /// Waits until all that has been recorded is written, or until the store has failed to answer.
    pub async fn flush(&self) {}
}
