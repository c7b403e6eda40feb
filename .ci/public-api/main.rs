//! Prints each public item in a rustdoc JSON file on a line. `cargo public-api` would, but only on nightly Rust.
//!
//! Any further files are the crates that the first one re-exports from. What it re-exports is listed in full, under
//! the paths that users write.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use public_api::{PublicApi, PublicItem};

/// What the compiler or a macro implements, and no user can name.
const UNNAMEABLE: [&str; 4] =
    ["marker::Freeze", "marker::StructuralPartialEq", "marker::UnsafeUnpin", "::__private::"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let read = |json| public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let apis = std::env::args().skip(1).map(read).collect::<Result<Vec<_>, _>>()?;
    let (outer, inner) = apis.split_first().ok_or("usage: list-public-api FILE.json [INNER.json]...")?;

    let mut lines: BTreeSet<String> = outer.items().map(ToString::to_string).collect();
    let mut paths = BTreeMap::new();
    for line in lines.clone() {
        // A struct may wrap the inner one of its name.
        let path = line.strip_prefix("pub use ").or_else(|| wrapper(&line));
        let Some((path, (_, name))) = path.and_then(|path| Some((path, path.rsplit_once("::")?))) else {
            continue;
        };
        if let Some((api, definition)) = definition(inner, name) {
            lines.extend(with_members(api, definition).map(ToString::to_string));
            lines.remove(&format!("pub use {path}"));
            paths.insert(name.to_owned(), path.to_owned());
        }
    }
    let lines: BTreeSet<_> = lines.iter().map(|line| with_outer_paths(line, &paths)).collect();
    for line in lines.iter().filter(|line| !UNNAMEABLE.iter().any(|name| line.contains(name))) {
        println!("{line}");
    }
    Ok(())
}

fn wrapper(line: &str) -> Option<&str> {
    line.strip_prefix("impl core::ops::deref::Deref for ")
}

/// The type or function of this name that has the shortest path.
fn definition<'a>(apis: &'a [PublicApi], name: &str) -> Option<(&'a PublicApi, &'a PublicItem)> {
    let depth = |item: &PublicItem| {
        let line = item.to_string();
        let kinds: &[&str] =
            if name.starts_with(char::is_uppercase) { &["struct", "enum", "trait", "type"] } else { &["fn"] };
        let is_definition = kinds.iter().any(|kind| line.contains(&format!("pub {kind} ")));
        let path = line.split(|c| !is_in_path(c)).find(|word| word.contains("::"))?.trim_end_matches(':');
        let parent = path.strip_suffix(&format!("::{name}"))?;
        // An associated type follows the name of a type, or its parameters.
        let is_associated = parent.contains(char::is_uppercase) || line.split(" = ").next()?.contains(">::");
        let is_member = line.starts_with("pub type ") && is_associated;
        (is_definition && !is_member).then(|| path.matches("::").count())
    };
    let items = apis.iter().flat_map(|api| api.items().map(move |item| (api, item)));
    let named = items.filter_map(|(api, item)| Some((depth(item)?, api, item)));
    named.min_by_key(|(depth, ..)| *depth).map(|(_, api, item)| (api, item))
}

/// `root` with its fields, variants, impls and their methods.
fn with_members<'a>(api: &'a PublicApi, root: &PublicItem) -> impl Iterator<Item = &'a PublicItem> {
    let mut ids = HashSet::from([root.id()]);
    let mut known = 0;
    while known < ids.len() {
        known = ids.len();
        for item in api.items() {
            if item.parent_id().is_some_and(|parent| ids.contains(&parent)) {
                ids.insert(item.id());
            }
        }
    }
    api.items().filter(move |item| ids.contains(&item.id()))
}

fn with_outer_paths(line: &str, paths: &BTreeMap<String, String>) -> String {
    let rename = |word: &str| {
        let segments: Vec<_> = word.trim_end_matches(|c| c == ':' || !is_in_path(c)).split("::").collect();
        // A module may have the name of a function.
        let is_item =
            |place: usize| place + 1 == segments.len() || segments[place].starts_with(char::is_uppercase);
        let place = (0..segments.len()).find(|&place| is_item(place))?;
        let path = paths.get(segments[place]).filter(|_| word.starts_with("evenkeel_"))?;
        Some(word.replacen(&segments[..=place].join("::"), path, 1))
    };
    line.split_inclusive(|c| !is_in_path(c)).map(|word| rename(word).unwrap_or(word.to_owned())).collect()
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}
