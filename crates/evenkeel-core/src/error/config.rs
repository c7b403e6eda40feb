//! The error that a builder returns for an invalid setting.

use std::fmt;

/// A setting that is out of range or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
    /// The kind and the name of the router's part that the setting is in.
    part: Option<(&'static str, String)>,
}

impl ConfigError {
    #[doc(hidden)]
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into(), part: None }
    }

    #[doc(hidden)]
    pub fn in_part(self, kind: &'static str, name: &str) -> Self {
        Self { part: Some((kind, name.to_owned())), ..self }
    }

    fn name_of(&self, wanted: &str) -> Option<&str> {
        self.part.as_ref().filter(|(kind, _)| *kind == wanted).map(|(_, name)| name.as_str())
    }

    /// The router's deployment that the setting is in, if any.
    pub fn deployment(&self) -> Option<&str> {
        self.name_of("deployment")
    }

    /// The router's route that the setting is in, if any.
    pub fn route(&self) -> Option<&str> {
        self.name_of("route")
    }

    /// The router's named client that the setting is in, if any.
    pub fn client(&self) -> Option<&str> {
        self.name_of("client")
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
        if let Some((kind, name)) = &self.part {
            write!(f, "{kind} {name:?}: ")?;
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
