//! The spend file: one line of JSON, padded to a fixed length and rewritten in place.
//!
//! One small write cannot be torn by a kill, and costs too little to be worth deferring. It is left to the
//! operating system to flush, so a power cut can lose the last seconds.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::limit::Total;
use crate::ConfigError;

const VERSION: u32 = 1;
const LENGTH: usize = 128;
const MOST_BYTES: u64 = 4096;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize, Serialize)]
struct SpendRecord {
    version: u32,
    as_of: u64,
    spent_nano_usd: u64,
}

#[derive(Debug)]
pub(super) struct SpendFile {
    file: File,
    /// At least the length that the file was found with, so that a write covers all of it.
    length: usize,
    path: PathBuf,
    is_failing: bool,
}

impl SpendFile {
    pub(super) fn open(path: &Path) -> Result<(Self, Total), ConfigError> {
        Self::try_open(path).map_err(|cause| refusal(path, &cause))
    }

    fn try_open(path: &Path) -> Result<(Self, Total), String> {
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
        let (length, total) = read(&file)?;
        let mut opened = Self { file, length: length.max(LENGTH), path: path.to_owned(), is_failing: false };
        // A full disk is found now, and not by the first call.
        opened.overwrite(total).map_err(|cause| format!("cannot be written: {cause}"))?;
        Ok((opened, total))
    }

    /// Logs when writes begin to fail, and when they work again.
    pub(super) fn write(&mut self, total: Total) -> io::Result<()> {
        let written = self.overwrite(total);
        let (path, was_failing) =
            (self.path.display(), std::mem::replace(&mut self.is_failing, written.is_err()));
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

    fn overwrite(&mut self, total: Total) -> io::Result<()> {
        let mut line = serde_json::to_vec(&SpendRecord {
            version: VERSION,
            as_of: total.as_of,
            spent_nano_usd: total.spent,
        })?;
        line.resize(self.length - 1, b' ');
        line.push(b'\n');
        self.file.rewind()?;
        self.file.write_all(&line)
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

/// The file's length and its total.
fn read(mut file: &File) -> Result<(usize, Total), String> {
    // A pipe fails here, where reading it would wait for ever.
    file.rewind().map_err(unusable)?;
    let mut text = String::new();
    file.take(MOST_BYTES).read_to_string(&mut text).map_err(unusable)?;
    Ok((text.len(), parse(text.trim_start_matches('\u{feff}').trim())?))
}

fn parse(text: &str) -> Result<Total, String> {
    if text.is_empty() {
        return Ok(Total::default());
    }
    let foreign =
        |cause| format!("is not a spend file ({cause}); name another file, or delete it to start from $0");
    let Versioned { version } = serde_json::from_str(text).map_err(foreign)?;
    if version != VERSION {
        return Err(format!(
            "has format version {version}, and this release reads {VERSION}; upgrade evenkeel"
        ));
    }
    let record: SpendRecord = serde_json::from_str(text).map_err(foreign)?;
    Ok(Total { as_of: record.as_of, spent: record.spent_nano_usd })
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = include_str!("../../tests/fixtures/spend-v1.json");
    const V1_TOTAL: Total = Total { as_of: 1_798_761_600, spent: 12_500_000_000 };

    fn holding(text: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    #[test]
    fn version_1_is_read_and_written_as_its_fixture() {
        let path = holding(V1);
        let (mut file, total) = SpendFile::open(path.path()).unwrap();
        assert_eq!(total, V1_TOTAL);
        file.write(total).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), V1);
    }

    #[test]
    fn a_file_saved_by_an_editor_survives_a_rewrite() {
        let path = holding(&format!("\u{feff}\r\n{}", V1.replace(',', &format!(",\r\n{:70}", ""))));
        let (mut file, total) = SpendFile::open(path.path()).unwrap();
        file.write(total).unwrap();
        assert_eq!(parse(&std::fs::read_to_string(&path).unwrap()), Ok(V1_TOTAL));
    }

    #[test]
    fn a_new_file_is_written_at_once_and_a_pipe_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (new, pipe) = (folder.path().join("new"), folder.path().join("pipe"));
        SpendFile::open(&new).unwrap();
        assert_eq!(std::fs::read(new).unwrap().len(), LENGTH);
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        assert!(SpendFile::open(&pipe).unwrap_err().problem().contains("cannot be used"));
    }

    #[test]
    fn newer_foreign_and_busy_files_are_refused_and_left_alone() {
        for (text, cause) in [(r#"{"version":2}"#, "format version 2"), ("notes", "not a spend file")] {
            let path = holding(text);
            assert!(SpendFile::open(path.path()).unwrap_err().problem().contains(cause));
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }
        let path = holding(V1);
        let _first = SpendFile::open(path.path()).unwrap();
        assert!(SpendFile::open(path.path()).unwrap_err().problem().contains("in use"));
    }
}
