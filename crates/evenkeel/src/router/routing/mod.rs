//! Which deployments may take a request, and in what order.

pub(crate) mod affinity;
pub(crate) mod model_list;
pub(crate) mod outline;
mod ownership;
pub(crate) mod pool;
pub(crate) mod route;
pub(crate) mod routes;
pub(crate) mod table;
