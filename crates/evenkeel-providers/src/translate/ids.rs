//! Makes tool-call ids and tool names valid for a target, and restores the names in replies.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::mark::{digest, unwrap_id};
use super::request::{Name, Tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdRule {
    /// Up to so many bytes of any kind.
    Any(usize),
    /// Up to so many letters, digits, `_` and `-`.
    Word(usize),
    NineAlphanumerics,
}

impl IdRule {
    /// What the four APIs all take.
    pub(super) const COMMON: Self = Self::Word(40);

    pub(super) fn allows(self, id: &str) -> bool {
        match self {
            Self::Any(most) => (1..=most).contains(&id.len()),
            Self::Word(most) => (1..=most).contains(&id.len()) && id.chars().all(is_word),
            Self::NineAlphanumerics => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Keeps only a hash of each id. If two ever collide, one is needlessly given a new id.
#[derive(Debug, Default)]
pub(super) struct IdSet(HashSet<u64>);

impl IdSet {
    fn hash(id: &str) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(id)
    }

    /// Whether it is new.
    pub(super) fn insert(&mut self, id: &str) -> bool {
        self.0.insert(Self::hash(id))
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.0.contains(&Self::hash(id))
    }
}

/// Gives out ids in the order of the history, so that a later turn cannot change an earlier one.
#[derive(Debug)]
pub(crate) struct CallIds {
    rule: IdRule,
    used: IdSet,
    /// What the latest call with each of the caller's ids was renamed to.
    renamed: HashMap<String, String>,
}

impl CallIds {
    pub(crate) fn new(rule: IdRule) -> Self {
        Self { rule, used: IdSet::default(), renamed: HashMap::new() }
    }

    /// The id for the next call, unless its own will do.
    pub(super) fn replacement(&mut self, id: &str) -> Option<String> {
        let mut valid = unwrap_id(id);
        while !self.rule.allows(&valid) || !self.used.insert(&valid) {
            let from = [&*valid, &self.used.0.len().to_string()];
            valid = Cow::Owned(match self.rule {
                IdRule::NineAlphanumerics => digest(&from, 9),
                _ => format!("call_{}", digest(&from, 24)),
            });
        }
        (valid != id).then(|| valid.into_owned())
    }

    /// As [`replacement`](Self::replacement), and remembered for the call's result.
    pub(crate) fn for_call(&mut self, id: &str) -> String {
        if let Some(valid) = self.replacement(id) {
            self.renamed.insert(id.to_owned(), valid);
        }
        self.for_result(id)
    }

    pub(crate) fn for_result(&self, id: &str) -> String {
        self.renamed.get(id).map_or(id, String::as_str).to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NameRule {
    pub(crate) longest: usize,
    /// Gemini also takes `.` and `:`, but no digit or `-` at the start.
    pub(crate) is_dotted: bool,
}

impl NameRule {
    fn takes(self, c: char) -> bool {
        is_word(c) || (self.is_dotted && matches!(c, '.' | ':'))
    }

    fn starts_well(self, name: &str) -> bool {
        name.starts_with(|c: char| !self.is_dotted || c.is_ascii_alphabetic() || c == '_')
    }

    fn allows(self, name: &str) -> bool {
        name.len() <= self.longest && self.starts_well(name) && name.chars().all(|c| self.takes(c))
    }
}

/// A tool as the caller declared it.
#[derive(Clone, Debug)]
pub(super) struct Declared {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) is_free_form: bool,
}

#[derive(Debug)]
pub(super) struct Names {
    rule: NameRule,
    /// The names that a flattened one must not collide with.
    plain: HashSet<String>,
    /// The tools whose calls need restoring, by the name that the target knows.
    pub(super) changed: HashMap<String, Declared>,
}

impl Names {
    pub(super) fn new(rule: NameRule, tools: &[Tool<'_>]) -> Self {
        let has_namespaces = tools.iter().any(|tool| tool.name.namespace.is_some());
        let plain = tools.iter().filter(|tool| has_namespaces && tool.name.namespace.is_none());
        Self { rule, plain: plain.map(|tool| tool.name.name.to_string()).collect(), changed: HashMap::new() }
    }

    /// Replaces a name with the one that the target will know.
    pub(super) fn make_valid(&mut self, name: &mut Name<'_>, is_free_form: bool) {
        if name.namespace.is_none() && !is_free_form && self.rule.allows(&name.name) {
            return;
        }
        let namespace = name.namespace.take().map(Cow::into_owned);
        let mut valid = match &namespace {
            Some(namespace) => format!("{}__{}", namespace.trim_end_matches('_'), name.name),
            None => name.name.to_string(),
        };
        let is_another = |other: &Declared| other.name != name.name || other.namespace != namespace;
        let is_taken = namespace.is_some()
            && (self.plain.contains(&valid) || self.changed.get(&valid).is_some_and(is_another));
        if is_taken || !self.rule.allows(&valid) {
            let start = (!self.rule.starts_well(&valid)).then_some('_');
            let chars = valid.chars().map(|c| if self.rule.takes(c) { c } else { '_' });
            let stem: String = start.into_iter().chain(chars).take(self.rule.longest - 9).collect();
            valid = format!("{stem}_{}", digest(&[namespace.as_deref().unwrap_or_default(), &name.name], 8));
        }
        let declared = Declared { name: name.name.to_string(), namespace, is_free_form };
        self.changed.entry(valid.clone()).or_insert(declared);
        name.name = valid.into();
    }
}
