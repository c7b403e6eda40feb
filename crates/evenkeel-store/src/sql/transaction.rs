//! Transactions that roll back unless they are committed.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, Connection, Executor, Result};

use super::{Database, Dialect};

/// How long to wait for the pool before asking whether the server is there at all.
const PROBE_AFTER: Duration = Duration::from_millis(250);

/// An open transaction. Only a commit hands its connection back to the pool.
///
/// After an error or a cancellation the connection is closed, which rolls back. sqlx's own transaction would
/// send `ROLLBACK`, and keep its place in the pool for as long as a silent server does not answer.
#[derive(Debug)]
pub struct Transaction(Option<PoolConnection<Any>>);

impl Database {
    /// Begins a transaction that only reads.
    pub async fn read(&self) -> Result<Transaction> {
        self.begin("BEGIN").await
    }

    /// Begins a transaction that writes.
    pub async fn write(&self) -> Result<Transaction> {
        self.begin(self.dialect.begin_writing()).await
    }

    async fn begin(&self, statement: &'static str) -> Result<Transaction> {
        let connection = match select(pin!(self.pool.acquire()), pin!(self.fail_if_unreachable())).await {
            Either::Left((acquired, _)) => acquired?,
            Either::Right((Err(error), _)) => return Err(error),
        };
        let mut transaction = Transaction(Some(connection));
        transaction.connection().execute(statement).await?;
        Ok(transaction)
    }

    /// The pool tries a refused connection again for 30 s, and then reports only a timeout. This gives the
    /// cause at once, and never ends if the pool is merely busy.
    async fn fail_if_unreachable(&self) -> Result<Infallible> {
        if self.dialect == Dialect::Postgres {
            tokio::time::sleep(PROBE_AFTER).await;
            let _one_at_a_time = self.probing.lock().await;
            match self.connect().await {
                Ok(connection) => drop(connection.close().await),
                Err(error @ sqlx::Error::Io(_)) => return Err(error),
                Err(_) => {}
            }
        }
        std::future::pending().await
    }
}

impl Transaction {
    /// What to run this transaction's statements on.
    #[expect(clippy::expect_used, reason = "only `commit` and `drop` take it, and both end the transaction")]
    pub fn connection(&mut self) -> &mut AnyConnection {
        self.0.as_mut().expect("an open transaction has a connection")
    }

    /// Makes the changes permanent.
    pub async fn commit(mut self) -> Result<()> {
        self.connection().execute("COMMIT").await?;
        self.0 = None;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
