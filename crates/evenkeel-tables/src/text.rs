//! Opening the files that people hand in.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The longest row of a table, and the longest request.
pub const MAX_LINE_BYTES: usize = 64 << 20;
/// A compressed table may unpack to this much, however small it is.
const ALWAYS_UNPACKED: u64 = 256 << 20;
/// Past that, it may grow this many times, which is far more than real tables do.
const MOST_GROWTH: u64 = 200;
const MAX_UNPACKED: u64 = 4 << 30;

/// Formats that people take for text: how each starts, its name, and what to do about it.
const NOT_TEXT: [(&[u8], &str, &str); 5] = [
    (b"PK\x03\x04", "a workbook (.xlsx or .ods) or another zip archive", SAVE_AS),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook (.xls, or one with a password)", SAVE_AS),
    (b"PAR1\x15", "a Parquet file", "to have it read as a table, end its name in .parquet"),
    (b"SQLite format 3\0", "a SQLite database", "name the file of requests or the table"),
    (
        b"\x1f\x8b",
        "compressed with gzip",
        "unpack it first, or if it is a table, end its name in .csv.gz or .jsonl.gz",
    ),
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

    /// What `write` makes of the file or folder at `path`. It is kept in `folder` with no name, and so is gone when
    /// the process is.
    pub(crate) fn assemble(
        path: &Path,
        folder: &Path,
        write: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<Self> {
        let cannot_copy =
            || format!("cannot make a working copy of {} in {}", path.display(), folder.display());
        let mut copy = tempfile::tempfile_in(folder).with_context(cannot_copy)?;
        write(&mut copy)
            .map_err(|error| if error.is::<io::Error>() { error.context(cannot_copy()) } else { error })?;
        Ok(Self { path: path.to_owned(), file: Arc::new(copy), encoding: None })
    }

    pub fn snapshot(self, folder: &Path) -> Result<Self> {
        let copy =
            Self::assemble(&self.path, folder, |copy| Ok(io::copy(&mut self.bytes()?, copy).map(drop)?))?;
        Ok(Self { file: copy.file, ..self })
    }

    /// A copy of what a gzip file holds.
    pub(crate) fn unpacked(self, folder: &Path) -> Result<Self> {
        let copy = Self::assemble(&self.path, folder, |copy| {
            unpack(self.bytes()?, &self.path, ALWAYS_UNPACKED, copy)
        })?;
        Ok(Self { file: copy.file, ..self })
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

/// The growth is checked as it goes, so a file that was made to fill the disk is refused soon after `always_allowed`.
fn unpack(packed: File, path: &Path, always_allowed: u64, output: &mut impl Write) -> Result<()> {
    let (path, mut text) = (path.display(), MultiGzDecoder::new(&packed));
    let (mut block, mut size) = (vec![0; 1 << 18], 0);
    loop {
        let count = text.read(&mut block);
        let count = count.map_err(|error| {
            anyhow!("{path} is not compressed with gzip, or is damaged or cut short ({error})")
        })?;
        if count == 0 {
            return Ok(());
        }
        size += count as u64;
        ensure!(size <= MAX_UNPACKED, "{path} unpacks to more than 4 GiB. Split it into smaller tables");
        ensure!(
            size <= always_allowed || size / MOST_GROWTH <= (&packed).stream_position()?,
            "{path} unpacks to more than {} MiB and {MOST_GROWTH} times its size, which is the limit for a compressed \
             table. If it really is a table, unpack it first",
            always_allowed >> 20
        );
        output.write_all(&block[..count])?;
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

pub(crate) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_file_that_grows_too_much_is_refused_long_before_its_end() {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        member.write_all(&vec![b'a'; 1 << 20]).unwrap();
        let (mut bomb, mut written) = (tempfile::tempfile().unwrap(), Vec::new());
        bomb.write_all(&member.finish().unwrap().repeat(3000)).unwrap();
        bomb.rewind().unwrap();
        let error = unpack(bomb, Path::new("in.csv.gz"), 1 << 20, &mut written).unwrap_err();
        assert!(error.to_string().contains("200 times its size") && written.len() < 16 << 20, "{error}");
    }
}
