//! What is already where a command is about to write. Nobody's file and nobody's answers are to be lost.
//!
//! The store has the hash of each file that was written from it, and so has that file's answers. Only such a file is replaced.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use evenkeel_queue::store::Store;
use evenkeel_tables::WholeFile;

use super::Sink;

/// Enough of a file to tell who wrote it.
const OPENING_BYTES: u64 = 256;

/// Fails now, before any money is spent, if a file is in the way. One that the sink recognises is set aside later.
pub async fn ensure_replaceable(sink: &dyn Sink, store: Option<&Store>) -> Result<()> {
    for path in sink.paths() {
        WholeFile::create(path)?;
        if !is_replaceable(path, store).await? {
            refuse_unless(path, |file| {
                let mut opening = Vec::new();
                file.take(OPENING_BYTES).read_to_end(&mut opening)?;
                Ok(sink.recognises(&opening))
            })?;
        }
    }
    Ok(())
}

/// Refuses a file that has something in it, unless `is_ours` knows it for the same command's earlier work.
pub fn refuse_unless(path: &Path, is_ours: impl FnOnce(File) -> io::Result<bool>) -> Result<()> {
    ensure!(
        is_vacant(path) || File::open(path).and_then(is_ours).with_context(|| cannot_read(path))?,
        "{} is already there, and is not a file that this command wrote (or it has been edited since). Choose \
         another name, or move that file away",
        path.display()
    );
    Ok(())
}

/// Puts the file in its place, and warns if the one that was there had to be kept.
pub async fn replace(mut file: WholeFile, store: &Store, lacks_real_answers: bool) -> Result<Option<String>> {
    let (draft, place) = file.draft_and_place()?;
    let new = digest(draft)?;
    store.note_output(&new).await.map_err(|error| store.blame(error))?;
    let reason = if !is_replaceable(place, Some(store)).await? {
        Some("was not written from this store, or has been changed since")
    } else if lacks_real_answers && !is_vacant(place) && digest(place)? != new {
        Some("is replaced by one with no real answers")
    } else {
        None
    };
    let mut warning = None;
    if let Some(reason) = reason {
        let aside = set_aside(place)?;
        warning = Some(format!(
            "warning: {} {reason}, so that file is kept as {}.",
            place.display(),
            aside.display()
        ));
    }
    file.finish()?;
    Ok(warning)
}

async fn is_replaceable(path: &Path, store: Option<&Store>) -> Result<bool> {
    match store {
        _ if is_vacant(path) => Ok(true),
        Some(store) => store.knows_output(&digest(path)?).await.map_err(|error| store.blame(error)),
        None => Ok(false),
    }
}

pub(super) fn digest(path: &Path) -> Result<String> {
    let hash = File::open(path).and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()));
    Ok(hash.with_context(|| cannot_read(path))?.to_string())
}

/// Renames `answers.csv` to the first of `answers.old-1.csv`, `answers.old-2.csv`, ... that is free.
fn set_aside(path: &Path) -> Result<PathBuf> {
    let ending = path.extension().map(|ending| format!(".{}", ending.display())).unwrap_or_default();
    let mut names = (1_u64..).map(|number| path.with_extension(format!("old-{number}{ending}")));
    let aside = names
        .find(|name| name.symlink_metadata().is_err())
        .context("there is no free name under which to keep the old file")?;
    std::fs::rename(path, &aside).with_context(|| format!("cannot rename {}", path.display()))?;
    Ok(aside)
}

fn is_vacant(path: &Path) -> bool {
    path.metadata().map_or(true, |file| file.len() == 0)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}, which is about to be replaced", path.display())
}
