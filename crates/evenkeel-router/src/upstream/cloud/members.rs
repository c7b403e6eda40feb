//! Edits a JSON object by its members. Their values are never parsed into a tree, and the largest is not copied.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

const MOST_MEMBERS: usize = 1024;

/// Each name with its value's JSON, in the order that they were written.
pub(super) struct Members<'a>(Vec<(String, Cow<'a, str>)>);

impl<'a> Members<'a> {
    pub(super) fn read(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::Deserializer::from_slice(json).deserialize_map(Self(Vec::new()))
    }

    /// The JSON of a member that is not null.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .rfind(|(known, _)| known == name)
            .map(|(_, json)| &**json)
            .filter(|json| *json != "null")
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.remove(name);
        self.0.push((name.to_owned(), value.into().to_string().into()));
    }

    /// Removes what is at a dotted `path`, in which `*` stands for each item of a list. True if anything was.
    pub(super) fn remove(&mut self, path: &str) -> bool {
        let Some((name, below)) = path.split_once('.') else {
            let before = self.0.len();
            self.0.retain(|(name, _)| name != path);
            return self.0.len() < before;
        };
        let Some((_, json)) = self.0.iter_mut().rfind(|(known, _)| known == name) else { return false };
        without(json, below).map(|edited| *json = edited.into()).is_some()
    }

    /// The object in three pieces, of which the middle one is a slice of `source`, the bytes that were read.
    pub(super) fn splice(&self, source: &Bytes) -> [Bytes; 3] {
        let unedited = self.0.iter().enumerate().filter(|(_, (_, json))| matches!(json, Cow::Borrowed(_)));
        let largest = unedited.max_by_key(|(_, (_, json))| json.len()).map(|(index, _)| index);
        let (mut before, mut middle, mut text) = (String::new(), Bytes::new(), String::from("{"));
        for (index, (name, json)) in self.0.iter().enumerate() {
            text.extend([if index == 0 { "" } else { "," }, &Value::from(&**name).to_string(), ":"]);
            if Some(index) == largest {
                (before, middle) = (std::mem::take(&mut text), source.slice_ref(json.as_bytes()));
            } else {
                text.push_str(json);
            }
        }
        [before.into(), middle, (text + "}").into()]
    }
}

/// `json` without what is at `path`, unless nothing is there.
fn without(json: &str, path: &str) -> Option<String> {
    if !json.contains(path.rsplit('.').next()?) {
        return None;
    }
    if let Some(below) = path.strip_prefix("*.") {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let edit = |item: &&'_ RawValue| without(item.get(), below).unwrap_or_else(|| item.get().to_owned());
        let has_any = items.iter().any(|item| without(item.get(), below).is_some());
        return has_any.then(|| format!("[{}]", items.iter().map(edit).collect::<Vec<_>>().join(",")));
    }
    let mut members = Members::read(json.as_bytes()).ok()?;
    members.remove(path).then(|| {
        let each = members.0.iter().map(|(name, json)| format!("{}:{json}", Value::from(&**name)));
        format!("{{{}}}", each.collect::<Vec<_>>().join(","))
    })
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            if self.0.len() == MOST_MEMBERS {
                return Err(A::Error::custom(format!("it has over {MOST_MEMBERS} fields")));
            }
            self.0.push((name, value.get().into()));
        }
        Ok(self)
    }
}
