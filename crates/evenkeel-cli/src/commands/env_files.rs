//! The `.env` files that a command may load for itself. Loaders keep a variable that is set already, so a base URL
//! of ours would win over the file's, and take the file's key to another host.
//!
//! Nothing says that the command does load a file, so its values are never used.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A larger file counts as one that cannot be read.
const MOST_BYTES: u64 = 1 << 20;

/// The text of each file. One that cannot be read, such as a password manager's pipe, may set anything.
pub struct EnvFiles(BTreeMap<PathBuf, Option<String>>);

impl EnvFiles {
    /// Those in or above the working folder and the folder of each path in `command`, and those that it names.
    pub fn of(command: &[OsString]) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let (mut starts, mut files) = (vec![here.clone()], Vec::new());
        let words = command.iter().filter_map(|word| word.to_str()).flat_map(|word| word.split(['=', ' ']));
        let mut follows_option = false;
        for word in words {
            let path = here.join(word);
            if follows_option {
                files.push(path.clone());
            }
            follows_option = matches!(word, "--env-file" | "--env-file-if-exists" | "--dotenv");
            starts.extend(path.canonicalize());
        }
        let folders: BTreeSet<&Path> = starts.iter().flat_map(|start| start.ancestors()).collect();
        let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
        files.extend(entries.filter(|entry| is_env_file(&entry.file_name())).map(|entry| entry.path()));
        // Python's virtual environments are often folders of that name.
        files.retain(|path| path.exists() && !path.is_dir());
        Self(files.into_iter().map(|path| (path.clone(), read(&path))).collect())
    }

    /// A file that may give one of `variables` a value other than `usual`.
    pub fn setting(&self, variables: &[&str], usual: &str) -> Option<&Path> {
        let is_news = |(name, value): (&str, &str)| {
            variables.contains(&name) && !value.is_empty() && value.trim_end_matches('/') != usual
        };
        let sets = |text: &String| text.lines().filter_map(assignment).any(is_news);
        self.0.iter().find(|(_, text)| text.as_ref().is_none_or(sets)).map(|(path, _)| &**path)
    }
}

fn is_env_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_sample = ["example", "sample", "template"].iter().any(|word| name.contains(word));
    (name.starts_with(".env.") || name.ends_with(".env")) && !is_sample
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    match path.is_file().then(|| File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes))? {
        Ok(length) if length as u64 > MOST_BYTES => None,
        // The command cannot read it either.
        Err(cause) if cause.kind() != io::ErrorKind::PermissionDenied => None,
        _ => Some(String::from_utf8_lossy(&bytes).into()),
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let quotes = ['"', '\'', '\u{feff}'];
    let (name, value) = line.split_once(['=', ':']).filter(|(name, _)| !name.contains('#'))?;
    Some((name.split_whitespace().last()?.trim_matches(quotes), value.trim().trim_matches(quotes)))
}
