//! Tells the leases of a killed worker on this machine from those of a live one.
//!
//! A worker keeps a file locked, and the system unlocks it however the process ends. Where that cannot be done, a
//! lease still runs out by itself.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;

use super::{Location, Store, WorkerId, sql};

/// The worker counts as alive until this is dropped.
pub struct Presence {
    path: PathBuf,
    _lock: File,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Store {
    /// The folder of this store's lock files, and how their names start.
    fn lock_files(&self) -> (PathBuf, String) {
        match &self.location {
            Location::File(path) => (
                path.with_file_name("."),
                format!(".{}-worker-", path.file_name().unwrap_or_default().display()),
            ),
            // As it is shown, which is without the password.
            url => (
                std::env::temp_dir(),
                format!(
                    "evenkeel-{:.16}-worker-",
                    blake3::hash(url.to_string().as_bytes()).to_hex().as_str()
                ),
            ),
        }
    }

    pub fn announce(&self, worker: WorkerId) -> Option<Presence> {
        let (folder, prefix) = self.lock_files();
        let path = folder.join(format!("{prefix}{}", worker.0));
        // It gets its name only once it is locked, so that nobody takes it for a dead worker's.
        let file = tempfile::Builder::new().prefix(".evenkeel-").tempfile_in(folder).ok()?;
        file.as_file().try_lock().ok()?;
        Some(Presence { _lock: file.persist_noclobber(&path).ok()?, path })
    }

    /// Puts the rows of this machine's dead workers back in the queue.
    pub async fn release_dead_workers(&self) -> Result<()> {
        let (folder, prefix) = self.lock_files();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let worker =
                entry.file_name().to_str().and_then(|name| name.strip_prefix(&prefix)?.parse::<i64>().ok());
            let is_dead = || {
                entry.file_type().is_ok_and(|kind| kind.is_file())
                    && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
            };
            let Some(worker) = worker.filter(|&worker| worker > 0 && is_dead()) else { continue };
            let mut transaction = self.write().await?;
            let release = sql("UPDATE evenkeel_batch_queue SET worker = 0, due = 0 WHERE worker = $1");
            release.bind(worker).execute(transaction.connection()).await?;
            let release = sql("UPDATE evenkeel_batch_deadlines SET due = 0 WHERE worker = $1");
            release.bind(worker).execute(transaction.connection()).await?;
            transaction.commit().await?;
            let _ = fs::remove_file(entry.path());
        }
        Ok(())
    }
}
