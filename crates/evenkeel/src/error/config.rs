use std::fmt;

/// A setting that is out of range or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    #[cold]
    pub(crate) fn no_attempts() -> Self {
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
