//! JSON Schemas: what the strict modes demand of them, and how one is made to comply.

use std::collections::{BTreeMap, BTreeSet};

use super::omissions::{Omissions, Refusal};
use crate::json::build::{Json, object};
use crate::json::node::{Document, Node};

/// Keywords that hold a schema or a list of them, and those that hold schemas by name.
const NESTED: [&str; 6] = ["items", "prefixItems", "anyOf", "oneOf", "allOf", "not"];
const NAMED: [&str; 3] = ["properties", "$defs", "definitions"];
const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// A union with more branches is left as it is, and a schema with more definitions is not made strict.
const MOST_BRANCHES: usize = 1000;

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

/// A function's schema with a plain object at its root, unless it has one. A union there is refused, so its
/// branches' properties are merged, and the model reads the union in the description.
pub(crate) fn root_of_arguments(
    schema: &str,
    needs_properties: bool,
    omissions: &mut Omissions<'_>,
) -> Option<String> {
    if !schema.contains("Of\"") && (!needs_properties || schema.contains("\"properties\"")) {
        return None;
    }
    let document = Document::parse(schema.as_bytes()).ok()?;
    let root = document.root();
    let unions: Vec<_> = UNIONS.into_iter().filter(|keyword| root.at(keyword).is_list()).collect();
    if unions.is_empty() {
        let lacks_properties = needs_properties && !root.at("properties").is_set();
        return lacks_properties.then(|| Json::copy(root).with("properties", object! {}).finish());
    }
    let definitions: BTreeMap<_, _> = definitions(root).collect();
    let (mut flat, mut description) = (Json::copy(root), root.at("description").string_or_empty());
    let mut properties: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    let mut required = required_by(root);
    for keyword in unions {
        let branches = root.at(keyword).items().map(|branch| {
            referred_name(branch).and_then(|name| definitions.get(name).copied()).unwrap_or(branch)
        });
        let branches: Vec<_> = branches.take(MOST_BRANCHES + 1).collect();
        if branches.len() > MOST_BRANCHES {
            return None;
        }
        for (name, property) in branches.iter().flat_map(|branch| branch.at("properties").members()) {
            properties.entry(name).or_default().insert(property.raw());
        }
        let join = |all, more| if keyword == "allOf" { &all | &more } else { &all & &more };
        required.extend(branches.into_iter().map(required_by).reduce(join).unwrap_or_default());
        description += &format!(" ({keyword}: {})", root.at(keyword).raw());
        flat = flat.with(keyword, Json::Absent);
        omissions.drop(keyword);
    }
    let mut merged = Vec::new();
    for (name, property) in root.at("properties").members() {
        properties.remove(name);
        merged.push((name, property.into()));
    }
    merged.extend(properties.into_iter().map(
        |(name, forms)| match forms.first().filter(|_| forms.len() == 1) {
            Some(only) => (name, Json::raw(*only)),
            None => (name, object! { "anyOf": Json::list(forms.into_iter().map(Json::raw)) }),
        },
    ));
    let required = Json::list(required.into_iter().map(Json::raw)).unless_empty();
    Some(
        flat.with("properties", Json::Object(merged))
            .with("required", required)
            .with("description", description.trim_start().to_owned())
            .finish(),
    )
}

fn required_by(schema: Node<'_>) -> BTreeSet<&str> {
    schema.at("required").items().map(Node::raw).collect()
}

fn definitions(root: Node<'_>) -> impl Iterator<Item = (&str, Node<'_>)> {
    root.at("$defs").members().chain(root.at("definitions").members())
}

/// The last part of a `$ref`, which is `#` for the root.
fn referred_name(schema: Node<'_>) -> Option<&str> {
    schema.at("$ref").given()?.word().rsplit('/').next()
}

fn is_recursive(root: Node<'_>) -> bool {
    fn add_references<'a>(schema: Node<'a>, names: &mut Vec<&'a str>) {
        names.extend(referred_name(schema));
        schema
            .items()
            .chain(schema.members().map(|(_, value)| value))
            .for_each(|inner| add_references(inner, names));
    }
    let mut open = BTreeMap::new();
    for (name, schema) in definitions(root).chain([("#", root)]) {
        add_references(schema, open.entry(name).or_default());
    }
    // What refers to nothing that is still open is in no cycle.
    while open.len() <= MOST_BRANCHES {
        let before: BTreeSet<_> = open.keys().copied().collect();
        open.retain(|_, names| {
            names.retain(|name| before.contains(name));
            !names.is_empty()
        });
        if open.len() == before.len() {
            break;
        }
    }
    !open.is_empty()
}

/// What a strict mode demands, besides that no object takes properties that it does not list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strictness {
    pub(crate) requires_every_property: bool,
    /// Keywords that it does not take, with spaces between them. They are named as dropped, and the model reads them in the description.
    pub(crate) lacks: &'static str,
    /// Keywords with which a schema cannot be strict at all.
    pub(crate) refuses: &'static str,
    /// The only values of `format` that it takes, unless it is empty.
    pub(crate) formats: &'static str,
    pub(crate) takes_recursion: bool,
}

/// How many strict schemas there are, and how much in them is costly to enforce.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) schemas: usize,
    pub(crate) optional: usize,
    pub(crate) unions: usize,
}

/// A schema as a strict mode takes it.
#[derive(Default)]
pub(crate) struct Strict {
    pub(crate) schema: String,
    pub(crate) tally: Tally,
    dropped: BTreeSet<String>,
}

impl Strict {
    /// The JSON to send. The keywords that it lacks are named as dropped.
    pub(crate) fn send(self, omissions: &mut Omissions<'_>) -> Json<'static> {
        self.dropped.iter().for_each(|keyword| omissions.drop(keyword));
        Json::raw(self.schema)
    }
}

impl Strictness {
    /// The schema as this mode takes it, unless that would forbid answers that the caller allows.
    pub(crate) fn apply(self, schema: &str) -> Option<Strict> {
        let document = Document::parse(schema.as_bytes()).ok()?;
        if !self.takes_recursion && schema.contains("$ref") && is_recursive(document.root()) {
            return None;
        }
        let mut strict = Strict { tally: Tally { schemas: 1, ..Tally::default() }, ..Strict::default() };
        strict.schema = self.close(document.root(), &mut strict)?.finish();
        Some(strict)
    }

    /// The schema to send, and whether it is strict. Strictness is dropped unless the schema allows it and `fits`.
    pub(crate) fn apply_if<'a>(
        self,
        is_strict: bool,
        schema: &'a str,
        fits: impl FnOnce(Tally) -> bool,
        omissions: &mut Omissions<'_>,
    ) -> (Json<'a>, bool) {
        match is_strict.then(|| self.apply(schema).filter(|strict| fits(strict.tally))) {
            Some(Some(strict)) => return (strict.send(omissions), true),
            Some(None) => omissions.drop("strict"),
            None => {}
        }
        (Json::raw(schema), false)
    }

    fn close<'a>(self, schema: Node<'a>, notes: &mut Strict) -> Option<Json<'a>> {
        if schema.is_list() {
            return schema.items().map(|one| self.close(one, notes)).collect::<Option<_>>().map(Json::List);
        }
        if !schema.is_object() {
            return Some(schema.into());
        }
        let (mut members, mut bounds) = (Vec::new(), Vec::new());
        for (keyword, value) in schema.members() {
            let is_lacking_form = match keyword {
                "format" => {
                    !self.formats.is_empty() && !self.formats.split(' ').any(|known| known == value.word())
                }
                // Beside `prefixItems`, it is only about the rest.
                "items" => schema.at("prefixItems").is_set(),
                "oneOf" => schema.at("anyOf").is_set(),
                _ => false,
            };
            let is_among = |keywords: &str| keywords.split(' ').any(|known| known == keyword);
            if is_among(self.refuses) {
                return None;
            } else if is_among(self.lacks) || is_lacking_form {
                notes.dropped.insert(keyword.to_owned());
                bounds.push(format!("{keyword}: {}", value.raw()));
            } else if NESTED.contains(&keyword) {
                // Whatever fits exactly one branch fits any.
                members.push((if keyword == "oneOf" { "anyOf" } else { keyword }, self.close(value, notes)?));
            } else if NAMED.contains(&keyword) {
                let named = value.members().map(|(name, one)| Some((name, self.close(one, notes)?)));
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
        notes.tally.unions +=
            usize::from(schema.at("anyOf").or(schema.at("oneOf")).is_set() || schema.at("type").is_list());
        let (properties, others) = (schema.at("properties"), schema.at("additionalProperties"));
        if !properties.is_set() && !schema.at("type").raw().contains("\"object\"") {
            return Some(closed);
        }
        let is_map = others.raw() != "false" && (others.is_set() || !properties.is_set());
        let optional = properties.members().count().saturating_sub(schema.at("required").items().count());
        notes.tally.optional += optional;
        let is_refused = is_map || (self.requires_every_property && optional > 0);
        (!is_refused).then(|| closed.with("additionalProperties", false))
    }
}

/// Whether a schema is of something other than an object, which only Gemini can be asked for.
pub(crate) fn is_not_an_object(schema: &str) -> bool {
    Document::parse(schema.as_bytes())
        .is_ok_and(|schema| schema.root().at("type").given().is_some_and(|kind| kind.word() != "object"))
}
