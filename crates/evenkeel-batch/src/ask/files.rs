//! Finds an attached file by the hash of its content, just before its request is sent.
//!
//! The store has only those hashes. So it stays small, and a file may be renamed between two runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use evenkeel_queue::store::Key;

use super::attachment::{Content, Folders};

pub type FileHash = [u8; 16];

pub struct Files {
    pub folders: Folders,
    /// Where the spool is made.
    scratch: PathBuf,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// A temporary file with each path, and with the bytes of each file that came in a cell.
    spool: Option<File>,
    places: BTreeMap<FileHash, Place>,
}

/// In the spool.
#[derive(Clone, Copy)]
struct Place {
    start: u64,
    length: u32,
    is_path: bool,
}

fn hash(bytes: &[u8]) -> FileHash {
    Key::of([bytes]).bytes()
}

impl Files {
    pub fn new(folders: Folders, scratch: PathBuf) -> Self {
        Self { folders, scratch, kept: Mutex::default() }
    }

    pub fn hash(&self, content: &Content) -> Result<FileHash> {
        Ok(match content {
            Content::Path(path) => hash(&self.folders.read(path)?),
            Content::Bytes(bytes) => hash(bytes),
        })
    }

    /// Lets [`read`](Self::read) find it.
    pub fn keep(&self, hash: FileHash, content: &Content) -> Result<()> {
        let cannot_write = || format!("cannot write a temporary file in {}", self.scratch.display());
        let Kept { spool, places } = &mut *self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if places.contains_key(&hash) {
            return Ok(());
        }
        let spool = match spool {
            Some(spool) => spool,
            None => spool.insert(tempfile::tempfile_in(&self.scratch).with_context(cannot_write)?),
        };
        let (bytes, is_path) = match content {
            Content::Path(path) => (path.as_bytes(), true),
            Content::Bytes(bytes) => (&bytes[..], false),
        };
        let start = spool.seek(SeekFrom::End(0))?;
        spool.write_all(bytes).with_context(cannot_write)?;
        places.insert(hash, Place { start, length: bytes.len().try_into()?, is_path });
        Ok(())
    }

    pub fn read(&self, wanted: FileHash) -> Result<Vec<u8>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let (place, spool) = (kept.places.get(&wanted).copied(), kept.spool.as_mut());
        let (place, spool) =
            place.zip(spool).context("another run queued this row, with a file that this run lacks")?;
        let mut bytes = vec![0; place.length as usize];
        spool.seek(SeekFrom::Start(place.start))?;
        spool.read_exact(&mut bytes)?;
        drop(kept);
        if !place.is_path {
            return Ok(bytes);
        }
        let path = String::from_utf8(bytes)?;
        let bytes = self.folders.read(&path)?;
        // Its answer would be saved as that of the content that it had.
        ensure!(hash(&bytes) == wanted, "{path:?} was changed while the job ran. Run the command again");
        Ok(bytes)
    }
}
