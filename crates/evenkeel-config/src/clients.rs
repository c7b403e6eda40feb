//! Named clients: the checks on each entry, and its limits.

use evenkeel::{Pipeline, PipelineBuilder};
use evenkeel_core::pipeline::ClientSettings;
use evenkeel_core::policy::settings::DEFAULT_QUEUE;

use crate::file::Client;
use crate::policy::Set;
use crate::shared::LimitError;
use crate::{Config, Shared};

const MOST_CLIENTS: usize = 10_000;
const LONGEST_NAME: usize = 64;
const MOST_WEIGHT: u32 = 100;

impl Config {
    pub(super) fn check_clients(&self) -> anyhow::Result<()> {
        if self.file.clients.len() > MOST_CLIENTS {
            return Err(self.source.wrong(&["clients"], format!("has more than {MOST_CLIENTS} entries")));
        }
        self.file.clients.iter().try_for_each(|(name, own)| self.check_client(name, own))
    }

    fn check_client(&self, name: &str, own: &Client) -> anyhow::Result<()> {
        let wrong =
            |keys: &[&str], problem: &str| self.source.wrong(&[&["clients", name], keys].concat(), problem);
        if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(wrong(&[], "must have a name of 1 to 64 bytes, on one line"));
        }
        match (&own.key_env, &own.key_file) {
            (None, None) => return Err(wrong(&[], "has no key; set `key_env` or `key_file`")),
            (Some(_), Some(_)) => return Err(wrong(&[], "may have only one of `key_env` and `key_file`")),
            _ => {}
        }
        if let Some(weight) = own.weight.filter(|weight| !(1..=MOST_WEIGHT).contains(weight)) {
            return Err(wrong(&["weight"], &format!("is {weight}, but must be from 1 to {MOST_WEIGHT}")));
        }
        if own.routes.as_ref().is_some_and(Vec::is_empty) {
            return Err(wrong(
                &["routes"],
                "is empty; name at least one route, or leave it out for all of them",
            ));
        }
        let routes = &self.file.routes;
        let exists = |route: &&String| routes.contains_key(*route) || (routes.is_empty() && *route == "*");
        if let Some(route) = own.routes.iter().flatten().find(|route| !exists(route)) {
            let problem = match routes.keys().collect::<Vec<_>>() {
                known if known.is_empty() => {
                    format!("names {route:?}, which is not a route; add [routes.{route:?}]")
                }
                known => format!("names {route:?}, which is not a route; the routes are {known:?}"),
            };
            return Err(wrong(&["routes"], &problem));
        }
        limits(name, own).build().map_err(|error| wrong(&[error.setting()], error.problem()))?;
        let limit = own
            .spend
            .as_ref()
            .map(|spend| evenkeel_core::SpendLimit::for_client(name, spend.limit, spend.per.into()));
        limit.transpose().map(drop).map_err(|error| wrong(&["spend", error.setting()], error.problem()))
    }

    /// Each client's name and settings, with its spend total taken from `shared`. The caller gives each its `id`.
    pub fn clients(&self, shared: &mut Shared) -> anyhow::Result<Vec<(&str, ClientSettings)>> {
        let mut settings = |name: &str, own: &Client| -> Result<_, LimitError> {
            let spend =
                own.spend.as_ref().map(|spend| shared.limit_spend(Some(name), spend.limit, spend.per.into()));
            let policy = limits(name, own)
                .set(spend.transpose()?.as_ref(), PipelineBuilder::spend_limit)
                .set(shared.fleet.as_ref(), PipelineBuilder::fleet);
            let routes = own.routes.as_ref().map(|routes| routes.iter().cloned().collect());
            Ok(ClientSettings { id: 0, policy, weight: own.weight.unwrap_or(1), routes })
        };
        let each = self.file.clients.iter().map(|(name, own)| Ok((name.as_str(), settings(name, own)?)));
        let all = each.collect::<Result<_, LimitError>>().map_err(|error| self.spend_error(&error))?;
        shared.read_totals();
        Ok(all)
    }
}

fn limits(name: &str, own: &Client) -> PipelineBuilder {
    Pipeline::builder(name)
        .set(own.concurrency, |builder, running| builder.concurrency(running, DEFAULT_QUEUE))
        .set(own.requests_per_minute, PipelineBuilder::requests_per_minute)
        .set(own.tokens_per_minute, PipelineBuilder::tokens_per_minute)
}
