//! Where a config's state file is.

use std::path::{Path, PathBuf};

use crate::Config;

#[derive(Clone, PartialEq)]
pub(super) enum StatePath {
    Named(PathBuf),
    /// In the user's state folder, which may have to be made.
    Default(PathBuf),
    /// There is no such folder.
    Nowhere,
}

impl Config {
    pub(super) fn state_path(&self) -> StatePath {
        if let Some(named) = self.file.spend.as_ref().and_then(|spend| spend.file.as_ref()) {
            return StatePath::Named(self.resolve(named));
        }
        // A link to the file is not followed, because Kubernetes points it elsewhere at each change.
        let name = Path::new(&self.source.name).file_name().unwrap_or_default();
        let folder = self.resolve(".").canonicalize().unwrap_or_else(|_| self.folder.clone());
        let hash = blake3::hash(folder.join(name).as_os_str().as_encoded_bytes());
        let file = format!("state-{:.16}.db", hash.to_hex().as_str());
        state_folder()
            .map_or(StatePath::Nowhere, |folder| StatePath::Default(folder.join("evenkeel").join(file)))
    }
}

fn state_folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute("XDG_STATE_HOME")
        .or_else(|| absolute("LOCALAPPDATA").filter(|_| cfg!(windows)))
        .or_else(|| Some(absolute("HOME")?.join(".local").join("state")))
}
