//! Accounts for each part of a request that is not carried: it is dropped and named, or it blocks.

use std::fmt;

use super::hints::{is_hint, says_nothing};
use super::request::Setting;
use crate::json::is_same_name;
use crate::json::node::Node;

/// The most names that are reported, and the longest. They go in a header.
const MAX_NAMES: usize = 48;
const MAX_NAME_CHARS: usize = 64;
const MAX_PATH_CHARS: usize = 200;
/// The most fields in an object of the API's own, such as the request or one part of a message.
const MAX_FIELDS: usize = 128;

/// Why a request was not translated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// This deployment cannot take the named field, tool or kind of content. Another may.
    Blocked(String),
    /// This deployment's model cannot take the request, for this reason. Another may.
    Unsuited(&'static str),
    /// The request is not valid in its own API.
    Malformed { field: String, problem: String },
}

impl Refusal {
    pub(crate) fn malformed(field: &str, problem: impl Into<String>) -> Self {
        Self::Malformed { field: field.chars().take(MAX_PATH_CHARS).collect(), problem: problem.into() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(name) => write!(
                f,
                "`{name}` cannot be translated to the deployment's API, and leaving it out could change the answer. \
                 Remove it from the request, or add it to the deployment's `drop` list."
            ),
            Self::Unsuited(reason) => f.write_str(reason),
            Self::Malformed { field, problem } => write!(f, "The request's `{field}` {problem}."),
        }
    }
}

/// Every name is the one that the caller used.
#[derive(Debug)]
pub(crate) struct Omissions<'a> {
    /// The deployment's `drop` list.
    unwanted: &'a [String],
    dropped: Vec<String>,
}

impl<'a> Omissions<'a> {
    pub(crate) fn new(unwanted: &'a [String]) -> Self {
        Self { unwanted, dropped: Vec::new() }
    }

    pub(crate) fn drop(&mut self, name: &str) {
        if self.dropped.len() < MAX_NAMES && !self.dropped.iter().any(|known| known == name) {
            let name = printable(name);
            if !self.dropped.contains(&name) {
                self.dropped.push(name);
            }
        }
    }

    /// Drops a setting, if the request has it.
    pub(crate) fn discard<T>(&mut self, setting: &Option<Setting<T>>) {
        if let Some(setting) = setting {
            self.drop(setting.field);
        }
    }

    /// A setting's value if the target `has_place` for it. Otherwise it is dropped.
    pub(crate) fn carry<'s, T>(&mut self, setting: &'s Option<Setting<T>>, has_place: bool) -> Option<&'s T> {
        if !has_place {
            self.discard(setting);
        }
        setting.as_ref().filter(|_| has_place).map(|setting| &setting.value)
    }

    /// A field that the neutral form has no place for. It is dropped if it is a hint, and otherwise it blocks.
    pub(crate) fn unread(&mut self, name: &str, value: Node<'_>) -> Result<(), Refusal> {
        if says_nothing(value) {
            return Ok(());
        }
        if !is_hint(name, value) {
            return self.block(name);
        }
        self.drop(name);
        Ok(())
    }

    /// Treats the members of `object` that are not among those `read` as [unread](Self::unread).
    pub(crate) fn others(&mut self, object: Node<'_>, read: &[&str]) -> Result<(), Refusal> {
        if object.members().nth(MAX_FIELDS).is_some() {
            return Err(object.wrong(&format!("an object of at most {MAX_FIELDS} fields")));
        }
        members_but(object, read).try_for_each(|(name, value)| self.unread(name, value))
    }

    /// Drops the other members of something that a model once said. Providers add their own notes there, and callers
    /// send them back, but they ask for nothing.
    pub(crate) fn drop_notes(&mut self, object: Node<'_>, read: &[&str]) {
        members_but(object, read)
            .filter(|(_, value)| !says_nothing(*value))
            .for_each(|(name, _)| self.drop(name));
    }

    /// Whether the `drop` list has `name`, which is then dropped.
    pub(crate) fn leaves_out(&mut self, name: &str) -> bool {
        let is_listed = self.unwanted.iter().any(|unwanted| is_same_name(unwanted, name));
        if is_listed {
            self.drop(name);
        }
        is_listed
    }

    /// Refuses the request, unless the `drop` list has `name`.
    pub(crate) fn block(&mut self, name: &str) -> Result<(), Refusal> {
        if self.leaves_out(name) { Ok(()) } else { Err(Refusal::Blocked(printable(name))) }
    }

    /// The members of `object` that are neither null nor in the `drop` list.
    pub(crate) fn fields<'n>(&mut self, object: Node<'n>) -> Result<Vec<(&'n str, Node<'n>)>, Refusal> {
        let mut fields: Vec<_> = object.object()?.members().take(MAX_FIELDS + 1).collect();
        let is_repeat = |at: usize| fields[..at].iter().any(|(name, _)| is_same_name(name, fields[at].0));
        if fields.len() > MAX_FIELDS || (1..fields.len()).any(is_repeat) {
            return Err(
                object.wrong(&format!("an object of at most {MAX_FIELDS} fields, with none given twice"))
            );
        }
        fields.retain(|(name, value)| value.is_set() && !self.leaves_out(name));
        Ok(fields)
    }

    pub(crate) fn into_dropped(self) -> Vec<String> {
        self.dropped
    }
}

fn members_but<'n>(object: Node<'n>, read: &[&str]) -> impl Iterator<Item = (&'n str, Node<'n>)> {
    let is_read = |name: &str| read.contains(&name) || read.iter().any(|known| is_same_name(known, name));
    object.members().filter(move |(name, _)| !is_read(name))
}

pub fn printable(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "_-./".contains(c) { c } else { '?' };
    name.chars().take(MAX_NAME_CHARS).map(safe).collect()
}
