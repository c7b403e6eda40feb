//! A folder as a table: of its images and PDFs, or of the rows in its Parquet files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use super::parquet::Part;
use crate::json::quoted;
use crate::span::Span;
use crate::text::{Source, cannot_read};
use crate::{Cell, media};

/// The one column of a table of images and PDFs.
pub const FILE_COLUMN: &str = "file";
const MAX_FILES: usize = 1_000_000;
/// How Hive, Spark and pyarrow spell a missing value in a folder's name.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Folder<'a> {
    path: &'a Path,
    /// The way to each file, sorted.
    files: Vec<PathBuf>,
}

impl<'a> Folder<'a> {
    /// Looks into the folders within it too, but not into hidden ones or through links to others.
    pub fn list(path: &'a Path) -> Result<Self> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            let whole = path.join(&folder);
            for entry in whole.read_dir().with_context(|| cannot_read(&whole))? {
                let entry = entry.with_context(|| cannot_read(&whole))?;
                let name = entry.file_name();
                if name.as_encoded_bytes().starts_with(b".") {
                    continue;
                }
                let list = if entry.file_type()?.is_dir() { &mut folders } else { &mut files };
                list.push(folder.join(name));
            }
            ensure!(
                files.len() <= MAX_FILES,
                "{} has more than {MAX_FILES} files. Split it up",
                path.display()
            );
        }
        files.sort();
        Ok(Self { path, files })
    }

    /// The images and PDFs as JSONL, if there are any. One that cannot be sent is listed too, so that its row says why.
    pub fn pictures(&self, scratch: &Path) -> Result<Option<Source>> {
        let mut count = 0;
        let source = Source::assemble(self.path, scratch, |output| {
            let mut output = BufWriter::new(output);
            for file in &self.files {
                let name = file.to_string_lossy();
                if media::is_named_as_one(&name) || starts_as_picture(&self.path.join(file)) {
                    writeln!(output, r#"{{"{FILE_COLUMN}":{}}}"#, quoted(&name))?;
                    count += 1;
                }
            }
            Ok(output.flush()?)
        })?;
        Ok((count > 0).then_some(source))
    }

    /// Spark keeps what is unfinished under names that start with `_`.
    fn parquet_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| {
            let is_unfinished = |name: &std::ffi::OsStr| {
                name.to_str().is_some_and(|it| it.starts_with('_') && !it.contains('='))
            };
            file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("parquet"))
                && !file.iter().any(is_unfinished)
        })
    }

    pub fn has_parquet(&self) -> bool {
        self.parquet_files().next().is_some()
    }

    /// One copy that holds all the Parquet files, and where each is in it.
    pub fn parquet(&self, scratch: &Path) -> Result<(Source, Vec<Part>)> {
        let mut lengths = Vec::new();
        let source = Source::assemble(self.path, scratch, |output| {
            for file in self.parquet_files() {
                lengths.push(io::copy(&mut Source::open(&self.path.join(file), None)?.bytes()?, output)?);
            }
            // The names hold values too, so a digest of the copy must cover them.
            self.parquet_files().try_for_each(|file| Ok(writeln!(output, "{}", file.display())?))
        })?;
        let mut are_numbers = BTreeMap::new();
        for (name, value) in self.parquet_files().flat_map(|file| partition(file)) {
            let is_number =
                value == NO_VALUE || value.parse::<i64>().is_ok_and(|number| number.to_string() == value);
            *are_numbers.entry(name).or_insert(true) &= is_number;
        }
        let typed = |(name, value): (String, String)| match value.parse() {
            _ if value == NO_VALUE => (name, Cell::Empty),
            Ok(number) if are_numbers[&name] => (name, Cell::Integer(number)),
            _ => (name, Cell::Text(value)),
        };
        let mut rest = Span::of(source.bytes()?)?;
        let part = |(file, length): (&PathBuf, u64)| Part {
            path: self.path.join(file),
            content: rest.split_to(length),
            partition: partition(file).map(typed).collect(),
        };
        let parts = self.parquet_files().zip(lengths).map(part).collect();
        Ok((source, parts))
    }
}

fn starts_as_picture(path: &Path) -> bool {
    let mut opening = Vec::new();
    // Opening a pipe would wait for ever.
    path.is_file()
        && File::open(path).and_then(|file| file.take(media::OPENING_BYTES).read_to_end(&mut opening)).is_ok()
        && media::type_of(&opening).is_some()
}

/// The names and values in a path such as `year=2026/city=K%C3%B6ln/0.parquet`.
fn partition(file: &Path) -> impl Iterator<Item = (String, String)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = file.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    pairs.map(move |(name, value)| (decoded(name), decoded(value)))
}
