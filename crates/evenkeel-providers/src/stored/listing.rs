//! One page of a list of what a provider stores, in any API's form.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::dialect::Dialect;
use crate::json::{Field, is_set, object, read};

pub struct Page<'a> {
    members: BTreeMap<String, &'a RawValue>,
    /// The member that holds the items. `None` if the reply is a bare list.
    list: Option<String>,
    pub items: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Names<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    name: Field<'a>,
    filename: Field<'a>,
    run_id: Field<'a>,
    thread_id: Field<'a>,
}

/// The id of a stored thing. Gemini calls it a `name`.
pub fn id_of(thing: &[u8]) -> Option<String> {
    let names: Names<'_> = object(thing).ok()?;
    read(names.id.or(names.name))
}

/// What a thing came out of: the thread of what a run has made, or the batch whose results a file holds.
pub fn source_of(thing: &[u8]) -> Option<String> {
    let names: Names<'_> = object(thing).ok()?;
    if is_set(names.run_id) {
        return read(names.thread_id);
    }
    // OpenAI tells that only in the file's name.
    let name: String = read(names.filename)?;
    let batch = name.strip_suffix("_output.jsonl").or(name.strip_suffix("_error.jsonl"))?;
    batch.starts_with("batch_").then(|| batch.to_owned())
}

impl<'a> Page<'a> {
    /// `None` if `json` is not a list.
    pub fn read(json: &'a [u8]) -> Option<Self> {
        if let Ok(items) = serde_json::from_slice(json) {
            return Some(Self { members: BTreeMap::new(), list: None, items });
        }
        let members: BTreeMap<String, &RawValue> = object(json).ok()?;
        let is_one_thing = members.contains_key("id") || members.contains_key("name");
        let list = members
            .get_key_value("data")
            .or_else(|| members.iter().find(|(_, value)| !is_one_thing && value.get().starts_with('[')))?;
        Some(Self { items: read(Some(*list.1))?, list: Some(list.0.clone()), members })
    }

    /// The name and value in a query that ask for the page after this one, which `query` asked for.
    pub fn next(&self, dialect: Dialect, query: &str) -> Option<(&'static str, String)> {
        let member = |name: &str| self.members.get(name).copied();
        for (token, parameter) in [("nextPageToken", "pageToken"), ("next_page", "page")] {
            if let Some(token) = read::<String>(member(token)).filter(|token| !token.is_empty()) {
                return Some((parameter, token));
            }
        }
        let goes_back = query.split('&').any(|pair| pair.starts_with("before"));
        let (parameter, edge) = match (dialect, goes_back) {
            (Dialect::Anthropic, true) => ("before_id", self.items.first()),
            (Dialect::Anthropic, false) => ("after_id", self.items.last()),
            (_, true) => ("before", self.items.first()),
            (_, false) => ("after", self.items.last()),
        };
        is_set(member("has_more")).then_some((parameter, id_of(edge?.get().as_bytes())?))
    }

    /// The page as it would be if it had only `items`.
    pub fn with_only(&self, items: &[&RawValue]) -> serde_json::Result<String> {
        let Some(list) = &self.list else { return serde_json::to_string(items) };
        let id = |item: Option<&&RawValue>| to_raw_value(&item.and_then(|item| id_of(item.get().as_bytes())));
        let changed = [
            (&**list, to_raw_value(items)?),
            ("first_id", id(items.first())?),
            ("last_id", id(items.last())?),
        ];
        let mut members: BTreeMap<_, &RawValue> = self.members.clone();
        for (name, value) in &changed {
            members.get_mut(*name).into_iter().for_each(|member| *member = value);
        }
        serde_json::to_string(&members)
    }
}
