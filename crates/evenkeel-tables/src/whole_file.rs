//! A file that appears whole or not at all.

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

/// Written beside its place and renamed into it. Dropped unfinished, it leaves the old file as it was.
pub struct WholeFile {
    path: PathBuf,
    draft: BufWriter<NamedTempFile>,
}

impl WholeFile {
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            let path = resolve(path)?;
            // The rename would replace a device or a pipe, not write to it.
            ensure!(
                !path.exists() || path.is_file(),
                "it is not a regular file. Name a file, not a folder or a device"
            );
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            let draft = builder.prefix(".evenkeel-").tempfile_in(path.parent().unwrap_or(&path))?;
            if let Ok(old) = path.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            Ok(Self { path, draft: BufWriter::with_capacity(1 << 16, draft) })
        };
        create().with_context(|| cannot_write(path))
    }

    /// Where other temporary files can go. The system's own folder for them may be held in memory.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Where what has been written so far can be read, and where it will go.
    pub fn draft_and_place(&mut self) -> Result<(&Path, &Path)> {
        self.draft.flush().with_context(|| cannot_write(&self.path))?;
        Ok((self.draft.get_ref().path(), &self.path))
    }

    pub fn finish(self) -> Result<()> {
        let finish = || {
            let draft = self.draft.into_inner().map_err(io::IntoInnerError::into_error)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path).map_err(|failure| failure.error)
        };
        finish().map(drop).with_context(|| cannot_write(&self.path))
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let name =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", cannot_write(&self.path)));
        self.draft.write(bytes).map_err(name)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

impl Seek for WholeFile {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.draft.seek(position)
    }
}

/// Refuses to let one of a command's files overwrite another.
pub fn ensure_distinct(files: &[(&str, Option<&Path>)]) -> Result<()> {
    let known: Vec<_> =
        files.iter().filter_map(|(role, path)| Some((role, resolve((*path)?).ok()?))).collect();
    for (index, (role, path)) in known.iter().enumerate() {
        if let Some((other, _)) = known[..index].iter().find(|(_, earlier)| earlier == path) {
            bail!("{other} and {role} are the same file, {}. Give them different names", path.display());
        }
    }
    Ok(())
}

/// The path with links followed, whether or not the file is there yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(_), Some(directory), Some(name)) => Ok(directory.canonicalize()?.join(name)),
        (resolved, ..) => resolved,
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
