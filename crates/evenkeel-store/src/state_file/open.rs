//! Opens a state file. It is checked before anything is written, and the spend file of an earlier release is
//! replaced by one with the same totals.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::{AnyConnection, Connection, Executor, Row};

use super::legacy::{self, foreign};
use super::{add_to_totals, now};
use crate::sql::{Address, Database, Migration, PoolSettings, Schema};

static SCHEMA: Schema = Schema {
    version_table: "evenkeel_state_schema",
    lock_name: "evenkeel_state",
    // Versions 1 and 2 are the spend files.
    migrations: &[Migration { version: 3, sql: include_str!("schema.sql") }],
    is_private: true,
    sqlite: PoolSettings {
        max_connections: 1,
        // In WAL mode, `NORMAL` loses no commit to a kill and does not wait for the disk.
        on_connect: Some(
            "PRAGMA busy_timeout = 10000; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;
             PRAGMA journal_size_limit = 33554432",
        ),
    },
    postgres: PoolSettings { max_connections: 1, on_connect: None },
};

pub(super) struct Opened {
    pub(super) connection: AnyConnection,
    /// Every process that uses the state file has a shared lock on this one, which the system frees however it ends.
    _lock: File,
}

pub(super) async fn open(path: &Path) -> Result<Opened, String> {
    // A link must stay one, and all who reach the file must take the same lock.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    refuse_unless_file(path)?;
    let lock =
        File::options().append(true).read(true).create(true).open(beside(path, "-lock")).map_err(unusable)?;
    let is_alone = lock_and_check(path, &lock).await?;
    let mut connection = connect(path).await.map_err(unusable)?;
    if is_alone {
        let expire = sqlx::query("UPDATE evenkeel_state_holds SET expires = $1 WHERE expires > $1");
        connection.execute(expire.bind(now() as i64)).await.map_err(unusable)?;
        lock.unlock().and_then(|()| lock.lock_shared()).map_err(unusable)?;
    }
    Ok(Opened { connection, _lock: lock })
}

/// True if no other process uses the file, and the lock is then exclusive. Only such a process may convert the file.
async fn lock_and_check(path: &Path, lock: &File) -> Result<bool, String> {
    let mut tries_left = 10;
    while lock.try_lock().is_err() {
        lock.lock_shared().map_err(unusable)?;
        // The process that was waited for may have refused the file, or been killed before it had converted it.
        match check_database(path).await {
            Err(_) if tries_left > 0 => tries_left -= 1,
            checked => return checked.map(|()| false),
        }
        lock.unlock().map_err(unusable)?;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
    }
    if let Some((old, totals)) = read_legacy(path)? {
        replace(path, old, totals).await?;
    }
    check_database(path).await.map(|()| true)
}

/// Refuses what [`open`] would, and changes nothing.
pub(super) async fn check(path: &Path) -> Result<(), String> {
    refuse_unless_file(path)?;
    match check_database(path).await {
        Err(cause) => or_legacy(path, cause),
        checked => checked,
    }
}

/// A connection that changes nothing, unless the file has no tables yet.
pub(super) async fn existing(path: &Path) -> Result<Option<AnyConnection>, String> {
    if !path.try_exists().map_err(unusable)? {
        return Ok(None);
    }
    refuse_unless_file(path)?;
    let database = Database::new(Address::Sqlite(path), &SCHEMA).map_err(unusable)?;
    match database.version().await {
        Ok(None) => Ok(None),
        Ok(Some(_)) => database.connect().await.map(Some).map_err(refusal),
        Err(error) => or_legacy(path, refusal(error)).map(|()| None),
    }
}

/// SQLite must have refused the file first. To open and close one that this process uses would drop SQLite's locks.
fn or_legacy(path: &Path, cause: String) -> Result<(), String> {
    read_legacy(path)?.map(drop).ok_or(cause)
}

/// Opening a pipe would wait for ever.
fn refuse_unless_file(path: &Path) -> Result<(), String> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => Err(unusable("it is not a plain file")),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound || !path.with_file_name(".").is_dir() => {
            Err(unusable(cause))
        }
        _ => Ok(()),
    }
}

async fn connect(path: &Path) -> sqlx::Result<AnyConnection> {
    let database = Database::new(Address::Sqlite(path), &SCHEMA)?;
    database.migrate().await?;
    database.connect().await
}

/// The open file and its totals, unless it is missing, empty or a database.
fn read_legacy(path: &Path) -> Result<Option<(File, Vec<legacy::Total>)>, String> {
    let mut file = match File::options().read(true).write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(unusable)?,
    };
    let mut start = Vec::new();
    (&file).take(16).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(unusable)?;
    if start.is_empty() || start == b"SQLite format 3\0" {
        return Ok(None);
    }
    let totals = legacy::read(&file)?;
    Ok(Some((file, totals)))
}

/// The new file is whole before it takes the old one's name, so a kill leaves one or the other.
async fn replace(path: &Path, old: File, totals: Vec<legacy::Total>) -> Result<(), String> {
    old.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => "is in use by an earlier release of evenkeel; stop that first".into(),
        TryLockError::Error(cause) => unusable(cause),
    })?;
    let new = beside(path, "-new");
    for ending in ["", "-wal", "-shm"] {
        let _ = fs::remove_file(beside(&new, ending));
    }
    let write = async {
        let mut connection = connect(&new).await?;
        connection.execute("BEGIN").await?;
        for total in totals {
            let client = total.client.as_deref().unwrap_or_default();
            add_to_totals(&mut connection, client, total.spent_nano_usd, total.as_of.min(LATEST)).await?;
        }
        connection.execute("COMMIT").await?;
        connection.close().await
    };
    write.await.map_err(unusable)?;
    fs::rename(&new, path).map_err(unusable)
}

/// The year 9000, in Unix seconds.
const LATEST: u64 = 221_845_392_000;

async fn check_database(path: &Path) -> Result<(), String> {
    if fs::metadata(path).map_or(true, |found| found.len() == 0) {
        return Ok(());
    }
    let database = Database::new(Address::Sqlite(path), &SCHEMA).map_err(unusable)?;
    let version = database.version().await.map_err(refusal)?;
    let look = async {
        let mut connection = database.connect().await?;
        let verdict: String = connection.fetch_one("PRAGMA quick_check(1)").await?.try_get(0)?;
        let has_tables = connection.fetch_optional("SELECT 1 FROM sqlite_master").await?.is_some();
        connection.close().await.map(|()| (verdict, has_tables))
    };
    match look.await.map_err(refusal)? {
        (verdict, _) if verdict != "ok" => Err(foreign(verdict.replace('\n', " "))),
        (_, true) if version.is_none() => Err(foreign("it is another program's database")),
        _ => Ok(()),
    }
}

fn refusal(error: sqlx::Error) -> String {
    // SQLite's codes for a corrupt file, and for one that is no database.
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    if matches!(code.map(|code| code & 255), Some(11 | 26)) { foreign(error) } else { unusable(error) }
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> String {
    format!("cannot be used: {cause}")
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
