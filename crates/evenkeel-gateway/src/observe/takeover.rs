//! Finds which deployments answer in place of one that does not.

use evenkeel_config::Config;

use super::condition::Condition;
use super::health::{JUST_NOW, State};
use super::stats::Stats;

/// One has taken over if it stands later on a route, has rescued a request there since the other last answered, and
/// is not out of service itself.
pub(super) fn mark(deployments: &mut [Condition], stats: &Stats, config: &Config) {
    let mut routes: Vec<(&str, Vec<&String>)> =
        config.routes().map(|(name, route)| (name.as_str(), route.deployments.iter().collect())).collect();
    if routes.is_empty() {
        routes.push(("*", config.deployments().map(|(name, _)| name).collect()));
    }
    let states: Vec<_> =
        deployments.iter().map(|one| (one.status.name.clone(), one.verdict().state)).collect();
    let is_out = |name: &str| states.iter().any(|(other, state)| **other == *name && state.is_out());

    for (one, (name, state)) in deployments.iter_mut().zip(&states) {
        let is_faltering = matches!(state, State::Silent | State::Degraded) && !one.answered_within(JUST_NOW);
        if !(state.is_out() || *state == State::Slow || is_faltering) {
            continue;
        }
        for (route, members) in &routes {
            let Some(stats) = stats.routes.get(*route) else { continue };
            for async_jobs in
                members.iter().map(|member| member.as_str()).skip_while(|member| *member != &**name).skip(1)
            {
                let has_rescued = stats.rescuers.get(async_jobs).copied() > one.log.last_answer;
                if has_rescued
                    && !is_out(async_jobs)
                    && !one.taken_over_by.iter().any(|known| **known == *async_jobs)
                {
                    one.taken_over_by.push(async_jobs.into());
                }
            }
        }
    }
}
