//! Named clients.

use std::sync::Arc;

use evenkeel_core::pipeline::{Client, ClientSettings};

use super::{Router, RouterBuilder};

/// Adds a named client.
pub fn add_client(mut builder: RouterBuilder, client: ClientSettings) -> RouterBuilder {
    builder.clients.push(client);
    builder
}

/// The named client, for `CallOptions::named_client`.
pub fn client(router: &Router, name: &str) -> Option<Arc<Client>> {
    router.table.clients.get(name).cloned()
}
