//! A router's routes, checked and joined to its deployments, and the search for the one that serves a model.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::pool::Pool;
use super::route::{Member, Route};
use crate::upstream::Upstream;
use evenkeel_core::ConfigError;
use evenkeel_core::policy::request::Hedging;

pub(crate) struct Routes {
    pub(crate) all: Vec<ResolvedRoute>,
    by_name: BTreeMap<Arc<str>, usize>,
    /// The routes whose names have a `*`, longest first.
    patterns: Vec<usize>,
}

pub(crate) struct ResolvedRoute {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Route,
    pub(crate) steps: Vec<Step>,
    /// For each member's place in the table's `upstreams`, the step that it is in.
    pub(crate) step_of: BTreeMap<usize, usize>,
    /// The first member of each deployment's name.
    pub(crate) by_deployment: BTreeMap<Arc<str>, usize>,
    /// Whether any member can finish a stream that was cut.
    pub(crate) can_resume: bool,
}

pub(crate) struct Step {
    /// Places in the table's `upstreams`.
    pub(crate) members: Vec<usize>,
    pub(crate) pool: Option<Pool>,
}

impl Routes {
    /// Adds an entry to `upstreams` for each step that names a model of its own.
    pub(crate) fn new(routes: Vec<Route>, upstreams: &mut Vec<Upstream>) -> Result<Self, ConfigError> {
        let mut known: Places =
            upstreams.iter().enumerate().map(|(index, one)| ((one.name().to_owned(), None), index)).collect();
        let (mut all, mut by_name) = (Vec::new(), BTreeMap::new());
        for route in routes {
            let name: Arc<str> = (*route.model).into();
            if by_name.insert(name.clone(), all.len()).is_some() {
                return Err(ConfigError::new("model", "has two routes; remove one").in_part("route", &name));
            }
            all.push(
                ResolvedRoute::new(route, upstreams, &mut known)
                    .map_err(|error| error.in_part("route", &name))?,
            );
        }
        let mut patterns: Vec<_> = (0..all.len()).filter(|&index| all[index].is_pattern()).collect();
        patterns.sort_by_key(|&index| Reverse(all[index].name.bytes().filter(|&byte| byte != b'*').count()));
        Ok(Self { all, by_name, patterns })
    }

    pub(crate) fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn serving(&self, model: &str) -> Option<usize> {
        let by_pattern =
            || self.patterns.iter().copied().find(|&index| matches(&self.all[index].name, model));
        self.named(model).or_else(by_pattern)
    }
}

/// Places in `upstreams`, by deployment and by any model that a step names.
type Places = BTreeMap<(String, Option<String>), usize>;

impl ResolvedRoute {
    fn new(route: Route, upstreams: &mut Vec<Upstream>, known: &mut Places) -> Result<Self, ConfigError> {
        if route.hedging == Hedging::After(Duration::ZERO) {
            return Err(ConfigError::new(
                "hedge_after",
                "must be above zero, or every call would be sent twice",
            ));
        }
        route.overrides.check()?;
        if route.steps.is_empty() {
            return Err(wrong("is empty; name at least one".into()));
        }
        let (mut steps, mut step_of, mut by_deployment) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for step in &route.steps {
            let mut members = Vec::new();
            for member in step {
                let index = place(member, upstreams, known)?;
                if step_of.insert(index, steps.len()).is_some() {
                    let name = &member.name;
                    return Err(wrong(format!(
                        "names {name:?} twice; list each deployment once for each model"
                    )));
                }
                by_deployment.entry(upstreams[index].target.name.clone()).or_insert(index);
                members.push(index);
            }
            if members.is_empty() {
                return Err(wrong("has an empty pool; name a deployment in it, or remove it".into()));
            }
            steps.push(Step { pool: (members.len() > 1).then(|| Pool::new(&members, upstreams)), members });
        }
        let can_resume = step_of.keys().any(|&index| upstreams[index].resume_with.is_some());
        Ok(Self { name: (*route.model).into(), settings: route, steps, step_of, by_deployment, can_resume })
    }

    pub(crate) fn is_pattern(&self) -> bool {
        self.name.contains('*')
    }

    /// The place of each upstream on it, step by step.
    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().flat_map(|step| &step.members).copied()
    }

    /// How many of the first `candidates` are members of one step.
    pub(crate) fn pool_size(&self, candidates: &[usize]) -> usize {
        if self.steps.len() == self.step_of.len() {
            return 1;
        }
        let step = |index| self.step_of.get(index);
        candidates.iter().take_while(|&index| step(index) == candidates.first().and_then(step)).count()
    }
}

fn wrong(problem: String) -> ConfigError {
    ConfigError::new("deployments", problem)
}

fn place(member: &Member, upstreams: &mut Vec<Upstream>, known: &mut Places) -> Result<usize, ConfigError> {
    let name = &member.name;
    let Some(&own) = known.get(&(name.clone(), None)) else {
        let names: Vec<_> = known.keys().filter(|(_, model)| model.is_none()).map(|(name, _)| name).collect();
        return Err(wrong(format!(
            "names {name:?}, which is not a deployment; the deployments are {names:?}"
        )));
    };
    match &member.model {
        Some(model) if model.is_empty() => {
            Err(wrong(format!("gives {name:?} an empty `model`; leave it out")))
        }
        Some(model) if upstreams[own].model.as_ref() != Some(model) => {
            Ok(*known.entry((name.clone(), member.model.clone())).or_insert_with(|| {
                upstreams.push(upstreams[own].with_model(model));
                upstreams.len() - 1
            }))
        }
        _ => Ok(own),
    }
}

fn matches(pattern: &str, model: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = model.strip_prefix(pieces.next().unwrap_or_default());
    let rest = rest.and_then(|rest| rest.strip_suffix(pieces.next_back().unwrap_or_default()));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, model) in [("*", ""), ("gpt-*", "gpt-"), ("*-mini", "o4-mini"), ("a*b*c", "a-b-b-c")] {
            assert!(matches(pattern, model), "{pattern}");
        }
        for (pattern, model) in
            [("gpt-*", "my-gpt-4"), ("*-mini", "o4-mini-high"), ("ab*ba", "aba"), ("a*b*c", "ac")]
        {
            assert!(!matches(pattern, model), "{pattern}");
        }
    }
}
