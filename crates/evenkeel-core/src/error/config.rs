//! The error that a builder returns for an invalid setting.

use std::fmt;

/// A setting that is out of range or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
    deployment: Option<String>,
    route: Option<String>,
}

impl ConfigError {
    #[doc(hidden)]
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into(), deployment: None, route: None }
    }

    #[doc(hidden)]
    pub fn in_deployment(self, name: &str) -> Self {
        Self { deployment: Some(name.to_owned()), ..self }
    }

    #[doc(hidden)]
    pub fn in_route(self, name: &str) -> Self {
        Self { route: Some(name.to_owned()), ..self }
    }

    /// The router's deployment that the setting is in, if any.
    pub fn deployment(&self) -> Option<&str> {
        self.deployment.as_deref()
    }

    /// The router's route that the setting is in, if any.
    pub fn route(&self) -> Option<&str> {
        self.route.as_deref()
    }

    #[cold]
    #[doc(hidden)]
    pub fn no_attempts() -> Self {
        Self::new("max_attempts", "counts the first call too, so it must be at least 1")
    }

    /// The name of the builder method that took the value.
    pub fn setting(&self) -> &str {
        self.setting
    }

    /// What is wrong with the value, and how to fix it.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.deployment, &self.route) {
            (Some(name), _) => write!(f, "deployment {name:?}: ")?,
            (_, Some(name)) => write!(f, "route {name:?}: ")?,
            _ => {}
        }
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl std::error::Error for ConfigError {}

/// Lets one function `?` both a `build()` and a call.
impl From<ConfigError> for super::Error {
    fn from(error: ConfigError) -> Self {
        Self::other(error)
    }
}
