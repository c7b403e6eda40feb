//! Opening the files that people hand in.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Formats that people take for text: how each starts, its name, and what to do about it.
const NOT_TEXT: [(&[u8], &str, &str); 5] = [
    (b"PK\x03\x04", "a workbook (.xlsx or .ods) or another zip archive", SAVE_AS),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls, or one with a password)", SAVE_AS),
    (b"PAR1\x15", "a Parquet file", "export it as CSV"),
    (b"SQLite format 3\0", "a SQLite database", "name the file of requests or the table"),
    (b"\x1f\x8b", "compressed with gzip", "unpack it first"),
];
const SAVE_AS: &str = "save the sheet as \"CSV UTF-8\", which `evenkeel batch make` reads";

/// The file without its byte order mark, and as UTF-8 if that mark says UTF-16.
pub fn open(path: &Path) -> Result<impl Read + Send + use<>> {
    let cannot_read = || format!("cannot read {}", path.display());
    ensure!(
        path.metadata().with_context(cannot_read)?.is_file(),
        "{} is not a file: it is read more than once, so save it to one first",
        path.display()
    );
    let (mut file, mut opening) = (File::open(path).with_context(cannot_read)?, Vec::new());
    (&mut file).take(16).read_to_end(&mut opening).and_then(|_| file.rewind()).with_context(cannot_read)?;
    if let Some((_, format, remedy)) = NOT_TEXT.iter().find(|(magic, ..)| opening.starts_with(magic)) {
        bail!("{} is {format}, not text: {remedy}", path.display());
    }
    ensure!(
        !opening.starts_with(b"```"),
        "{} starts with a Markdown code fence: delete the lines that start with ```",
        path.display()
    );
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}
