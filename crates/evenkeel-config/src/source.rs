//! Says where in the file a wrong value stands.

use anyhow::anyhow;
use evenkeel::ConfigError;
use toml::de::DeTable;

use crate::toml_file::line_of;

/// The library's name for a setting, and the section and key that hold it in the file.
const RENAMED: [(&str, &str, &str); 14] = [
    ("max_attempts", "retry", "max_attempts"),
    ("backoff", "retry", "delay"),
    ("max_delay", "retry", "max_delay"),
    ("retry_budget", "retry", "budget"),
    ("total_timeout", "timeouts", "total"),
    ("attempt_timeout", "timeouts", "attempt"),
    ("first_token_timeout", "timeouts", "first_token"),
    ("idle_timeout", "timeouts", "idle"),
    ("failure_ratio", "breaker", "failure_ratio"),
    ("min_throughput", "breaker", "min_throughput"),
    ("breaker_window", "breaker", "window"),
    ("break_duration", "breaker", "break_duration"),
    ("keep_alive", "streams", "keepalive"),
    ("max_size", "cache", "max_size"),
];

/// A config's name and text. One that comes from flags has no text.
pub struct ConfigText {
    pub name: String,
    pub text: String,
}

impl ConfigText {
    /// An error that reads ``NAME, line 3: `retry.delay` PROBLEM``.
    pub fn wrong(&self, path: &[&str], problem: impl std::fmt::Display) -> anyhow::Error {
        let nearest = (1..=path.len()).rev().find_map(|depth| self.offset_of(&path[..depth]));
        let line = nearest.map(|offset| format!(", line {}", line_of(&self.text, offset)));
        let key = if self.text.is_empty() { path[path.len() - 1].into() } else { path.join(".") };
        anyhow!("{}{}: `{}` {problem}", self.name, line.unwrap_or_default(), key.escape_debug())
    }

    /// The library's refusal, in the file's own terms.
    pub fn explain(&self, error: &ConfigError) -> anyhow::Error {
        let problem = error.problem().replace("`total_timeout`", "`total`");
        let parts =
            [("deployments", error.deployment()), ("routes", error.route()), ("clients", error.client())];
        let part: Vec<_> =
            parts.into_iter().filter_map(|(table, name)| Some([table, name?])).flatten().collect();
        let key = match (RENAMED.iter().find(|(setting, ..)| *setting == error.setting()), error.setting()) {
            (Some(&(_, section, key)), _) => vec![section, key],
            (None, "name") => Vec::new(),
            (None, "api_key") => vec!["api_key_env"],
            (None, setting) => vec![setting],
        };
        let mut path = [&part[..], &key].concat();
        // A deployment takes from the top of the file what it does not set itself.
        if key.len() == 2 && self.offset_of(&path).is_none() {
            path = key;
        }
        self.wrong(&path, problem)
    }

    /// The keys of the table `section`, in the order of the file.
    pub fn order_of(&self, section: &str) -> Vec<String> {
        let Ok(root) = DeTable::parse(&self.text) else { return Vec::new() };
        let table = root.get_ref().get(section).and_then(|value| value.get_ref().as_table());
        let mut keys: Vec<_> = table.into_iter().flat_map(DeTable::keys).collect();
        keys.sort_by_key(|key| key.span().start);
        keys.into_iter().map(|key| key.get_ref().to_string()).collect()
    }

    fn offset_of(&self, path: &[&str]) -> Option<usize> {
        let root = DeTable::parse(&self.text).ok()?;
        let (last, parents) = path.split_last()?;
        let table =
            parents.iter().try_fold(root.get_ref(), |table, key| table.get(*key)?.get_ref().as_table())?;
        table.get_key_value(*last).map(|(key, _)| key.span().start)
    }
}
