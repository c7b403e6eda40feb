//! Reads the usage that `script/ledger.lua` keeps. It has a connection of its own, and does not join the fleet.

use std::borrow::Cow;

use crate::usage::{By, Names, UsageReport};
use evenkeel_core::spend::store::Days;
use redis::{AsyncCommands, AsyncConnectionConfig};

use super::Fleet;
use super::server::{Server, ServerError, trouble};

/// A hash's field.
#[derive(serde::Deserialize)]
struct Field<'a>(
    #[serde(borrow)] Option<Cow<'a, str>>,
    #[serde(borrow)] Cow<'a, str>,
    #[serde(borrow)] Cow<'a, str>,
);

/// The key of a hash, less the fleet's prefix.
pub(super) fn key(days: Days) -> String {
    format!("usage:{}-{}", days.first, days.last)
}

impl Fleet {
    #[doc(hidden)]
    pub async fn read_usage(&self, report: &mut UsageReport) -> Result<(), String> {
        let server = &self.member.server;
        let unavailable = |cause| format!("the fleet's Redis at {} is unavailable ({cause})", server.address);
        fill(server, report).await.map_err(unavailable)
    }
}

async fn fill(server: &Server, report: &mut UsageReport) -> Result<(), ServerError> {
    let mut connection = server.connect(AsyncConnectionConfig::new()).await?;
    let only = report.query.client.clone();
    for part in report.query.parts() {
        let key = format!("{}{}", server.prefix, key(part));
        if only.is_none() && report.query.by == [By::Day] {
            // Every day must be read, so the names are not.
            let rows: Vec<String> = connection.hvals(key).await.map_err(trouble)?;
            if let Some(sums) = rows.iter().map(|sums| columns(sums)).reduce(add) {
                report.add(part.first, Names::default(), sums);
            }
            continue;
        }
        let rows: Vec<(String, String)> = connection.hgetall(key).await.map_err(trouble)?;
        for (field, sums) in &rows {
            let Field(client, deployment, model) =
                serde_json::from_str(field).map_err(|_| "it holds usage that is not evenkeel's")?;
            let names = Names { client: &client.unwrap_or_default(), deployment: &deployment, model: &model };
            let is_wanted = only.as_ref().is_none_or(|only| only == names.client);
            if is_wanted && !report.add(part.first, names, columns(sums)) {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn columns(text: &str) -> [u64; 7] {
    let mut sums = text.split(' ').map(|sum| sum.parse().unwrap_or(u64::MAX));
    std::array::from_fn(|_| sums.next().unwrap_or(0))
}

fn add(one: [u64; 7], other: [u64; 7]) -> [u64; 7] {
    std::array::from_fn(|place| one[place].saturating_add(other[place]))
}
