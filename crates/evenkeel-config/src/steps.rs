//! How a step of a route is written: a deployment's name, a table with its name and a model, or a list of those.

use std::fmt;

use evenkeel_router::Member;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A step with several members is a pool.
pub struct Step(pub Vec<Member>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithModel {
    name: String,
    model: Option<String>,
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StepVisitor)
    }
}

/// serde's untagged enums would lose both the line and the cause of a mistake.
struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#""NAME", { name = "NAME", model = "MODEL" }, or a list of those for a pool"#)
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Step, E> {
        Ok(Step(vec![Member { name: name.to_owned(), model: None }]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Step, A::Error> {
        let WithModel { name, model } = WithModel::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Step(vec![Member { name, model }]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Step, A::Error> {
        let mut members = Vec::new();
        while let Some(Step(member)) = list.next_element()? {
            if member.len() != 1 {
                return Err(Error::custom(
                    "a pool cannot hold another pool; remove the inner square brackets",
                ));
            }
            members.extend(member);
        }
        Ok(Step(members))
    }
}
