//! What a config's policies come to, worked out before any call is made.

#[cfg(test)]
mod tests;
mod warnings;
mod worst_case;

use std::collections::BTreeMap;
use std::fmt;

use evenkeel::Usage;
use evenkeel::internal::outline;
use serde::Serialize;

use crate::config::{Config, Nowhere};
use crate::figures::{harmless, money, seconds};
use worst_case::WorstCase;

#[derive(Serialize)]
pub struct Review {
    /// The size of the request that the costs are for.
    input_tokens: u64,
    output_tokens: u64,
    routes: BTreeMap<String, WorstCase>,
    warnings: Vec<String>,
}

impl Review {
    /// Prices a request of `size`, which on the route `"*"` asks for `any_model`.
    pub fn of(config: &Config, any_model: Option<&str>, size: Usage) -> anyhow::Result<Self> {
        let routes = outline(&config.build(config.rehearsal()?, Nowhere)?, any_model);
        Ok(Self {
            input_tokens: size.input,
            output_tokens: size.output,
            warnings: warnings::find(config, &routes),
            routes: routes.iter().map(|route| (route.name.clone(), WorstCase::of(route, size))).collect(),
        })
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { input_tokens, output_tokens, .. } = self;
        for (name, worst) in &self.routes {
            writeln!(f, "Route {name:?}: {}", worst.deployments.join(", then "))?;
            writeln!(f, "  attempts  at most {}", worst.max_attempts)?;
            let (hung, deadline) = (seconds(worst.seconds_if_all_hang), seconds(worst.deadline_seconds));
            writeln!(f, "  time      at most {hung} if every call hangs; the deadline is {deadline}")?;
            match worst.cost.zip(worst.max_cost) {
                Some((once, most)) => writeln!(
                    f,
                    "  cost      {} for {input_tokens} tokens in and {output_tokens} out; at most {} if every \
                     attempt is billed\n",
                    money(once),
                    money(most),
                )?,
                None if name == "*" => writeln!(f, "  cost      unknown; set `price`, or name a --model\n")?,
                None => writeln!(f, "  cost      unknown; set `price`\n")?,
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
