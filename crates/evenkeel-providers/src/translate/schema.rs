//! JSON Schemas: what the strict modes demand of them, and how one is made to comply.

use super::omissions::{Omissions, Refusal};
use crate::json::build::Json;
use crate::json::node::{Document, Node};

/// Keywords that hold a schema or a list of them, and those that hold schemas by name.
const NESTED: [&str; 6] = ["items", "prefixItems", "anyOf", "oneOf", "allOf", "not"];
const NAMED: [&str; 3] = ["properties", "$defs", "definitions"];

/// A function's schema, with the `type` that some callers leave out and every target needs.
pub(crate) fn of_arguments(schema: Node<'_>) -> Result<String, Refusal> {
    if !schema.is_set() || schema.object()?.members().next().is_none() {
        return Ok(r#"{"type":"object","properties":{}}"#.to_owned());
    }
    if schema.at("type").is_set() {
        return Ok(schema.raw().to_owned());
    }
    Ok(Json::copy(schema).with("type", "object").finish())
}

/// What a strict mode demands, besides that no object takes properties that it does not list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strictness {
    pub(crate) requires_every_property: bool,
    /// Keywords that it does not take, with spaces between them. They are named as dropped, and the model reads them in the description.
    pub(crate) lacks: &'static str,
    /// Keywords with which a schema cannot be strict at all.
    pub(crate) refuses: &'static str,
}

impl Strictness {
    /// The schema as this mode takes it, unless that would forbid answers that the caller allows.
    pub(crate) fn apply(self, schema: &str, omissions: &mut Omissions<'_>) -> Option<String> {
        let document = Document::parse(schema.as_bytes()).ok()?;
        let mut dropped = Vec::new();
        let strict = self.close(document.root(), &mut Some(&mut dropped))?.finish();
        dropped.into_iter().for_each(|keyword| omissions.drop(keyword));
        Some(strict)
    }

    /// As [`apply`](Self::apply), for a caller that checks the answer against the whole schema itself.
    pub(crate) fn adapt(self, schema: &str) -> Option<String> {
        let document = Document::parse(schema.as_bytes()).ok()?;
        Some(self.close(document.root(), &mut None)?.finish())
    }

    /// The schema to send, and whether it is strict. Strictness that the schema does not allow is dropped.
    pub(crate) fn apply_if<'a>(
        self,
        is_strict: bool,
        schema: &'a str,
        omissions: &mut Omissions<'_>,
    ) -> (Json<'a>, bool) {
        match is_strict.then(|| self.apply(schema, omissions)) {
            Some(Some(strict)) => return (Json::raw(strict), true),
            Some(None) => omissions.drop("strict"),
            None => {}
        }
        (Json::raw(schema), false)
    }

    fn close<'a>(self, schema: Node<'a>, dropped: &mut Option<&mut Vec<&'a str>>) -> Option<Json<'a>> {
        if schema.is_list() {
            return schema.items().map(|one| self.close(one, dropped)).collect::<Option<_>>().map(Json::List);
        }
        if !schema.is_object() {
            return Some(schema.into());
        }
        let (mut members, mut bounds) = (Vec::new(), Vec::new());
        for (keyword, value) in schema.members() {
            let is_among = |keywords: &str| keywords.split(' ').any(|known| known == keyword);
            if is_among(self.refuses) {
                return None;
            } else if is_among(self.lacks) {
                if let Some(dropped) = dropped {
                    dropped.push(keyword);
                }
                bounds.push(format!("{keyword}: {}", value.raw()));
            } else if NESTED.contains(&keyword) {
                members.push((keyword, self.close(value, dropped)?));
            } else if NAMED.contains(&keyword) {
                let named = value.members().map(|(name, one)| Some((name, self.close(one, dropped)?)));
                members.push((keyword, Json::Object(named.collect::<Option<_>>()?)));
            } else {
                members.push((keyword, value.into()));
            }
        }
        let mut closed = Json::Object(members);
        if !bounds.is_empty() {
            let described = format!("{} ({})", schema.at("description").string_or_empty(), bounds.join(", "));
            closed = closed.with("description", described.trim_start().to_owned());
        }
        let (properties, others) = (schema.at("properties"), schema.at("additionalProperties"));
        if !properties.is_set() && !schema.at("type").raw().contains("\"object\"") {
            return Some(closed);
        }
        let is_map = others.raw() != "false" && (others.is_set() || !properties.is_set());
        let has_optional = schema.at("required").items().count() < properties.members().count();
        let is_refused = is_map || (self.requires_every_property && has_optional);
        (!is_refused).then(|| closed.with("additionalProperties", false))
    }
}

/// Whether a schema is of something other than an object, which only Gemini can be asked for.
pub(crate) fn is_not_an_object(schema: &str) -> bool {
    Document::parse(schema.as_bytes())
        .is_ok_and(|schema| schema.root().at("type").given().is_some_and(|kind| kind.word() != "object"))
}
