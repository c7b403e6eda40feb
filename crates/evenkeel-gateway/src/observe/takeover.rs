//! Finds which deployments answer in place of one that does not.

use std::time::Duration;

use evenkeel_config::Config;
use evenkeel_core::policy::health::verdict::HealthState;

use super::condition::Condition;
use super::stats::Stats;

const JUST_NOW: Duration = Duration::from_secs(6);

/// One has taken over if it stands in the same pool or later on a route, has rescued a request there since the other last answered, and
/// is not out of service itself.
pub(super) fn mark(deployments: &mut [Condition], stats: &Stats, config: &Config) {
    let mut routes: Vec<(&str, Vec<Vec<&String>>)> = Vec::new();
    for (name, route) in config.routes() {
        let steps = route.deployments.iter().map(|step| step.0.iter().map(|member| &member.name).collect());
        routes.push((name, steps.collect()));
    }
    if routes.is_empty() {
        routes.push(("*", config.deployments().map(|(name, _)| vec![name]).collect()));
    }
    let states: Vec<_> =
        deployments.iter().map(|one| (one.status.name.clone(), one.status.verdict.state)).collect();
    let is_out = |name: &str| states.iter().any(|(other, state)| **other == *name && state.is_out());

    for (one, (name, state)) in deployments.iter_mut().zip(&states) {
        let is_faltering =
            matches!(state, HealthState::Silent | HealthState::Degraded) && !one.answered_within(JUST_NOW);
        if !(state.is_out() || *state == HealthState::Slow || is_faltering) {
            continue;
        }
        for (route, steps) in &routes {
            let Some(stats) = stats.routes.get(*route) else { continue };
            let rest = steps.iter().skip_while(|step| step.iter().all(|member| **member != **name));
            for other in rest.flatten().map(|member| member.as_str()).filter(|member| *member != &**name) {
                let has_rescued = stats.rescuers.get(other).copied() > one.log.last_answer;
                if has_rescued && !is_out(other) && !one.taken_over_by.iter().any(|known| **known == *other) {
                    one.taken_over_by.push(other.into());
                }
            }
        }
    }
}
