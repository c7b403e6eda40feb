//! Follows the arguments of a Chat stream's tool calls, which has no event to say that they are complete.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::json::{Field, Nesting, is_blank, items, read};

/// Any more calls in one answer are not followed.
const MOST_CALLS: usize = 4096;

/// By the index of the choice and of the call. A call has `None` until its arguments begin.
#[derive(Debug, Default)]
pub(crate) struct ToolCalls(BTreeMap<(u32, u32), Option<Nesting>>);

#[derive(Deserialize)]
struct Call<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    function: Field<'a>,
    custom: Field<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow, alias = "input")]
    arguments: Field<'a>,
}

impl ToolCalls {
    /// Reads a delta's `tool_calls` and legacy `function_call`, and says whether they add anything but white space.
    pub(crate) fn add(&mut self, choice: u32, calls: Field<'_>, legacy: Field<'_>) -> bool {
        let mut has_progress = legacy.is_some() && self.add_piece((choice, 0), legacy, true);
        let mut add = |call| {
            has_progress |= read::<Call<'_>>(Some(call)).is_none_or(|call| {
                let key = (choice, call.index.unwrap_or(0));
                self.add_piece(key, call.function.or(call.custom), call.custom.is_none())
            });
        };
        calls.into_iter().for_each(|calls| items(calls, &mut add));
        has_progress
    }

    fn add_piece(&mut self, key: (u32, u32), function: Field<'_>, is_json: bool) -> bool {
        let piece = read::<Function<'_>>(function).and_then(|function| function.arguments);
        let is_new = self.0.len() < MOST_CALLS && !self.0.contains_key(&key);
        if is_new {
            self.0.insert(key, None);
        }
        if is_blank(piece) {
            return is_new;
        }
        if let Some(nesting) = self.0.get_mut(&key).map(Option::get_or_insert_default) {
            let text = read::<String>(piece).filter(|_| is_json).unwrap_or_default();
            text.bytes().for_each(|byte| nesting.push(byte));
        }
        true
    }

    /// Whether some call's arguments have begun and not ended.
    pub(super) fn has_half(&self) -> bool {
        self.0.values().flatten().any(Nesting::is_open)
    }

    /// Whether some call has only its name so far, as one that takes no arguments may at the end.
    pub(super) fn has_bare(&self) -> bool {
        self.0.values().any(Option::is_none)
    }
}
