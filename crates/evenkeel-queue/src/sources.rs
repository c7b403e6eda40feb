//! Who may answer a request, and so whose stored answers count for it.

use anyhow::{Result, anyhow};
use evenkeel::router::Router;
use evenkeel_config::Config;
use evenkeel_router::Destination;

use crate::store::{BatchTarget, Line, Origin};
use crate::worker::request;

/// The deployments on one request's route.
#[derive(Clone, Default)]
pub struct Sources {
    route: Vec<Destination>,
    /// What version 1 of the store called the first ones, where it did not name the model.
    old_names: Vec<String>,
}

fn source(destination: &Destination) -> String {
    source_name(&destination.model, &destination.base_url)
}

fn source_name(model: &str, base_url: &str) -> String {
    format!("{model:?} at {base_url}")
}

impl BatchTarget {
    pub fn origin(&self) -> Origin {
        Origin {
            source: source_name(&self.model, &self.base_url),
            in_place_of: String::new(),
            answered_by: self.model.replace('\0', " "),
        }
    }
}

impl Sources {
    pub fn of(router: &Router, line: &Line) -> Result<Self> {
        let route = request(line).and_then(|request| router.destinations(request));
        Ok(Self { route: route.map_err(|error| anyhow!("{}", error.message()))?, old_names: Vec::new() })
    }

    /// The deployments that are asked for the model which a request names.
    pub fn unrenamed(config: &Config) -> Vec<String> {
        let deployments = config.file.deployments.iter();
        deployments
            .filter(|(_, deployment)| deployment.model.is_none())
            .map(|(name, _)| name.to_string())
            .collect()
    }

    /// Lets [`accepts`](Self::accepts) know the answers in version 1 of the store.
    pub fn with_old_names(mut self, unrenamed: &[String]) -> Self {
        let unnamed =
            self.first_choices().filter(|first| unrenamed.iter().any(|name| **name == *first.deployment));
        self.old_names = unnamed.map(|first| format!("the input's model at {}", first.base_url)).collect();
        self
    }

    /// Where `--within` sends the request, or else the name of the deployment that has no Batch API for it.
    pub fn batch_target(&self) -> Result<BatchTarget, &str> {
        let first = self.route.first().ok_or("")?;
        Ok(BatchTarget {
            deployment: first.deployment.to_string(),
            base_url: first.base_url.clone(),
            model: first.model.clone(),
            url: first.batch_url.ok_or(&*first.deployment)?.into(),
        })
    }

    /// Whether sending the request twice could do something twice.
    pub(crate) fn has_side_effects(&self) -> bool {
        self.route.iter().any(|destination| !destination.is_replayable)
    }

    /// One deployment, or the members of a pool.
    fn first_choices(&self) -> impl Iterator<Item = &Destination> {
        self.route.iter().filter(|destination| !destination.is_fallback)
    }

    /// The origin of a result from the deployment of this name, or else from the first.
    pub fn origin(&self, deployment: Option<&str>) -> Origin {
        let Some(first) = self.route.first() else { return Origin::default() };
        let giver = self.route.iter().find(|it| Some(&*it.deployment) == deployment).unwrap_or(first);
        // PostgreSQL's text cannot hold a NUL.
        let mut answered_by = giver.model.replace('\0', " ");
        if giver.is_fallback && giver.model == first.model {
            answered_by += &format!(" at {}", giver.deployment);
        }
        let in_place_of = if giver.is_fallback { source(first) } else { String::new() };
        Origin { source: source(giver), in_place_of, answered_by }
    }

    /// Whether asking now could give a result of this origin. A fallback's counts only while it stands in for the
    /// same model, so that putting a misspelt name right asks again.
    pub fn accepts(&self, origin: &Origin) -> bool {
        let is_first = |name: &str| {
            self.first_choices().any(|first| source(first) == name)
                || self.old_names.iter().any(|old| old == name)
        };
        // Version 1 of the store had no source at first, and later one for a whole job, which could list several.
        origin.source.is_empty()
            || is_first(&origin.source)
            || origin.source.split(" and ").any(is_first)
            || (is_first(&origin.in_place_of) && self.route.iter().any(|it| source(it) == origin.source))
    }
}

impl std::fmt::Display for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.first_choices().map(source).collect::<Vec<_>>().join(" and "))
    }
}
