//! Makes this process's member of the fleet from `[fleet]`.

use evenkeel::{Fleet, FleetBuilder};

use crate::policy::Set;
use crate::{Config, toml_file};

/// Lets the other keys be checked while the real URL is not read. Nothing connects to it.
const STAND_IN: &str = "rediss://fleet.invalid";

impl Config {
    /// The member, which connects only once a router uses it. Without `reads_environment`, it is only to be checked.
    pub(super) fn fleet(&self, reads_environment: bool) -> anyhow::Result<Option<Fleet>> {
        let Some(own) = &self.file.fleet else { return Ok(None) };
        let url = match (&own.url, &own.url_env) {
            (Some(url), None) => url.clone(),
            (None, Some(name)) if reads_environment => self.variable(&["fleet", "url_env"], name)?,
            (None, Some(_)) => STAND_IN.into(),
            (None, None) => {
                let problem = "is missing; give it as redis://HOST:6379, or name its variable in `url_env`";
                return Err(self.source.wrong(&["fleet", "url"], problem));
            }
            _ => return Err(self.source.wrong(&["fleet"], "may have only one of `url` and `url_env`")),
        };
        let ca = own
            .ca_file
            .as_ref()
            .filter(|_| reads_environment)
            .map(|path| toml_file::read(&self.resolve(path)));
        let unreadable =
            |error| self.source.wrong(&["fleet", "ca_file"], format!("cannot be used: {error:#}"));
        let builder = Fleet::builder(url.trim())
            .set(own.namespace.as_ref(), FleetBuilder::namespace)
            .span(own.lease, FleetBuilder::lease)
            .set(ca.transpose().map_err(unreadable)?, FleetBuilder::ca_pem);
        builder.build().map(Some).map_err(|error| match (error.setting(), &own.url_env) {
            ("url", Some(name)) => self
                .source
                .wrong(&["fleet", "url_env"], format!("names {name}, whose value {}", error.problem())),
            ("ca_pem", _) => self.source.wrong(&["fleet", "ca_file"], error.problem()),
            (setting, _) => self.source.wrong(&["fleet", setting], error.problem()),
        })
    }
}
