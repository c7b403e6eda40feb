//! Reads a state file's usage. It has a connection of its own, so no call waits for it.

use crate::usage::{By, Names, UsageReport};
use evenkeel_core::spend::store::Store;
use futures_util::TryStreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor, Result, Row};

use super::{StateFile, open};

impl StateFile {
    /// A file that has not been made yet has no rows, and is not made.
    pub async fn read_usage(&self, report: &mut UsageReport) -> Result<(), String> {
        let read = async {
            let Some(mut connection) = open::existing(&self.path).await? else { return Ok(()) };
            fill(&mut connection, report).await.map_err(open::unusable)?;
            connection.close().await.map_err(open::unusable)
        };
        read.await.map_err(|cause: String| format!("{} {cause}", self.name()))
    }
}

async fn fill(connection: &mut AnyConnection, report: &mut UsageReport) -> Result<()> {
    let (parts, client) = (report.query.parts(), report.query.client.clone());
    let names =
        [By::Client, By::Deployment, By::Model].map(|by| report.query.by.contains(&by).then(|| by.name()));
    let groups = Vec::from_iter(names.into_iter().flatten()).join(", ");
    let sums =
        ["calls", "input_tokens", "cached_tokens", "output_tokens", "used", "wasted", "unpriced_tokens"];
    let sql = format!(
        "SELECT {}, {} FROM json_each($1) AS part CROSS JOIN evenkeel_state_usage
         WHERE last_day = part.value ->> 1 AND first_day = part.value ->> 0 AND {} {} {groups} HAVING count(*) > 0",
        names.map(|name| name.unwrap_or("''")).join(", "),
        // `sum` fails on an overflow, which a provider's wild counts could cause.
        sums.map(|sum| format!("CAST(total({sum}) AS INTEGER)")).join(", "),
        if client.is_some() { "client = $2" } else { "$2 = ''" },
        if groups.is_empty() { "" } else { "GROUP BY" },
    );
    let at_once = if report.query.by.contains(&By::Day) { 1 } else { parts.len().max(1) };
    for parts in parts.chunks(at_once) {
        let list = serde_json::Value::from_iter(parts.iter().map(|part| [part.first, part.last]));
        let query =
            sqlx::query(AssertSqlSafe(&*sql)).bind(list.to_string()).bind(client.clone().unwrap_or_default());
        let mut rows = connection.fetch(query);
        while let Some(row) = rows.try_next().await? {
            let names =
                Names { client: row.try_get(0)?, deployment: row.try_get(1)?, model: row.try_get(2)? };
            let mut columns = [0; 7];
            for (place, sum) in columns.iter_mut().enumerate() {
                *sum = row.try_get::<i64, _>(3 + place)?.max(0) as u64;
            }
            if !report.add(parts[0].first, names, columns) {
                return Ok(());
            }
        }
    }
    Ok(())
}
