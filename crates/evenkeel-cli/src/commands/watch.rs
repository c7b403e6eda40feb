//! Notices that the config file has changed, by its content. That covers a write, a rename and a swapped link alike.

use std::path::PathBuf;
use std::time::Duration;

const EVERY: Duration = Duration::from_secs(1);

pub struct Watch {
    path: PathBuf,
    /// What the file held when it was last loaded, and at the last look. `None` if it could not be read.
    loaded: Option<String>,
    seen: Option<String>,
}

impl Watch {
    /// To be called before the file is loaded, so that no change is missed.
    pub fn new(path: PathBuf) -> Self {
        let loaded = evenkeel_config::toml_file::read(&path).ok();
        Self { path, seen: loaded.clone(), loaded }
    }

    /// Returns when the file has new content twice in a row. Half of a file may be a valid config with no limits.
    pub async fn changed(&mut self) {
        loop {
            tokio::time::sleep(EVERY).await;
            let path = self.path.clone();
            let read = tokio::task::spawn_blocking(move || evenkeel_config::toml_file::read(&path).ok());
            let before = std::mem::replace(&mut self.seen, read.await.ok().flatten());
            if self.seen == before && self.seen != self.loaded {
                self.loaded = before;
                return;
            }
        }
    }
}
