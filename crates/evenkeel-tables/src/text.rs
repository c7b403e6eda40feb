//! Opening the files that people hand in.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The longest row of a table, and the longest request.
pub const MAX_LINE_BYTES: usize = 64 << 20;
/// Formats that people take for text: how each starts, its name, and what to do about it.
const NOT_TEXT: [(&[u8], &str, &str); 5] = [
    (b"PK\x03\x04", "a workbook (.xlsx or .ods) or another zip archive", SAVE_AS),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls, or one with a password)", SAVE_AS),
    (b"PAR1\x15", "a Parquet file", "to have it read as a table, end its name in .parquet"),
    (b"SQLite format 3\0", "a SQLite database", "name the file of requests or the table"),
    (b"\x1f\x8b", "compressed with gzip", "unpack it first"),
];
const SAVE_AS: &str = "save the sheet as \"CSV UTF-8\", or as a table whose name ends in .xlsx";
pub const NOT_UNICODE: &str =
    "Name its encoding with --encoding, such as `--encoding windows-1252`, or save it as UTF-8";

/// An open file that can be read many times, by one reader at a time.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    file: Arc<File>,
    encoding: Option<&'static Encoding>,
}

impl Source {
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        ensure!(
            path.metadata().with_context(|| cannot_read(path))?.is_file(),
            "{} is not a file: it is read more than once, so save it to one first",
            path.display()
        );
        let file = Arc::new(File::open(path).with_context(|| cannot_read(path))?);
        // UTF-8 is not decoded, because that would hide a bad byte.
        Ok(Self { path: path.to_owned(), file, encoding: encoding.filter(|&encoding| encoding != UTF_8) })
    }

    /// A copy in `folder` that has no name, and so is gone when the process is.
    pub fn snapshot(self, folder: &Path) -> Result<Self> {
        let mut original = self.bytes()?;
        let copy = tempfile::tempfile_in(folder)
            .and_then(|mut copy| std::io::copy(&mut original, &mut copy).map(|_| copy));
        let copy = copy.with_context(|| {
            format!("cannot make a working copy of {} in {}", self.path.display(), folder.display())
        })?;
        Ok(Self { file: Arc::new(copy), ..self })
    }

    pub fn bytes(&self) -> Result<File> {
        self.file
            .try_clone()
            .and_then(|mut file| file.rewind().map(|()| file))
            .with_context(|| cannot_read(&self.path))
    }

    /// The text as UTF-8, without its byte order mark. That mark outranks the encoding that was named.
    pub fn text(&self) -> Result<impl Read + Send + use<>> {
        let (path, mut opening) = (self.path.display(), Vec::new());
        self.bytes()?.take(16).read_to_end(&mut opening).with_context(|| cannot_read(&self.path))?;
        if let Some((_, format, remedy)) = NOT_TEXT.iter().find(|(magic, ..)| opening.starts_with(magic)) {
            bail!("{path} is {format}, not text: {remedy}");
        }
        ensure!(
            !opening.starts_with(b"```"),
            "{path} starts with a Markdown code fence: delete the lines that start with ```"
        );
        let encoding = self.encoding.filter(|_| Encoding::for_bom(&opening).is_none());
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.bytes()?))
    }
}

/// A small file's text, such as a prompt.
pub fn read(path: &Path, most_bytes: u64) -> Result<String> {
    let (file, mut text) = (File::open(path).with_context(|| cannot_read(path))?, Vec::new());
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    decoded.take(most_bytes + 1).read_to_end(&mut text).with_context(|| cannot_read(path))?;
    ensure!(text.len() as u64 <= most_bytes, "{} is larger than {} MiB", path.display(), most_bytes >> 20);
    String::from_utf8(text)
        .ok()
        .with_context(|| format!("{} is not UTF-8 text: save it in that encoding", path.display()))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
