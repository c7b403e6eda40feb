//! A router's named clients.

use std::sync::Arc;

use bytes::Bytes;
use evenkeel_core::pipeline::{Client, NamedClient, RequestId};
use evenkeel_core::{ConfigError, ErrorKind};
use http::{Request, Response};

use crate::routing::routes::Routes;
use crate::runtime::Runtime;
use crate::{Body, CallOptions, Router, refusal};

impl Router {
    /// As [`call`](Self::call), under the settings of the [`NamedClient`] of that name. An unknown name gets a 401.
    pub async fn call_as(&self, client: &str, mut request: Request<Bytes>) -> Response<Body> {
        let Some(client) = self.client(client) else {
            let message = format!("there is no client named {client:?}");
            return refusal(&request.into_parts().0, RequestId::random(), 401, ErrorKind::Auth, &message);
        };
        let options = CallOptions::of(request.extensions_mut());
        options.client = client.id;
        options.named_client = Some(client);
        self.call(request).await
    }

    #[doc(hidden)]
    pub fn client(&self, name: &str) -> Option<Arc<Client>> {
        self.table.clients.get(name).cloned()
    }
}

/// A named client stays the same one when its key is replaced.
pub fn client_hash(name: &str) -> [u8; 32] {
    blake3::derive_key("evenkeel client name", name.as_bytes())
}

pub(crate) fn client(
    settings: NamedClient,
    routes: &Routes,
    runtime: &Runtime,
) -> Result<Client, ConfigError> {
    if settings.routes.as_ref().is_some_and(|own| own.is_empty()) {
        return Err(ConfigError::new(
            "routes",
            "is empty; name at least one route, or leave it out for all of them",
        ));
    }
    if let Some(route) = settings.routes.iter().flatten().find(|route| routes.named(route).is_none()) {
        let known: Vec<_> = routes.all.iter().map(|route| &route.name).collect();
        return Err(ConfigError::new(
            "routes",
            format!("names {route:?}, which is not a route; the routes are {known:?}"),
        ));
    }
    let id = client_hash(&settings.name).first_chunk().copied().map_or(0, u64::from_le_bytes);
    Client::new(settings, id, &runtime.limiters)
}
