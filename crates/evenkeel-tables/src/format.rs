//! What the ending of a file's name says about it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::text::cannot_read;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Delimited {
        separator: u8,
    },
    Jsonl,
    /// It is only read.
    Json,
    Xlsx,
    /// A workbook with macros.
    Xlsm,
    Parquet,
    /// JSONL with types, which the Python package hands over and takes back.
    Frame,
}

impl Format {
    /// Of a table to read, which may be compressed.
    pub(crate) fn of_input(path: &Path) -> Option<Self> {
        if is_gzip(path) { Self::of_ending(&path.with_extension("")) } else { Self::of_ending(path) }
    }

    pub fn of_output(path: &Path) -> Result<Self> {
        Self::of_ending(path).filter(|format| *format != Self::Json).ok_or_else(|| {
            anyhow!(
                "{} is not in a format that evenkeel writes. Its name must end in .csv, .tsv, .xlsx, .parquet or .jsonl",
                path.display()
            )
        })
    }

    fn of_ending(path: &Path) -> Option<Self> {
        Some(match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "csv" => Self::Delimited { separator: b',' },
            "tsv" => Self::Delimited { separator: b'\t' },
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" => Self::Json,
            "xlsx" => Self::Xlsx,
            "xlsm" => Self::Xlsm,
            "parquet" => Self::Parquet,
            "evenkeel-frame" => Self::Frame,
            _ => return None,
        })
    }

    /// Words such as `line 7`.
    pub(crate) fn place(self, number: u64) -> String {
        match self {
            Self::Delimited { .. } | Self::Jsonl => format!("line {number}"),
            _ => format!("row {number}"),
        }
    }

    pub fn is_workbook(self) -> bool {
        matches!(self, Self::Xlsx | Self::Xlsm)
    }
}

pub(crate) fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
}

/// Refuses a file that would otherwise be read as CSV for want of a known ending.
pub fn ensure_known_format(path: &Path) -> Result<()> {
    let metadata = path.metadata().with_context(|| cannot_read(path))?;
    ensure!(
        metadata.is_dir() || Format::of_input(path).is_some(),
        "{} is not a folder, or in a format that evenkeel knows. A table's name must end in .csv, .tsv, .xlsx, .xlsm, \
         .parquet, .json, .jsonl or .ndjson, with .gz after that if it is compressed",
        path.display()
    );
    Ok(())
}
