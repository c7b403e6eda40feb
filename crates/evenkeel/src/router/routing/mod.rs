//! Which deployments may take a request, and in what order.

pub(crate) mod affinity;
pub(crate) mod outline;
pub(crate) mod route;
pub(crate) mod table;
