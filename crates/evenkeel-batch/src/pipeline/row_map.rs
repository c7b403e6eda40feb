//! Which line each row has. It is kept in a temporary file, so that the number of rows costs no memory.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_tables::WholeFile;

const CANNOT_WRITE: &str = "cannot write a temporary file beside the output";
const ROWS_AT_ONCE: usize = 256;

pub struct RowMap {
    file: BufWriter<File>,
    rows: usize,
}

impl RowMap {
    pub fn beside(output: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(WholeFile::create(output)?.folder()).context(CANNOT_WRITE)?;
        Ok(Self { file: BufWriter::new(file), rows: 0 })
    }

    pub fn push(&mut self, slot: Slot) -> Result<()> {
        self.rows += 1;
        self.file.write_all(&slot.to_bytes()).context(CANNOT_WRITE)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// From the first row on, a few at a time.
    pub fn groups(&mut self) -> Result<impl Iterator<Item = Result<Vec<Slot>>>> {
        self.file.rewind().context(CANNOT_WRITE)?;
        let (mut file, rows) = (BufReader::new(self.file.get_ref()), self.rows);
        Ok((0..rows).step_by(ROWS_AT_ONCE).map(move |first| {
            let mut slots = vec![[0; 8]; ROWS_AT_ONCE.min(rows - first)];
            file.read_exact(slots.as_flattened_mut())?;
            Ok(slots.into_iter().map(Slot::from_bytes).collect())
        }))
    }
}

/// Where a row's result is.
#[derive(Clone, Copy)]
pub enum Slot {
    /// The row has nothing to ask.
    Blank,
    /// `--limit` or `--sample` left it out, and it was never asked.
    LeftOut,
    Line {
        number: i64,
        is_selected: bool,
    },
}

impl Slot {
    pub fn line(self) -> Option<i64> {
        if let Self::Line { number, .. } = self { Some(number) } else { None }
    }

    fn to_bytes(self) -> [u8; 8] {
        i64::to_le_bytes(match self {
            Self::Blank => -1,
            Self::LeftOut => -2,
            Self::Line { number, is_selected } => number << 1 | i64::from(is_selected),
        })
    }

    fn from_bytes(bytes: [u8; 8]) -> Self {
        match i64::from_le_bytes(bytes) {
            -1 => Self::Blank,
            -2 => Self::LeftOut,
            packed => Self::Line { number: packed >> 1, is_selected: packed & 1 == 1 },
        }
    }
}
