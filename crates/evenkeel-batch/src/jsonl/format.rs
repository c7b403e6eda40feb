//! The format that a file's name promises.

use std::path::Path;

use anyhow::{Result, bail};

/// Endings that promise a format which evenkeel does not write.
const NOT_WRITTEN: &[&str] = &[
    "xlsx", "xls", "xlsm", "xlsb", "ods", "numbers", "parquet", "arrow", "feather", "orc", "avro", "npy",
    "pkl", "json", "xml", "html", "htm", "yaml", "yml", "toml", "md", "pdf", "doc", "docx", "db", "sqlite",
    "sqlite3", "gz", "zip", "zst", "bz2", "xz", "tar", "7z",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jsonl,
    Sheet { separator: u8 },
}

impl Format {
    /// `None` if it cannot be written. A name that promises nothing, such as `answers.out`, gets JSONL.
    pub fn of(path: &Path) -> Option<Self> {
        match &*path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase() {
            "csv" => Some(Self::Sheet { separator: b',' }),
            "tsv" | "tab" => Some(Self::Sheet { separator: b'\t' }),
            ending if NOT_WRITTEN.contains(&ending) => None,
            _ => Some(Self::Jsonl),
        }
    }

    pub(super) fn for_results(path: &Path) -> Result<Self> {
        let Some(format) = Self::of(path) else {
            bail!(
                "cannot write {}: evenkeel does not write that format. End the name in .csv or .tsv for a \
                 spreadsheet, or in .jsonl",
                path.display()
            )
        };
        Ok(format)
    }
}
