//! Which deployments may take a request. A fallback must never be silently wrong.

use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;

use super::cache::Store;
use super::key::digest;
use super::upstream::Upstream;
use super::{Job, Route};
use crate::pipeline::Env;
use crate::provider::endpoint::{Purpose, after_version};
use crate::provider::request::stored_file;
use crate::recent::Recent;
use crate::{Error, ErrorKind};

const MOST_STORED_IDS: usize = 200_000;

pub(super) struct Table {
    pub(super) upstreams: Vec<Upstream>,
    pub(super) routes: Vec<Route>,
    /// For each route, its deployments' places in `upstreams`.
    pub(super) members: Vec<Vec<usize>>,
    pub(super) cache: Option<Arc<Store>>,
    pub(super) homes: Homes,
    pub(super) env: Env,
}

/// The deployment at which each recent response, conversation and file was made, by a hash of its id.
#[derive(Clone)]
pub(super) struct Homes(Arc<Mutex<Recent<u128, Arc<str>>>>);

impl Default for Homes {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Recent::new(MOST_STORED_IDS))))
    }
}

/// Where to note that something was made at one deployment.
pub(super) struct Home(Homes, Arc<str>);

impl Home {
    pub(super) fn remember(&self, id: &str) {
        self.0.0.lock().insert(id_key(id), self.1.clone());
    }
}

/// Gemini names one file as `files/abc`, by its URL, and by `abc` in a path.
fn id_key(id: &str) -> u128 {
    digest([id.rsplit('/').next().unwrap_or(id).as_bytes()])
}

impl Table {
    pub(super) fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.upstreams.iter().find(|upstream| upstream.name() == name)
    }

    pub(super) fn home_for(&self, job: &Job, deployment: &Arc<str>) -> Option<Home> {
        (self.upstreams.len() > 1 && job.method == Method::POST)
            .then(|| Home(self.homes.clone(), deployment.clone()))
    }

    pub(super) fn route_for(&self, job: &Job) -> Result<usize, Error> {
        let named = |model: &str| self.routes.iter().position(|route| route.model == model);
        // A model list or a file names no model, and must still go somewhere.
        let first = (job.model().is_none() && !job.endpoint.is_model_call()).then_some(0);
        job.model().and_then(named).or_else(|| named("*")).or(first).ok_or_else(|| {
            let known: Vec<_> = self.routes.iter().map(|route| &route.model).collect();
            let message = format!(
                "no route serves the model {:?}; there are {known:?}",
                job.model().unwrap_or_default()
            );
            Error::new(ErrorKind::ModelNotFound, message)
        })
    }

    pub(super) fn candidates(&self, job: &Job) -> Result<Vec<usize>, Error> {
        let mut candidates = self.members[job.route].clone();
        candidates.retain(|&index| self.upstreams[index].serves(&job.endpoint));
        let Some(&first) = candidates.first() else {
            let message = format!(
                "no deployment of the route {:?} has this API in its `apis`",
                self.routes[job.route].model
            );
            return Err(Error::new(ErrorKind::ModelNotFound, message));
        };
        // Vectors from two models cannot be compared.
        if job.endpoint.purpose == Purpose::Embed {
            candidates.retain(|&index| {
                self.upstreams[index].model_for(job) == self.upstreams[first].model_for(job)
            });
        }
        if self.upstreams.len() > 1
            && let Some(home) = self.home_of_stored_state(job)
        {
            // A model call stays within its route, whose deployments serve the model that was asked for.
            let home = home.filter(|home| !job.endpoint.is_model_call() || candidates.contains(home));
            candidates = vec![home.unwrap_or(first)];
        }
        candidates.retain(|&index| self.upstreams[index].lends_key_to(job));
        if candidates.is_empty() {
            let message =
                "a stored key is lent only to model calls and the model list; `allow_paths` can name more";
            return Err(Error::new(ErrorKind::Auth, message).with_status(403));
        }
        if job.options.holds_client_key
            && candidates.iter().any(|&index| self.upstreams[index].forwards_key())
        {
            let message =
                "this route forwards the caller's key, so the client key must come in `x-evenkeel-key`";
            return Err(Error::new(ErrorKind::Auth, message));
        }
        Ok(candidates)
    }

    /// `Some` if the request names stored state, with where that was made if it is known.
    fn home_of_stored_state(&self, job: &Job) -> Option<Option<usize>> {
        let home = |id: &str| {
            let name = self.homes.0.lock().get(id_key(id))?;
            self.upstreams.iter().position(|upstream| upstream.name() == &*name)
        };
        if job.endpoint.purpose == Purpose::Other {
            let mut ids = after_version(job.uri.path())
                .split('/')
                .filter(|part| part.contains(|c: char| c.is_ascii_digit()))
                .peekable();
            let segments = || job.uri.path().split(['/', ':']);
            if job.method != Method::POST
                || ids.peek().is_some()
                || segments().any(|part| home(part).is_some())
            {
                return Some(segments().find_map(home));
            }
        }
        job.peek.continues.as_deref().map(home).or_else(|| stored_file(&job.body).map(|id| home(&id)))
    }
}
