//! The spend files of earlier releases: a line of JSON for each total. Version 1 is the overall total alone, and
//! version 2 adds a line for each named client.

use std::io::{self, Read};

use serde::Deserialize;

const NEWEST_VERSION: u32 = 2;
/// Room for 65,535 clients.
const MOST_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// What was spent in the period that holds the Unix time `as_of`.
#[derive(Deserialize)]
pub(super) struct Total {
    pub(super) client: Option<String>,
    pub(super) as_of: u64,
    pub(super) spent_nano_usd: u64,
}

pub(super) fn read(file: impl Read) -> Result<Vec<Total>, String> {
    let text = io::read_to_string(file.take(MOST_BYTES + 1)).map_err(foreign)?;
    if text.len() as u64 > MOST_BYTES {
        return Err(foreign("it is over 16 MiB"));
    }
    let text = text.trim_start_matches('\u{feff}').trim();
    let Some(first) = serde_json::Deserializer::from_str(text).into_iter().next() else {
        return Ok(Vec::new());
    };
    let Versioned { version } = first.map_err(foreign)?;
    if !(1..=NEWEST_VERSION).contains(&version) {
        return Err(format!(
            "has format version {version}, and this release reads up to {NEWEST_VERSION}; upgrade evenkeel"
        ));
    }
    let checked = |(index, total): (usize, serde_json::Result<Total>)| match total.map_err(foreign)? {
        total if total.client.is_some() != (index > 0) => {
            Err(foreign("only its first total may have no `client`"))
        }
        total => Ok(total),
    };
    serde_json::Deserializer::from_str(text).into_iter().enumerate().map(checked).collect()
}

pub(super) fn foreign(cause: impl std::fmt::Display) -> String {
    format!("is damaged, or is not evenkeel's ({cause}); name another file, or delete it to start from $0")
}
