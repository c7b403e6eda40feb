//! One warning for all the rows that it applies to.

use evenkeel_display::{counted, harmless};

/// How often something happened, and where it first did.
#[derive(Clone, Default)]
pub struct Occurrences(Option<(i64, String)>);

impl Occurrences {
    pub fn add(&mut self, count: i64, place: impl FnOnce() -> String) {
        if count > 0 {
            self.0.get_or_insert_with(|| (0, place())).0 += count;
        }
    }

    /// `sentence` is given words such as `2 rows (first: line 7)`.
    pub fn warning(&self, noun: &str, sentence: impl FnOnce(String) -> String) -> Option<String> {
        let (count, first) = self.0.as_ref()?;
        Some(format!(
            "warning: {}",
            sentence(format!("{} (first: {})", counted(*count, noun), harmless(first)))
        ))
    }
}
