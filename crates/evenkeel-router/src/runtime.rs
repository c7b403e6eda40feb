//! The state that outlasts a router's config. Each router that replaces another shares it, so a reload forgets nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use evenkeel_core::pipeline::Limiters;
use parking_lot::Mutex;

use crate::handover::Handovers;
use crate::money::Jobs;
use crate::routing::affinity::AffinityTable;
use crate::upstream::Upstream;
use crate::upstream::lessons::Lessons;

#[derive(Default)]
pub(crate) struct Runtime {
    pub(crate) limiters: Limiters,
    /// The last deployment of each name, even if it has been removed since.
    pub(crate) upstreams: Mutex<BTreeMap<Arc<str>, Upstream>>,
    pub(crate) affinities: AffinityTable,
    pub(crate) handovers: Handovers,
    pub(crate) jobs: Jobs,
    pub(crate) lessons: Lessons,
}
