//! The ledger of a job under `--max-cost`. The total is the job's own cost, so every worker of the job shares it.

use std::collections::BTreeMap;
use std::pin::Pin;

use anyhow::Result;
use evenkeel_core::spend::store::{
    Batch, Exchanging, HOLD_LASTS, Reply as StoreReply, Report, Seen, Standing, Store as LedgerStore,
};
use sqlx::Row;

use super::{Job, JobId, Location, Store, WorkerId, millis, sql};

pub struct JobLedger {
    location: Location,
    /// Opened on the ledger's own thread.
    store: Option<Store>,
    job: JobId,
    name: String,
    worker: WorkerId,
    /// Rows that started a background job. The job never learns their usage, so they count at their reservation.
    pledges: BTreeMap<u128, u64>,
}

impl Store {
    pub fn ledger(&self, job: &Job, worker: WorkerId) -> JobLedger {
        let (location, name) = (self.location.clone(), job.name.clone());
        JobLedger { location, store: None, job: job.id, name, worker, pledges: BTreeMap::new() }
    }
}

impl JobLedger {
    /// It is safe to repeat, because the worker's row says how much of its cost the job has.
    async fn settle(&mut self, report: &Report) -> Result<Standing> {
        let store = match self.store.take() {
            Some(store) => store,
            None => Store::open(&self.location).await?,
        };
        let store = &*self.store.insert(store);
        self.pledges.extend(report.pledges.iter().copied());
        let own = i64::try_from(report.own + self.pledges.values().sum::<u64>())?;
        let (now, mut transaction) = (store.dialect.now(), store.write().await?);

        let count = "UPDATE evenkeel_batch_jobs SET nanodollars = nanodollars + $2 WHERE job = $1 RETURNING nanodollars";
        // On PostgreSQL, the job's row is what makes its workers take turns.
        sql(count).bind(self.job.0).bind(0_i64).fetch_one(transaction.connection()).await?;
        let read = format!(
            "SELECT worker, counted, held, expires - {now} AS lasts FROM evenkeel_batch_holds
             WHERE name = $1 AND (held > 0 OR worker = $2)"
        );
        let holds =
            sql(read).bind(&self.name).bind(self.worker.0).fetch_all(transaction.connection()).await?;
        let (mut new, mut held_by_others) = (own, 0);
        for hold in holds {
            let (worker, held): (i64, i64) = (hold.try_get("worker")?, hold.try_get("held")?);
            if worker == self.worker.0 {
                // If it was taken for killed, this gives back what was added for it.
                new -= hold.try_get::<i64, _>("counted")?;
            } else if hold.try_get::<i64, _>("lasts")? > 0 {
                held_by_others += held;
            } else {
                new += held;
                let bill = "UPDATE evenkeel_batch_holds SET counted = counted + held, held = 0 WHERE name = $1 AND worker = $2";
                sql(bill).bind(&self.name).bind(worker).execute(transaction.connection()).await?;
            }
        }
        let hold = format!(
            "INSERT INTO evenkeel_batch_holds (name, worker, counted, held, expires) VALUES ($1, $2, $3, $4, {now} + $5)
             ON CONFLICT (name, worker) DO UPDATE SET counted = excluded.counted, held = excluded.held, expires = excluded.expires"
        );
        let hold = sql(hold).bind(&self.name).bind(self.worker.0).bind(own).bind(i64::try_from(report.held)?);
        hold.bind(millis(HOLD_LASTS)).execute(transaction.connection()).await?;
        let spent: i64 =
            sql(count).bind(self.job.0).bind(new).fetch_one(transaction.connection()).await?.try_get(0)?;
        let batches = sql(
            "SELECT CAST(coalesce(sum(held), 0) AS BIGINT) FROM evenkeel_batch_submissions WHERE job = $1",
        );
        let submitted: i64 =
            batches.bind(self.job.0).fetch_one(transaction.connection()).await?.try_get(0)?;
        transaction.commit().await?;

        let seen = Seen { ends: u64::MAX, born: 1, spent: spent.try_into()?, counted: report.own };
        Ok(Standing { seen, held_by_others: held_by_others.try_into()?, unsettled: submitted.try_into()? })
    }
}

impl LedgerStore for JobLedger {
    fn name(&self) -> String {
        format!("the store {}", self.location)
    }

    fn exchange<'a>(&'a mut self, batch: &'a Batch) -> Exchanging<'a> {
        Box::pin(async {
            let mut reply = StoreReply::default();
            for report in &batch.reports {
                let standing = self.settle(report).await;
                reply
                    .standings
                    .push(standing.map_err(|error| format!("cannot be used: {}", error.root_cause()))?);
            }
            Ok(reply)
        })
    }

    fn close(&mut self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {
            if let Some(store) = &self.store {
                store.close().await;
            }
        })
    }
}
