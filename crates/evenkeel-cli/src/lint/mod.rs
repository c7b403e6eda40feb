//! What a config's policies come to, worked out before any call is made.

mod coverage;
mod retired;
#[cfg(test)]
mod tests;
mod warnings;
mod worst_case;

use std::collections::BTreeMap;
use std::fmt;

use evenkeel::Usage;
use evenkeel_config::{Config, NullTransport};
use evenkeel_display::{harmless, money, seconds};
use evenkeel_router::RouteOutline;
use serde::Serialize;

use worst_case::WorstCase;

#[derive(Serialize)]
pub struct Lint {
    /// The size of the request that the costs are for.
    input_tokens: u64,
    output_tokens: u64,
    routes: BTreeMap<String, WorstCase>,
    warnings: Vec<String>,
    /// For each of `routes`.
    #[serde(skip)]
    gaps: BTreeMap<String, Gaps>,
}

/// A route's deployments in words, and what some of them lack.
struct Gaps {
    order: String,
    apis: Vec<String>,
    /// The names of those with no price.
    unpriced: String,
    /// Whether that is for want of a model to look up.
    needs_model: bool,
}

impl Gaps {
    fn of(route: &RouteOutline) -> Self {
        let unpriced: Vec<_> =
            route.steps.iter().filter(|stop| stop.cost(Usage::default()).is_none()).collect();
        Self {
            order: coverage::order(route),
            apis: coverage::by_api(route),
            unpriced: coverage::names(&unpriced, " and "),
            needs_model: unpriced.iter().any(|stop| stop.model.is_none()),
        }
    }
}

impl Lint {
    /// Prices a request of `size`, which on the route `"*"` asks for `any_model`.
    pub fn of(config: &Config, any_model: Option<&str>, size: Usage) -> anyhow::Result<Self> {
        let routes = config.build(config.offline_router()?, NullTransport)?.outline(any_model);
        Ok(Self {
            input_tokens: size.input,
            output_tokens: size.output,
            warnings: warnings::find(config, &routes),
            gaps: routes.iter().map(|route| (route.name.clone(), Gaps::of(route))).collect(),
            routes: routes.iter().map(|route| (route.name.clone(), WorstCase::of(route, size))).collect(),
        })
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input_tokens, output_tokens, .. } = self;
        for ((name, worst), gaps) in self.routes.iter().zip(self.gaps.values()) {
            writeln!(f, "Route {name:?}: {}", gaps.order)?;
            gaps.apis.iter().try_for_each(|line| writeln!(f, "  apis      {line}"))?;
            writeln!(f, "  attempts  at most {}", worst.max_attempts)?;
            let (hung, deadline) = (seconds(worst.seconds_if_all_hang), seconds(worst.deadline_seconds));
            writeln!(f, "  time      at most {hung} if every call hangs; the deadline is {deadline}")?;
            if worst.races {
                writeln!(
                    f,
                    "  races     a call that is silent for far longer than usual gets a second attempt beside it"
                )?;
            }
            if worst.wait_out_seconds > 0.0 {
                let age = seconds(worst.wait_out_seconds);
                writeln!(
                    f,
                    "  outages   if every deployment is down, callers wait until the outage is {age} old"
                )?;
            }
            if !worst.classic_breakers.is_empty() {
                let names = worst.classic_breakers.join(", ");
                writeln!(
                    f,
                    "  breaker   classic for {names}, because [breaker] sets a threshold: it stays open for a fixed time"
                )?;
            }
            match worst.cost.zip(worst.max_cost) {
                Some((once, most)) => writeln!(
                    f,
                    "  cost      {} for {input_tokens} tokens in and {output_tokens} out; at most {} if every \
                     attempt is billed\n",
                    money(once),
                    money(most),
                )?,
                None => {
                    let or_model = if gaps.needs_model { ", or name a --model" } else { "" };
                    writeln!(f, "  cost      unknown; set `price` for {}{or_model}\n", gaps.unpriced)?;
                }
            }
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {}\n", harmless(warning)))?;
        match self.warnings.len() {
            0 => write!(f, "The config is valid."),
            1 => write!(f, "The config is valid, with 1 warning."),
            count => write!(f, "The config is valid, with {count} warnings."),
        }
    }
}
