//! Money that stays set aside for work that runs on at a provider, whether or not this process does.

use std::time::{Duration, SystemTime};

use super::ledger::Link;
use super::{Nanos, SpendLimit, unix_seconds};
use crate::{Error, ErrorKind};

impl SpendLimit {
    /// What nobody has spent or pledged, as the ledger has it now.
    #[doc(hidden)]
    pub async fn free(&self, now: SystemTime) -> Nanos {
        self.write_and_read(now).await;
        self.account().totals.lock().room(None).left
    }

    /// Sets `amount` aside for `job`, if it fits. It is written before it is checked, so that of two processes that
    /// reach for the same money, the later one sees both.
    #[doc(hidden)]
    pub async fn pledge(&self, job: u128, amount: Nanos, now: SystemTime) -> Result<(), Error> {
        self.account().totals.lock().pledge(job, amount);
        self.write_and_read(now).await;
        let link = self.ledger().link();
        let mut totals = self.account().totals.lock();
        let room = totals.room(None);
        let fits = totals.limit.is_none_or(|limit| totals.spent() <= limit) && room.held <= room.left;
        let refusal = match link {
            Link::Up if fits => return Ok(()),
            Link::Up => None,
            Link::Shared { cause, .. } | Link::Down(cause) => Some(cause),
        };
        totals.pledge(job, 0);
        let error = match refusal {
            None => totals.refuse(amount, None),
            Some(cause) => {
                let message = format!("no batch is submitted while its cost cannot be recorded: {cause}");
                Error::new(ErrorKind::BudgetExceeded, message).with_retry_after(Duration::from_secs(1))
            }
        };
        drop(totals);
        self.changed();
        Err(error)
    }

    /// Charges what `job` has cost, and frees what was set aside for it.
    #[doc(hidden)]
    pub fn redeem(&self, job: u128, cost: Nanos, now: SystemTime) {
        let mut totals = self.account().totals.lock();
        totals.advance(unix_seconds(now), false);
        totals.settle(0, cost);
        totals.pledge(job, 0);
        drop(totals);
        self.changed();
    }

    async fn write_and_read(&self, now: SystemTime) {
        self.account().totals.lock().advance(unix_seconds(now), false);
        self.changed();
        self.ledger().flush().await;
    }
}
