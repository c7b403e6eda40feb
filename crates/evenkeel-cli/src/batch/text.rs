//! Opening the files that people hand in.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The file without its byte order mark, and as UTF-8 if that mark says UTF-16.
pub fn open(path: &Path) -> Result<impl Read + Send + use<>> {
    let cannot_read = || format!("cannot read {}", path.display());
    ensure!(
        path.metadata().with_context(cannot_read)?.is_file(),
        "{} is not a file: it is read more than once, so save it to one first",
        path.display()
    );
    let file = File::open(path).with_context(cannot_read)?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}
