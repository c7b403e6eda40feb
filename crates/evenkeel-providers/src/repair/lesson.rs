//! A repair, with the requests that it holds for. One caller's refusal must not cost another a setting that works.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::draft::{Draft, Repair};
use super::hints::{Hint, Kind};

/// Requests whose lengths differ by no more than this leave a model about the same room for its answer.
const SAME_LENGTH: usize = 2048;

/// What a later request must share with the one that was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Reach {
    /// The value of this hint, where the value was refused and not the field.
    pub(super) value: Option<&'static Hint>,
    /// Whether it asks for reasoning, which decides whether many models take sampling.
    pub(super) reasoning: bool,
    /// Which fields it has, where one was refused beside another.
    pub(super) fields: bool,
    /// Its sampling, effort and choice of tool, where one was refused only under some condition.
    pub(super) settings: bool,
    /// Its betas and its version, which add fields and raise caps.
    pub(super) betas: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    pub repair: Repair,
    /// False if the words that led to it may have been the caller's own, quoted back, or if it is too large to keep.
    pub is_trusted: bool,
    reach: Reach,
    fingerprint: u64,
    shortest: usize,
}

impl Lesson {
    pub(super) fn new(repair: Repair, reach: Reach, refused: &Draft<'_>) -> Self {
        // A limit on the answer may be only what this prompt has left of the context window.
        let is_cap = matches!(repair, Repair::LowerCap(_));
        let shortest = if is_cap { refused.length.saturating_sub(SAME_LENGTH) } else { 0 };
        Self { repair, is_trusted: true, reach, fingerprint: reach.fingerprint(refused), shortest }
    }

    pub fn holds_for(&self, draft: &Draft<'_>) -> bool {
        draft.length >= self.shortest && self.reach.fingerprint(draft) == self.fingerprint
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
        if self.settings {
            draft
                .each(Kind::Sampling)
                .chain(draft.each(Kind::Effort))
                .for_each(|sent| sent.hash(&mut hasher));
            draft.body.get("tool_choice").hash(&mut hasher);
        }
        if self.betas {
            (draft.all_betas(), &draft.version, draft.body.get("anthropic_version")).hash(&mut hasher);
        }
        hasher.finish()
    }
}
