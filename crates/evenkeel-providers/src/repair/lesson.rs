//! A repair, with the requests that it holds for. One caller's refusal must not cost another a setting that works.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::draft::{Draft, Repair};
use super::hints::Hint;

/// What a later request must share with the one that was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reach {
    /// The value of this hint, where the value was refused and not the field.
    pub(super) value: Option<&'static Hint>,
    /// Whether it asks for reasoning, which decides whether many models take sampling.
    pub(super) reasoning: bool,
    /// Which fields it has, where one was refused beside another.
    pub(super) fields: bool,
    /// Its betas and its version, which add fields and raise caps.
    pub(super) betas: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    pub repair: Repair,
    /// False if the words that led to it may have been the caller's own, quoted back.
    pub is_trusted: bool,
    reach: Reach,
    fingerprint: u64,
}

impl Lesson {
    pub(super) fn new(repair: Repair, reach: Reach, refused: &Draft<'_>) -> Self {
        Self { repair, is_trusted: true, reach, fingerprint: reach.fingerprint(refused) }
    }

    pub fn holds_for(&self, draft: &Draft<'_>) -> bool {
        self.reach.fingerprint(draft) == self.fingerprint
    }
}

impl Reach {
    fn fingerprint(self, draft: &Draft<'_>) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.value.and_then(|hint| hint.find(&draft.body)).hash(&mut hasher);
        (self.reasoning || self.fields).then(|| draft.reasons()).hash(&mut hasher);
        if self.fields {
            let mut fields: Vec<_> =
                draft.body.members().map(|(name, json)| (name, json == "true")).collect();
            fields.sort_unstable();
            fields.hash(&mut hasher);
        }
        if self.betas {
            (draft.all_betas(), &draft.version, draft.body.get("anthropic_version")).hash(&mut hasher);
        }
        hasher.finish()
    }
}
