//! A ledger in a SQLite file, which the processes of one machine can share.

mod legacy;
mod open;
mod usage;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::pin::Pin;

use sqlx::{AnyConnection, Connection, Executor, Result, Row, query};

use evenkeel_core::spend::store::{
    Batch, Days, Exchanging, HOLD_LASTS, Note, Reply, Report, Seen, Standing, Store, USAGE_DAYS,
};
use evenkeel_core::spend::{DAY, Ledger, MOST_NANOS, Nanos, Period, unix_seconds};
use evenkeel_core::{ConfigError, SpendLimit};
use open::{Opened, unusable};

/// How often what is too old is deleted, in seconds.
const PRUNE_EVERY: u64 = 60;

/// The file is made when there is first something to write.
pub struct StateFile {
    path: PathBuf,
    makes_folder: bool,
    opened: Option<Opened>,
    /// Names this process's holds.
    id: u64,
    pruned_at: u64,
}

impl StateFile {
    /// The file at `path`, whose folder must exist.
    pub fn new(path: &Path) -> Self {
        // Not `fastrand`, which a program may have seeded alike in every process.
        let id = RandomState::new().hash_one(());
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, makes_folder: false, opened: None, id, pruned_at: 0 }
    }

    /// Makes the folder too, when the file is made.
    #[must_use]
    pub fn making_folder(self) -> Self {
        Self { makes_folder: true, ..self }
    }

    /// Refuses a file that could not be opened, without making or changing it.
    pub fn check(&self) -> Result<(), String> {
        let path = &self.path;
        let check = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(unusable)?.block_on(open::check(path))
        };
        let checked = std::thread::scope(|scope| scope.spawn(check).join());
        checked
            .unwrap_or_else(|_| Err(unusable("the check failed")))
            .map_err(|cause| format!("{} {cause}", self.name()))
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Reply, String> {
        let opened = match self.opened.take() {
            Some(opened) => opened,
            None => self.open().await?,
        };
        let (connection, now) = (&mut self.opened.insert(opened).connection, now());
        let prunes = now >= self.pruned_at + PRUNE_EVERY;
        let reply = transact(connection, batch, self.id, prunes, now).await;
        match reply {
            Ok(_) if prunes => self.pruned_at = now,
            Ok(_) => {}
            Err(_) => drop(connection.execute("ROLLBACK").await),
        }
        reply.map_err(|cause| format!("cannot be written: {cause}"))
    }

    async fn open(&self) -> Result<Opened, String> {
        let Some(folder) = self.path.parent().filter(|_| self.makes_folder) else {
            return open::open(&self.path).await;
        };
        let opened = async {
            std::fs::create_dir_all(folder).map_err(unusable)?;
            open::open(&self.path).await
        };
        opened.await.map_err(|cause| format!("{cause} (`file` under [spend] names another)"))
    }
}

/// Keeps `limit` in the file at `path`. It waits until the file is open and written.
pub fn keep_in_file(limit: &SpendLimit, path: &Path) -> Result<(), ConfigError> {
    let ledger = Ledger::new(StateFile::new(path));
    let refusal = |problem| ConfigError::new("file", problem);
    ledger.open().map_err(refusal)?;
    limit.keep_in(&ledger);
    ledger.write_now().map_err(refusal)
}

impl Store for StateFile {
    fn name(&self) -> String {
        format!("the state file {}", self.path.display())
    }

    fn exchange<'a>(&'a mut self, batch: &'a Batch) -> Exchanging<'a> {
        Box::pin(self.apply(batch))
    }

    /// This lets SQLite fold its log into the one file.
    fn close(&mut self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {
            if let Some(opened) = self.opened.take() {
                let _ = opened.connection.close().await;
            }
        })
    }
}

impl std::fmt::Debug for StateFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StateFile").field(&self.path).finish()
    }
}

fn now() -> u64 {
    unix_seconds(evenkeel_core::time::wall_clock())
}

fn stored(number: u64) -> i64 {
    number.min(MOST_NANOS) as i64
}

async fn transact(
    connection: &mut AnyConnection,
    batch: &Batch,
    id: u64,
    prunes: bool,
    now: u64,
) -> Result<Reply> {
    let mut reply = Reply::default();
    connection.execute(query("BEGIN IMMEDIATE")).await?;
    for report in &batch.reports {
        reply.standings.push(settle(connection, report, id, now).await?);
    }
    for (key, sums) in &batch.usage {
        let add = query(
            "INSERT INTO evenkeel_state_usage VALUES
                 ($11, $12, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10), ($13, $14, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT DO UPDATE SET calls = calls + $4, input_tokens = input_tokens + $5,
                 cached_tokens = cached_tokens + $6, output_tokens = output_tokens + $7, used = used + $8,
                 wasted = wasted + $9, unpriced_tokens = unpriced_tokens + $10",
        );
        let add =
            add.bind(key.client.as_deref().unwrap_or_default()).bind(&*key.deployment).bind(&*key.model);
        let days = Days::holding(key.day).into_iter().flat_map(|days| [days.first, days.last]);
        let numbers = sums.columns().into_iter().chain(days);
        connection.execute(numbers.fold(add, |add, number| add.bind(stored(number)))).await?;
    }
    for Note { key, text, days } in &batch.notes {
        let key = key.to_be_bytes().to_vec();
        let write = match text {
            None => query("DELETE FROM evenkeel_state_notes WHERE key = $1").bind(key),
            Some(text) => query("INSERT OR IGNORE INTO evenkeel_state_notes VALUES ($1, $2, $3)")
                .bind(key)
                .bind(text.as_str())
                .bind(stored(now + days * DAY)),
        };
        connection.execute(write).await?;
    }
    for key in &batch.lookups {
        let read =
            query("SELECT note FROM evenkeel_state_notes WHERE key = $1").bind(key.to_be_bytes().to_vec());
        reply.notes.push(connection.fetch_optional(read).await?.map(|row| row.try_get(0)).transpose()?);
    }
    if prunes {
        let prune = query(
            "DELETE FROM evenkeel_state_notes WHERE key IN
                 (SELECT key FROM evenkeel_state_notes WHERE expires < $1 LIMIT 50000);
             DELETE FROM evenkeel_state_holds WHERE expires < $1 - 32 * 86400;
             DELETE FROM evenkeel_state_usage WHERE last_day < $1 / 86400 - $2",
        );
        connection.execute(prune.bind(stored(now)).bind(stored(USAGE_DAYS))).await?;
    }
    connection.execute(query("COMMIT")).await?;
    Ok(reply)
}

async fn settle(connection: &mut AnyConnection, report: &Report, id: u64, now: u64) -> Result<Standing> {
    let (client, period) = (report.payer.client().unwrap_or_default(), report.per.around(now));
    let holder = format!("{id:016x}.{}", report.serial);
    if report.seen.born == 0 && report.seen.spent > 0 && report.seen.ends > now {
        let raise = query(
            "INSERT INTO evenkeel_state_totals VALUES ($1, $2, $3, $4) ON CONFLICT DO UPDATE
             SET spent = max($4, iif(ends < $3, 0, spent)), ends = max(ends, $3)",
        );
        let raise = raise.bind(client).bind(report.per.name()).bind(stored(report.seen.ends));
        connection.execute(raise.bind(stored(report.seen.spent))).await?;
    }
    if let new @ 1.. = report.own.saturating_sub(report.seen.counted) {
        add_to_totals(connection, client, new, now).await?;
    }
    hold(connection, client, &holder, report.held, now + HOLD_LASTS.as_secs() + 1).await?;
    for (job, amount) in &report.pledges {
        hold(connection, client, &format!("job {job:032x}"), *amount, now).await?;
    }
    // A clock that has stepped back must not reopen a period, so a later period's total counts too.
    let read = query(
        "SELECT coalesce((SELECT spent FROM evenkeel_state_totals WHERE client = $1 AND per = $2 AND ends > $3), 0),
             coalesce(sum(held) FILTER (WHERE expires > $3), 0), coalesce(sum(held) FILTER (WHERE expires <= $3), 0)
         FROM evenkeel_state_holds WHERE client = $1 AND holder <> $4 AND expires >= $5",
    );
    let read =
        read.bind(client).bind(report.per.name()).bind(stored(now)).bind(holder).bind(stored(period.start));
    let row = connection.fetch_one(read).await?;
    let sum = |column: usize| row.try_get::<i64, _>(column).map(|sum| sum.max(0) as Nanos);
    let seen = Seen { ends: period.end, born: 1, spent: sum(0)?, counted: report.own };
    Ok(Standing { seen, held_by_others: sum(1)?, unsettled: sum(2)? })
}

/// Every period is counted, so that limits with different periods can share a file.
async fn add_to_totals(connection: &mut AnyConnection, client: &str, cost: Nanos, at: u64) -> Result<()> {
    let add = query(
        "INSERT INTO evenkeel_state_totals
         VALUES ($1, 'hour', $3, $2), ($1, 'day', $4, $2), ($1, 'week', $5, $2), ($1, 'month', $6, $2)
         ON CONFLICT DO UPDATE
         SET spent = min($2 + iif(ends < excluded.ends, 0, spent), 2000000000000000000), ends = max(ends, excluded.ends)",
    );
    let ends = [Period::Hour, Period::Day, Period::Week, Period::Month].map(|per| stored(per.around(at).end));
    let add = ends.into_iter().fold(add.bind(client).bind(stored(cost)), |add, ends| add.bind(ends));
    connection.execute(add).await.map(drop)
}

async fn hold(
    connection: &mut AnyConnection,
    client: &str,
    holder: &str,
    held: Nanos,
    expires: u64,
) -> Result<()> {
    let write = match held {
        0 => query("DELETE FROM evenkeel_state_holds WHERE client = $1 AND holder = $2")
            .bind(client)
            .bind(holder),
        _ => query("INSERT OR REPLACE INTO evenkeel_state_holds VALUES ($1, $2, $3, $4)")
            .bind(client)
            .bind(holder)
            .bind(stored(held))
            .bind(stored(expires)),
    };
    connection.execute(write).await.map(drop)
}
