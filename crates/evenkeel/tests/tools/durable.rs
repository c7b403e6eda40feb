//! What SQLite and PostgreSQL promise across processes, crashes and releases.

use std::process::Stdio;
use std::time::Duration;

use evenkeel::tools::{Ledger, LedgerError};
use evenkeel_testkit::Postgres;
use futures_util::future::join_all;
use sqlx::{ConnectOptions, Executor};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::{assert_unknown, invoice, send};

const FIXTURE: &str = include_str!("../fixtures/tool-ledger-v1.sql");
/// Set in a copy of the test binary that is to act as one of the processes, to the ledger's location.
const WORKER: &str = "EVENKEEL_TEST_LEDGER";

struct Stores(TempDir, Postgres);

impl Stores {
    fn start() -> Self {
        Self(tempfile::tempdir().unwrap(), Postgres::start())
    }

    fn locations(&self) -> [String; 2] {
        [self.0.path().join("ledger.db").display().to_string(), self.1.url()]
    }

    async fn execute(&self, sql: &'static str) {
        let file = sqlx::sqlite::SqliteConnectOptions::new().filename(&self.locations()[0]);
        file.create_if_missing(true).connect().await.unwrap().execute(sql).await.unwrap();
        self.1.sql(sql);
    }
}

async fn open(location: &str) -> Result<Ledger, LedgerError> {
    if location.starts_with("postgres:") {
        Ledger::postgres(location).await
    } else {
        Ledger::sqlite(location).await
    }
}

/// Runs the current test again in another process.
fn spawn_worker(location: &str) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(WORKER, location);
    command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn processes_that_race_from_an_empty_database_run_each_call_once() {
    if let Ok(location) = std::env::var(WORKER) {
        let ledger = open(&location).await.unwrap();
        for number in 0..10 {
            let tool = |_| async {
                println!("\nran {number}");
                tokio::time::sleep(Duration::from_millis(10)).await;
                Ok(std::process::id())
            };
            println!("\ngot {number} {}", ledger.run(&invoice(&number.to_string()), tool).await.unwrap());
        }
        return;
    }
    let stores = Stores::start();
    for location in stores.locations() {
        let mut printed = String::new();
        for output in join_all((0..4).map(|_| spawn_worker(&location).wait_with_output())).await {
            let output = output.unwrap();
            assert!(output.status.success(), "{location}");
            printed += &String::from_utf8(output.stdout).unwrap();
        }
        let lines = |word| printed.lines().filter(move |line| line.starts_with(word));
        let results: std::collections::BTreeSet<_> = lines("got ").collect();
        assert_eq!((lines("ran ").count(), lines("got ").count(), results.len()), (10, 40, 10), "{location}");
    }
}

#[tokio::test]
async fn a_process_killed_in_mid_tool_leaves_an_outcome_to_settle() {
    let call = invoice("1");
    if let Ok(location) = std::env::var(WORKER) {
        let ledger = open(&location).await.unwrap().with_lease(Duration::from_millis(300)).unwrap();
        let tool = |_| {
            println!("\nstarted");
            std::future::pending()
        };
        return ledger.run(&call, tool).await.unwrap();
    }
    let stores = Stores::start();
    for location in stores.locations() {
        let mut worker = spawn_worker(&location);
        let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().unwrap() != "started" {}
        worker.kill().await.unwrap();

        let ledger = open(&location).await.unwrap();
        assert_unknown(send(&ledger, &call, "again").await);
        let unknown = ledger.unknown_outcomes().await.unwrap();
        ledger.settle_as_done(&unknown[0].key, "by hand").await.unwrap();
        assert_eq!(send(&ledger, &call, "again").await.unwrap(), "by hand");
    }
}

#[tokio::test]
async fn a_version_1_ledger_is_read_and_a_newer_one_refused() {
    let stores = Stores::start();
    stores.execute(FIXTURE).await;
    for location in stores.locations() {
        let ledger = open(&location).await.unwrap();
        assert_eq!(send(&ledger, &invoice("INV-1"), "again").await.unwrap(), "receipt 1");
        assert_unknown(send(&ledger, &invoice("INV-2"), "again").await);
        assert_eq!(send(&ledger, &invoice("INV-3"), "new").await.unwrap(), "new");
        assert_eq!(ledger.expire(Duration::from_hours(24)).await.unwrap(), 1);
    }
    stores.execute("UPDATE evenkeel_tool_schema SET version = 2").await;
    for location in stores.locations() {
        let error = open(&location).await.unwrap_err().to_string();
        assert!(error.contains("version 2") && error.contains("upgrade"), "{error}");
    }
}

#[tokio::test]
async fn a_result_is_recorded_through_a_restart_of_the_database() {
    let (server, call) = (Postgres::start(), invoice("1"));
    let ledger = Ledger::postgres(&server.url()).await.unwrap();
    let tool = |_| async {
        server.crash();
        let error = Ledger::postgres(&server.url().replace('@', ":hunter2@")).await.unwrap_err();
        assert!(
            error.to_string().contains("refused") && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
        server.restart();
        Ok("sent".to_owned())
    };
    ledger.run(&call, tool).await.unwrap();
    assert_eq!(send(&ledger, &call, "again").await.unwrap(), "sent");
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let (directory, notes) = (tempfile::tempdir().unwrap(), "my notes\n".repeat(100));
    let path = directory.path().join("notes.txt");
    std::fs::write(&path, &notes).unwrap();
    let error = Ledger::sqlite(&path).await.unwrap_err().to_string();
    assert!(error.contains("notes.txt") && error.contains("not a database"), "{error}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), notes);
}
