//! The spend file: a line of JSON for each total, padded to a fixed length and rewritten in place.
//!
//! One small write cannot be torn by a kill, and costs too little to be worth deferring. It is left to the
//! operating system to flush, so a power cut can lose the last seconds.
//!
//! Version 1 is the overall total alone. Version 2 adds a line for each named client. A file stays at version 1 until
//! it needs such a line, so that the first release can still read it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::limit::Total;
use crate::ConfigError;

const NEWEST_VERSION: u32 = 2;
/// Of a line in each version. Neither lets a line straddle two pages.
const LENGTHS: [usize; 2] = [128, 256];
/// Room for 65,535 clients.
const MOST_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// The first has a `version`, and each of the others a `client`.
#[derive(Deserialize, Serialize)]
struct SpendRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<String>,
    as_of: u64,
    spent_nano_usd: u64,
}

/// An open and locked spend file. Clones are the same file.
#[derive(Clone, Debug)]
pub struct SpendFile(Arc<Mutex<Contents>>);

#[derive(Debug)]
struct Contents {
    file: File,
    path: PathBuf,
    /// Each line's client and total. The first is the overall total.
    lines: Vec<(Option<String>, Total)>,
    by_client: BTreeMap<String, usize>,
    is_failing: bool,
}

/// One total's place in a file.
#[derive(Debug)]
pub(super) struct Line {
    file: SpendFile,
    index: usize,
}

impl SpendFile {
    /// Opens or makes the file, and takes its lock.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        Self::try_open(path).map_err(|cause| refusal(path, &cause))
    }

    fn try_open(path: &Path) -> Result<Self, String> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(unusable)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => "is in use by another process; give each process its own file, \
                     or share the limit through a fleet"
                .into(),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let (length, lines) = read(&file)?;
        let by_client =
            lines.iter().enumerate().filter_map(|(index, (client, _))| Some((client.clone()?, index)));
        let by_client = by_client.collect();
        let mut opened = Contents { file, path: path.to_owned(), lines, by_client, is_failing: false };
        // This also finds a full disk now, and not at the first call.
        opened.rewrite(length).map_err(unwritable)?;
        Ok(Self(Arc::new(Mutex::new(opened))))
    }

    /// The line of a client's total, or of the overall one, and what it holds. A new client's line is added.
    pub(super) fn line(&self, client: Option<&str>) -> Result<(Line, Total), ConfigError> {
        let contents = &mut *self.0.lock();
        let index = match client.map(|name| (name, contents.by_client.get(name))) {
            None => 0,
            Some((_, Some(&index))) => index,
            Some((name, None)) => {
                contents.add(name).map_err(|cause| refusal(&contents.path, &unwritable(cause)))?
            }
        };
        Ok((Line { file: self.clone(), index }, contents.lines[index].1))
    }
}

impl Line {
    #[cfg(feature = "router")]
    pub(super) fn is_in(&self, file: &SpendFile) -> bool {
        Arc::ptr_eq(&self.file.0, &file.0)
    }

    /// Logs when writes begin to fail, and when they work again.
    pub(super) fn write(&mut self, total: Total) -> io::Result<()> {
        let contents = &mut *self.file.0.lock();
        contents.lines[self.index].1 = total;
        let written = contents.write_line(self.index);
        let (path, was_failing) =
            (contents.path.display(), std::mem::replace(&mut contents.is_failing, written.is_err()));
        match (&written, was_failing) {
            (Err(cause), false) => {
                tracing::error!(
                    "the spend file {path} cannot be written, so paid calls are refused: {cause}"
                );
            }
            (Ok(()), true) => tracing::info!("the spend file {path} can be written again"),
            _ => {}
        }
        written
    }
}

impl Contents {
    fn add(&mut self, client: &str) -> io::Result<usize> {
        let index = self.lines.len();
        self.lines.push((Some(client.to_owned()), Total::default()));
        // The first client brings version 2, and its longer lines.
        let written = if index == 1 { self.rewrite(0) } else { self.write_line(index) };
        written.inspect_err(|_| drop(self.lines.pop()))?;
        self.by_client.insert(client.to_owned(), index);
        Ok(index)
    }

    fn text_of(&self, index: usize) -> io::Result<Vec<u8>> {
        let ((client, total), version) = (&self.lines[index], if self.lines.len() == 1 { 1 } else { 2 });
        let mut line = serde_json::to_vec(&SpendRecord {
            version: (index == 0).then_some(version),
            client: client.clone(),
            as_of: total.as_of,
            spent_nano_usd: total.spent,
        })?;
        let length = LENGTHS[version as usize - 1];
        if line.len() >= length {
            return Err(io::Error::other("a client's name is too long"));
        }
        line.resize(length - 1, b' ');
        line.push(b'\n');
        Ok(line)
    }

    fn write_line(&mut self, index: usize) -> io::Result<()> {
        let line = self.text_of(index)?;
        self.file.seek(SeekFrom::Start((index * line.len()) as u64))?;
        self.file.write_all(&line)
    }

    /// Puts every line in its place, since an editor may have moved them, and blanks the rest of the `found` bytes.
    fn rewrite(&mut self, found: usize) -> io::Result<()> {
        let mut text =
            (0..self.lines.len()).map(|index| self.text_of(index)).collect::<io::Result<Vec<_>>>()?.concat();
        text.resize(text.len().max(found), b' ');
        self.file.rewind()?;
        self.file.write_all(&text)
    }
}

/// Refuses a spend file that could not be opened, without making it or taking its lock.
#[cfg(feature = "router")]
pub fn check_spend_file(path: &Path) -> Result<(), ConfigError> {
    let has_folder = || path.with_file_name(".").is_dir();
    let checked = match File::options().read(true).write(true).open(path) {
        Ok(file) => read(&file).map(drop),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && has_folder() => Ok(()),
        Err(cause) => Err(unusable(cause)),
    };
    checked.map_err(|cause| refusal(path, &cause))
}

fn refusal(path: &Path, cause: &str) -> ConfigError {
    ConfigError::new("file", format!("{} {cause}", path.display()))
}

fn unusable(cause: io::Error) -> String {
    format!("cannot be used: {cause}")
}

fn unwritable(cause: io::Error) -> String {
    format!("cannot be written: {cause}")
}

type Lines = Vec<(Option<String>, Total)>;

/// The file's length and its totals.
fn read(mut file: &File) -> Result<(usize, Lines), String> {
    // A pipe fails here, where reading it would wait for ever.
    file.rewind().map_err(unusable)?;
    let text = io::read_to_string(file.take(MOST_BYTES + 1)).map_err(unusable)?;
    if text.len() as u64 > MOST_BYTES {
        return Err(foreign("it is over 16 MiB"));
    }
    Ok((text.len(), parse(text.trim_start_matches('\u{feff}').trim())?))
}

fn foreign(cause: impl std::fmt::Display) -> String {
    format!("is not a spend file ({cause}); name another file, or delete it to start from $0")
}

fn parse(text: &str) -> Result<Lines, String> {
    let Some(first) = serde_json::Deserializer::from_str(text).into_iter().next() else {
        return Ok(vec![(None, Total::default())]);
    };
    let Versioned { version } = first.map_err(foreign)?;
    if !(1..=NEWEST_VERSION).contains(&version) {
        return Err(format!(
            "has format version {version}, and this release reads up to {NEWEST_VERSION}; upgrade evenkeel"
        ));
    }
    let records = serde_json::Deserializer::from_str(text).into_iter::<SpendRecord>().enumerate();
    let line = |(index, record): (usize, serde_json::Result<SpendRecord>)| match record.map_err(foreign)? {
        record if record.client.is_some() != (index > 0) => {
            Err(foreign("only its first total may have no `client`"))
        }
        record => Ok((record.client, Total { as_of: record.as_of, spent: record.spent_nano_usd })),
    };
    records.map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = include_str!("../../tests/fixtures/spend-v1.json");
    const V2: &str = include_str!("../../tests/fixtures/spend-v2.jsonl");
    const V1_TOTAL: Total = Total { as_of: 1_798_761_600, spent: 12_500_000_000 };
    const SEARCH_TOTAL: Total = Total { as_of: 1_798_761_590, spent: 4_000_000_000 };

    fn holding(text: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    #[test]
    fn version_1_is_read_and_written_as_its_fixture() {
        let path = holding(V1);
        let (mut line, total) = SpendFile::open(path.path()).unwrap().line(None).unwrap();
        assert_eq!(total, V1_TOTAL);
        line.write(total).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), V1);
    }

    #[test]
    fn the_first_client_turns_version_1_into_version_2() {
        let path = holding(V1);
        let file = SpendFile::open(path.path()).unwrap();
        let (mut search, nothing) = file.line(Some("search")).unwrap();
        file.line(Some("support")).unwrap();
        search.write(SEARCH_TOTAL).unwrap();
        assert_eq!((nothing, &*std::fs::read_to_string(&path).unwrap()), (Total::default(), V2));
    }

    #[test]
    fn a_file_saved_by_an_editor_survives_a_rewrite() {
        for (text, client, expected) in
            [(V1, None, V1_TOTAL), (V2, None, V1_TOTAL), (V2, Some("search"), SEARCH_TOTAL)]
        {
            let path = holding(&format!("\u{feff}\r\n{}", text.replace(',', &format!(",\r\n{:70}", ""))));
            for _ in 0..2 {
                let file = SpendFile::open(path.path()).unwrap();
                let (mut line, total) = file.line(client).unwrap();
                assert_eq!(total, expected);
                line.write(total).unwrap();
                file.line(Some("new")).unwrap();
            }
        }
    }

    #[test]
    fn a_new_file_is_written_at_once_and_a_pipe_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (new, pipe) = (folder.path().join("new"), folder.path().join("pipe"));
        SpendFile::open(&new).unwrap();
        assert_eq!(std::fs::read(new).unwrap().len(), LENGTHS[0]);
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        assert!(SpendFile::open(&pipe).unwrap_err().problem().contains("cannot be used"));
    }

    #[test]
    fn newer_foreign_and_busy_files_are_refused_and_left_alone() {
        for (text, cause) in [(r#"{"version":3}"#, "format version 3"), ("notes", "not a spend file")] {
            let path = holding(text);
            assert!(SpendFile::open(path.path()).unwrap_err().problem().contains(cause));
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
        let path = holding(V1);
        let _first = SpendFile::open(path.path()).unwrap();
        assert!(SpendFile::open(path.path()).unwrap_err().problem().contains("in use"));
    }
}
