//! What is already where a command is about to write. Nobody's file and nobody's answers are to be lost.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Format, jsonl, sheet};

/// Enough of a file to tell who wrote it.
const OPENING_BYTES: u64 = 256;

/// Refuses a file that has something in it, unless `is_ours` knows it for the same command's earlier work.
pub fn ensure_replaceable(path: &Path, is_ours: impl FnOnce(File) -> io::Result<bool>) -> Result<()> {
    ensure!(
        is_vacant(path) || File::open(path).and_then(is_ours).with_context(|| cannot_read(path))?,
        "{} is already there, and is not a file that this command wrote (or it has been edited since). Choose \
         another name, or move that file away",
        path.display()
    );
    Ok(())
}

/// Whether the file opens as evenkeel's results do. A sheet that a spreadsheet has saved again does not.
pub(super) fn holds_results(file: File, format: Format) -> io::Result<bool> {
    let mut opening = Vec::new();
    file.take(OPENING_BYTES).read_to_end(&mut opening)?;
    Ok(match format {
        Format::Jsonl => jsonl::is_opening(&opening),
        Format::Sheet { separator } => sheet::is_opening(&opening, separator),
    })
}

/// Whether `new` can take the place of `old` with no answer lost. Both are in input order, so one pass tells.
pub(super) fn is_superseded(old: &Path, new: &Path, format: Format) -> Result<bool> {
    let compare = || {
        let mut new = rows(new, format)?;
        for row in rows(old, format)? {
            let row = row?;
            let found = new.find(|other| other.as_ref().map_or(true, |other| *other == row));
            if found.transpose()?.is_none() {
                return Ok(false);
            }
        }
        io::Result::Ok(true)
    };
    Ok(is_vacant(old) || compare().with_context(|| cannot_read(old))?)
}

/// Renames `answers.csv` to the first of `answers.old-1.csv`, `answers.old-2.csv`, ... that is free.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let ending = path.extension().map(|ending| format!(".{}", ending.display())).unwrap_or_default();
    let mut names = (1_u64..).map(|number| path.with_extension(format!("old-{number}{ending}")));
    let aside = names
        .find(|name| name.symlink_metadata().is_err())
        .context("there is no free name under which to keep the old file")?;
    std::fs::rename(path, &aside).with_context(|| format!("cannot rename {}", path.display()))?;
    Ok(aside)
}

pub fn is_vacant(path: &Path) -> bool {
    path.metadata().map_or(true, |file| file.len() == 0)
}

/// Every row but the dead letters, which a redrive is meant to replace.
fn rows(path: &Path, format: Format) -> io::Result<Box<dyn Iterator<Item = io::Result<Vec<u8>>>>> {
    let file = File::open(path)?;
    Ok(match format {
        Format::Jsonl => {
            let lines = BufReader::new(file).split(b'\n');
            let answers = lines.filter(|line| !line.as_ref().is_ok_and(|line| jsonl::is_dead_letter(line)));
            Box::new(answers.map(|line| line.map(jsonl::without_id)))
        }
        Format::Sheet { separator } => {
            let mut reader = csv::ReaderBuilder::new();
            let rows = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(file);
            let rows = rows.into_byte_records().filter(|row| !row.as_ref().is_ok_and(sheet::is_dead_letter));
            Box::new(rows.map(|row| Ok(row?.iter().take(sheet::USUAL_WIDTH).collect::<Vec<_>>().join(&0))))
        }
    })
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}, which is about to be replaced", path.display())
}
