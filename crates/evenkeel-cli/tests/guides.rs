//! Checks that every config in the manual is valid, and that every link in the manual leads somewhere.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The Markdown files in `folder` and below it.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(pages(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found
}

/// Each piece of `text` that stands between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    text.split(open).skip(1).map(|rest| rest.split_once(close).unwrap().0).collect()
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

fn has_anchor(page: &Path, name: &str) -> bool {
    prose(page).lines().any(|line| line.starts_with('#') && anchor(line) == name)
}

#[test]
fn every_config_in_the_manual_passes_the_check() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("evenkeel.toml");
    let mut checked = 0;
    for page in pages(&Path::new(ROOT).join("docs")) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = between(&text, "```toml\n", "```");
        for config in blocks.into_iter().filter(|block| block.contains("base_url")) {
            fs::write(&file, config).unwrap();
            let mut check = Command::new(env!("CARGO_BIN_EXE_evenkeel"));
            for variable in between(config, "_env = \"", "\"") {
                check.env(variable, format!("made-up-{variable}"));
            }
            let output = check.args(["check", "--config"]).arg(&file).output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{}: {errors}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 0, "no config was found in docs");
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let root = Path::new(ROOT);
    let mut all = pages(&root.join("docs"));
    all.extend(["README.md", "CHANGELOG.md", "deploy/README.md"].map(|page| root.join(page)));
    let (mut checked, mut broken) = (0, Vec::new());
    for page in &all {
        let text = prose(page);
        for link in between(&text, "](", ")") {
            if link.contains("://") {
                continue;
            }
            let (path, name) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            let resolves = target.exists() && (name.is_empty() || has_anchor(&target, name));
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "no link was found");
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
