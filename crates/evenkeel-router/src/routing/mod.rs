//! Which deployments may take a request, and in what order.

pub(crate) mod affinity;
pub(crate) mod model_list;
pub mod outline;
mod ownership;
pub mod pool;
pub mod route;
pub(crate) mod routes;
pub(crate) mod table;
