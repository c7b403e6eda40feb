//! Tells that the output is already what would be written, without reading the answers.
//!
//! A line's answer never changes, so its number stands for it. Beside each such file's own hash, the store has a hash
//! of that together with all that the file was made from.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use blake3::Hasher;
use evenkeel_queue::store::{Job, Outcome, Store};

use super::{RowMap, Tally, overwrite};

pub struct Ingredients {
    digest: Hasher,
    /// What writing the file would count.
    pub tally: Tally,
}

impl Ingredients {
    /// `digest` is the sink's.
    pub async fn gather(mut digest: Hasher, store: &Store, job: &Job, row_map: &mut RowMap) -> Result<Self> {
        write!(digest, "{} {} {:?}", env!("CARGO_PKG_VERSION"), job.name, job.totals.spent)?;
        let (answered, by_fallbacks) =
            (store.answered_lines(job.id).await?, store.fallback_lines(job.id).await?);
        let is_plain = |line: i64| answered.contains(line as usize) && !by_fallbacks.contains(line as usize);
        let plain = Outcome::default();
        let mut tally = Tally::default();
        for slots in row_map.groups()? {
            let slots = slots?;
            let others = slots.iter().filter_map(|slot| slot.line()).filter(|&line| !is_plain(line));
            let others = store.results_of(job.id, others, usize::MAX).await?.unwrap_or_default();
            for slot in slots {
                let outcome = slot.line().and_then(|line| match is_plain(line) {
                    true => Some(&plain),
                    false => others.get(&line).map(|settled| &settled.outcome),
                });
                write!(
                    digest,
                    "{:?}",
                    slot.line().zip(outcome.map(|outcome| (&outcome.kind, &outcome.message)))
                )?;
                tally.count(slot, outcome);
            }
        }
        Ok(Self { digest, tally })
    }

    pub async fn are_in(&self, path: &Path, store: &Store) -> Result<bool> {
        Ok(path.is_file() && store.knows_output(&self.with(path)?).await?)
    }

    /// For a file that has just been written.
    pub async fn note(&self, path: &Path, store: &Store) -> Result<()> {
        store.note_output(&self.with(path)?).await
    }

    fn with(&self, path: &Path) -> Result<String> {
        Ok(self.digest.clone().update(overwrite::digest(path)?.as_bytes()).finalize().to_string())
    }
}
