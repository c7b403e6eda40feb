//! Bounds the work and the stack that checking one value against a schema can take.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::Value;

/// The most schemas that lead on to one another for the same value.
const MAX_CHAIN: usize = 32;
/// The most that can apply to one value, counting one as often as it is referred to.
const MAX_APPLIED: u64 = 100_000;
/// References to an anchor or an `$id` are not followed here, so their number is what bounds them.
const MAX_NAMED_REFERENCES: usize = 32;

#[derive(Clone, Copy)]
struct Size {
    chain: usize,
    applied: u64,
}

struct Measure<'a> {
    root: &'a Value,
    known: HashMap<*const Value, Size>,
    named_references: usize,
}

pub fn check(root: &Value) -> Result<()> {
    let (mut measure, mut left) = (Measure { root, known: HashMap::new(), named_references: 0 }, vec![root]);
    while let Some(value) = left.pop() {
        measure.size(value, 0)?;
        left.extend(value.as_array().into_iter().flatten());
        left.extend(value.as_object().into_iter().flat_map(|members| members.values()));
    }
    Ok(())
}

impl<'a> Measure<'a> {
    /// `above` counts the schemas that led to this one.
    fn size(&mut self, schema: &'a Value, above: usize) -> Result<Size> {
        let known = self.known.get(&std::ptr::from_ref(schema)).copied();
        let mut size = known.unwrap_or(Size { chain: 1, applied: 1 });
        ensure!(
            above + size.chain <= MAX_CHAIN,
            "its `$ref`, `allOf`, `anyOf` and the like go round in a circle, or lead on more than {MAX_CHAIN} times in a row"
        );
        if known.is_none() {
            for next in self.applied_in_place(schema)? {
                let next = self.size(next, above + 1)?;
                size = Size { chain: size.chain.max(next.chain + 1), applied: size.applied + next.applied };
                ensure!(
                    size.applied <= MAX_APPLIED,
                    "it has one value checked against more than {MAX_APPLIED} schemas"
                );
            }
            self.known.insert(schema, size);
        }
        Ok(size)
    }

    /// The schemas that `schema` has the same value checked against.
    fn applied_in_place(&mut self, schema: &'a Value) -> Result<Vec<&'a Value>> {
        let mut next = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match (&**keyword, value) {
                ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => next.extend(branches),
                ("not" | "if" | "then" | "else", _) => next.push(value),
                ("dependentSchemas" | "dependencies", Value::Object(members)) => {
                    next.extend(members.values())
                }
                ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(reference)) => {
                    let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
                    self.named_references += usize::from(target.is_none());
                    next.extend(target);
                }
                _ => {}
            }
        }
        ensure!(
            self.named_references <= MAX_NAMED_REFERENCES,
            "more than {MAX_NAMED_REFERENCES} of its references are not plain paths to a part of it, such as \"#/$defs/name\""
        );
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_chain_or_an_explosion_is_refused_and_a_tree_is_not() {
        let chain = |length: usize, copies| {
            let link = |n| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", n + 1)}); copies]});
            json!({"$defs": (0..length).map(link).chain([json!({})]).collect::<Vec<_>>()})
        };
        let tree = json!({"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}});
        for (schema, is_sound) in [
            (chain(5, 2), true),
            (tree, true),
            (chain(5000, 1), false),
            (chain(10, 9), false),
            (json!({"$ref": "#"}), false),
        ] {
            assert_eq!(check(&schema).is_ok(), is_sound);
        }
    }
}
