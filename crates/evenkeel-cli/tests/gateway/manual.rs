//! Holds the manual to the code.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::refusal;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference");

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned)
}

/// The keys that `table` takes, as the error for an unknown one lists them.
fn keys_of(table: &str) -> BTreeSet<String> {
    let message = refusal(&format!("{table}\nunheard_of = 1"));
    quoted(message.split_once("expected").unwrap().1.lines().next().unwrap()).collect()
}

#[test]
fn the_reference_has_every_key_and_no_other() {
    let reference = std::fs::read_to_string(Path::new(DOCS).join("config.md")).unwrap();
    let (mut top_level, mut tables) = (BTreeSet::new(), 0);
    for section in reference.split("\n## ") {
        let first_cells = section.lines().filter_map(|line| line.split('|').nth(1));
        let keys: BTreeSet<_> = first_cells.flat_map(quoted).collect();
        if section.starts_with("Top level") {
            top_level.extend(keys);
        } else if section.starts_with("`[") {
            let table = quoted(section).next().unwrap();
            assert_eq!(keys, keys_of(&table), "{table}");
            top_level.extend(table.split(['[', '.', ']']).nth(1).map(str::to_owned));
            tables += 1;
        }
    }
    assert_eq!(top_level, keys_of(""));
    assert!(tables > 10);
}
