//! Edits a JSON object by its members. Their values are never parsed into a tree, and the largest is not copied.
//!
//! A path has dots between its keys, and `*` for each item of a list. A key in camel case also finds its snake case.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{elements, entries, is_same_name, is_something};

const MOST_MEMBERS: usize = 1024;

/// Each name with its value's JSON, in the order that they were written.
pub struct Object<'a>(Vec<(String, Cow<'a, str>)>);

impl<'a> Object<'a> {
    /// `None` unless `json` is an object of at most 1,024 members.
    pub fn read(json: &'a [u8]) -> Option<Self> {
        let mut members = Vec::new();
        let is_object = entries(str::from_utf8(json).ok()?, |name, value| {
            if members.len() <= MOST_MEMBERS {
                members.push((name.to_owned(), value.map_or("null", RawValue::get).into()));
            }
        });
        (is_object && members.len() <= MOST_MEMBERS).then_some(Self(members))
    }

    /// The JSON of the first value at `path` that is not null.
    pub fn get(&self, path: &str) -> Option<&str> {
        self.find(path, &|_| true)
    }

    /// The same, among the values that `fits`.
    pub fn find(&self, path: &str, fits: &dyn Fn(&str) -> bool) -> Option<&str> {
        let (key, below) = split(path);
        find(&self.0[self.place(key)?].1, below, fits)
    }

    /// Whether there is something at `path`, as Python's `if` would judge.
    pub fn has(&self, path: &str) -> bool {
        self.find(path, &is_something).is_some()
    }

    pub fn number(&self, path: &str) -> Option<f64> {
        self.get(path)?.parse().ok()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        serde_json::from_str(self.get(path)?).ok()
    }

    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        self.set_json(path, value.into().to_string());
    }

    /// Makes the objects that `path` leads through, where they are missing.
    pub fn set_json(&mut self, path: &str, mut json: String) {
        let (key, below) = split(path);
        if !below.is_empty() {
            let inner = self.get(key).and_then(|inner| Object::read(inner.as_bytes()));
            let mut inner = inner.unwrap_or(Object(Vec::new()));
            inner.set_json(below, json);
            json = inner.finish();
        }
        match self.place(key) {
            Some(place) => self.0[place].1 = json.into(),
            None => self.0.push((key.to_owned(), json.into())),
        }
    }

    /// Removes what is at `path`. True if anything was.
    pub fn remove(&mut self, path: &str) -> bool {
        let (key, below) = split(path);
        let Some(place) = self.place(key) else { return false };
        if below.is_empty() {
            self.0.retain(|(name, _)| !is_key(name, key));
            return true;
        }
        let Some(edited) = without(&self.0[place].1, below) else { return false };
        self.0[place].1 = edited.into();
        true
    }

    /// Keeps the items of the list at `path` whose JSON `is_kept`. A list that this empties is removed.
    pub fn retain(&mut self, path: &str, is_kept: impl Fn(&str) -> bool) {
        let Some(list) = self.get(path).filter(|list| list.starts_with('[')) else { return };
        let mut kept = String::new();
        elements(list, |item| {
            if is_kept(item.get()) {
                kept.extend([if kept.is_empty() { "[" } else { "," }, item.get()]);
            }
        });
        if kept.is_empty() {
            self.remove(path);
        } else {
            self.set_json(path, kept + "]");
        }
    }

    /// Each name, and its value's JSON.
    pub fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, json)| (&**name, &**json))
    }

    pub fn sort(&mut self) {
        self.0.sort();
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.0.iter().rposition(|(name, _)| is_key(name, key))
    }

    pub fn finish(&self) -> String {
        let [before, _, after] = self.around(None);
        before.into_owned() + &after
    }

    /// The object in three pieces, of which the middle one is a slice of `source`, the bytes that were read.
    pub fn splice(&self, source: &Bytes) -> [Bytes; 3] {
        let is_shared = |json: &str| source.as_ptr_range().contains(&json.as_ptr());
        let shared = (0..self.0.len()).filter(|&place| is_shared(&self.0[place].1));
        self.around(shared.max_by_key(|&place| self.0[place].1.len())).map(|piece| match piece {
            Cow::Borrowed(json) => source.slice_ref(json.as_bytes()),
            Cow::Owned(json) => json.into(),
        })
    }

    /// The JSON before the value at `middle`, that value, and the rest.
    fn around(&self, middle: Option<usize>) -> [Cow<'_, str>; 3] {
        let (mut before, mut shared, mut text) = (String::new(), "", String::from("{"));
        for (place, (name, json)) in self.0.iter().enumerate() {
            text.extend([if place == 0 { "" } else { "," }, &Value::from(&**name).to_string(), ":"]);
            if Some(place) == middle {
                before = std::mem::take(&mut text);
                shared = json;
            } else {
                text.push_str(json);
            }
        }
        [before.into(), shared.into(), (text + "}").into()]
    }
}

fn split(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

fn is_key(name: &str, key: &str) -> bool {
    name == key || (key.contains(char::is_uppercase) && is_same_name(name, key))
}

/// A quick look, which spares a long history several scans.
fn may_hold(json: &str, path: &str) -> bool {
    path.split('.').all(|key| key == "*" || key.contains(char::is_uppercase) || json.contains(key))
}

fn find<'j>(json: &'j str, path: &str, fits: &dyn Fn(&str) -> bool) -> Option<&'j str> {
    let mut found = None;
    match split(path) {
        ("", _) => return Some(json).filter(|json| *json != "null" && fits(json)),
        ("*", _) if !may_hold(json, path) => {}
        ("*", below) => elements(json, |item| found = found.or_else(|| find(item.get(), below, fits))),
        (key, below) => {
            _ = entries(json, |name, value| {
                if is_key(name, key) {
                    found = value.and_then(|value| find(value.get(), below, fits));
                }
            })
        }
    }
    found
}

/// `json` without what is at `path`, unless nothing is there.
fn without(json: &str, path: &str) -> Option<String> {
    let ("*", below) = split(path) else {
        let mut object = Object::read(json.as_bytes())?;
        return object.remove(path).then(|| object.finish());
    };
    find(json, path, &|_| true)?;
    let mut list = String::from("[");
    elements(json, |item| {
        let edited = may_hold(item.get(), below).then(|| without(item.get(), below)).flatten();
        list.extend([if list.len() == 1 { "" } else { "," }, edited.as_deref().unwrap_or(item.get())]);
    });
    Some(list + "]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_set_and_no_other_value_changes() {
        for (body, path, expected) in [
            (r#"{"x":{"a":1}}"#, "a", r#"{"x":{"a":1},"a":7}"#),
            (r#"{"a": null ,"x":1.0}"#, "a", r#"{"a":7,"x":1.0}"#),
            (r#"{"a":null}"#, "a.b", r#"{"a":{"b":7}}"#),
            (r#"{"a_b":{"c":0},"x":1}"#, "aB.d", r#"{"a_b":{"c":0,"d":7},"x":1}"#),
        ] {
            let body = Bytes::from(body);
            let mut object = Object::read(&body).unwrap();
            object.set(path, 7);
            assert_eq!(object.splice(&body).concat(), expected.as_bytes());
        }
    }
}
