//! Money that is set aside for one attempt, under every limit that applies to it.

use std::time::{Duration, SystemTime};

use super::account::Totals;
use super::ledger::Link;
use super::{Nanos, SpendLimit, unix_seconds};
use crate::{Error, Priority};

/// What a call may cost.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quote {
    /// It is refused if this is not left.
    pub(crate) least: Nanos,
    /// What it reserves, or else all that is left.
    pub(crate) most: Nanos,
}

/// The limits that one call is under: its job's, its client's and everyone's. They are locked in that order.
#[derive(Clone, Debug)]
pub(crate) struct Limits(pub(crate) [Option<SpendLimit>; 3]);

/// Dropping it frees the money.
#[derive(Debug)]
pub(crate) struct Reservation {
    limits: Limits,
    amount: Nanos,
}

enum Taken {
    Money(Reservation),
    /// The reservations under the limit at this place are in the way.
    Blocked(usize),
    /// A total must be read first.
    Outdated,
}

impl Limits {
    fn iter(&self) -> impl Iterator<Item = &SpendLimit> {
        self.0.iter().flatten()
    }

    /// Whether any of them does more than count.
    pub(crate) fn are_binding(&self) -> bool {
        self.iter().any(SpendLimit::is_limited)
    }

    /// Refuses a call that `needs` more than is known to be left.
    pub(crate) fn check(&self, needs: Nanos, now: SystemTime) -> Result<(), Error> {
        for limit in self.iter() {
            let mut totals = limit.account().totals.lock();
            totals.advance(unix_seconds(now), false);
            if !totals.is_outdated() && totals.room(None).left < needs.max(1) {
                return Err(totals.refuse(needs, None));
            }
        }
        Ok(())
    }

    /// For a call that costs nothing in itself, but may bring a bill.
    pub(crate) fn without_reserving(self) -> Reservation {
        Reservation { limits: self, amount: 0 }
    }

    /// `None` if it must wait for running calls to settle.
    pub(crate) async fn try_reserve(
        &self,
        quote: Quote,
        now: SystemTime,
    ) -> Result<Option<Reservation>, Error> {
        Ok(self.reserve_or_blocker(quote, now).await?.ok())
    }

    /// Waits for as long as only running calls are in the way.
    pub(crate) async fn reserve(
        &self,
        quote: Quote,
        priority: Priority,
        now: impl Fn() -> SystemTime,
    ) -> Result<Reservation, Error> {
        let mut turn = None;
        loop {
            let place = match self.reserve_or_blocker(quote, now()).await? {
                Ok(reservation) => return Ok(reservation),
                Err(place) => place,
            };
            let Some(account) = self.0[place].as_ref().map(SpendLimit::account) else { continue };
            if turn.as_ref().is_some_and(|(held, _, _)| *held == place) {
                account.freed.notified().await;
            } else {
                drop(turn.take());
                let low_turn =
                    if priority == Priority::Low { Some(account.low_turn.lock().await) } else { None };
                turn = Some((place, account.turn.lock().await, low_turn));
            }
        }
    }

    /// Takes the money in memory, has the ledgers write that, and then looks whether another process came first.
    async fn reserve_or_blocker(
        &self,
        quote: Quote,
        now: SystemTime,
    ) -> Result<Result<Reservation, usize>, Error> {
        let mut has_read = false;
        loop {
            match self.take(quote, unix_seconds(now), has_read)? {
                Taken::Blocked(place) => return Ok(Err(place)),
                Taken::Outdated => self.exchange().await,
                Taken::Money(reservation) => {
                    self.exchange().await;
                    if self.are_kept()? {
                        return Ok(Ok(reservation));
                    }
                }
            }
            has_read = true;
        }
    }

    fn take(&self, quote: Quote, now: u64, has_read: bool) -> Result<Taken, Error> {
        let links =
            self.0.each_ref().map(|limit| limit.as_ref().map_or(Link::Up, |limit| limit.ledger().link()));
        let mut accounts = self.0.each_ref().map(|limit| Some(limit.as_ref()?.account().totals.lock()));
        let mut rooms = [None; 3];
        for ((totals, link), room) in accounts.iter_mut().zip(&links).zip(&mut rooms) {
            let Some(totals) = totals else { continue };
            totals.advance(now, matches!(link, Link::Shared { .. }));
            let sharers = sharers(totals, link)?;
            // A store whose clock is behind ours goes on giving the old period, and is right.
            if totals.is_outdated() && !has_read {
                return Ok(Taken::Outdated);
            }
            if room.insert(totals.room(sharers)).left < quote.least.max(1) {
                return Err(totals.refuse(quote.least, sharers));
            }
        }
        let mut amount = rooms.iter().flatten().fold(quote.most, |amount, room| amount.min(room.left));
        // A call that wants all that is left would otherwise wait for a moment with no other call.
        let enough = if amount < quote.most { quote.least.max(amount - amount / 10) } else { amount };
        for (place, room) in rooms.iter().enumerate() {
            match room.map(|room| room.left.saturating_sub(room.held)) {
                Some(free) if free < enough.max(1) => return Ok(Taken::Blocked(place)),
                free => amount = amount.min(free.unwrap_or(amount)),
            }
        }
        accounts.iter_mut().flatten().for_each(|totals| totals.held += amount);
        Ok(Taken::Money(Reservation { limits: self.clone(), amount }))
    }

    /// Returns once each ledger has written its accounts and read them back, or is down.
    async fn exchange(&self) {
        let tickets = self.0.each_ref().map(|limit| {
            let (limit, ledger) = limit.as_ref().map(|limit| (limit, limit.ledger()))?;
            Some((ledger.enqueue(limit.account()), ledger))
        });
        tickets.iter().flatten().for_each(|(_, ledger)| ledger.wake());
        for (ticket, ledger) in tickets.iter().flatten() {
            ledger.written(*ticket).await;
        }
    }

    /// Whether all that is held still fits.
    fn are_kept(&self) -> Result<bool, Error> {
        for limit in self.iter() {
            let link = limit.ledger().link();
            let totals = limit.account().totals.lock();
            let room = totals.room(sharers(&totals, &link)?);
            if room.held > room.left {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// How many processes split what is left. A limit that cannot be kept is not the one that was asked for.
fn sharers(totals: &Totals, link: &Link) -> Result<Option<u32>, Error> {
    let message = match link {
        Link::Up => return Ok(None),
        Link::Shared { among, .. } if totals.is_read() => return Ok(Some(*among)),
        Link::Shared { cause, .. } => {
            format!("paid calls are refused until the total has been read: {cause}")
        }
        Link::Down(cause) => format!("paid calls are refused while their cost cannot be recorded: {cause}"),
    };
    Err(Error::new(crate::ErrorKind::BudgetExceeded, message).with_retry_after(Duration::from_secs(1)))
}

impl Reservation {
    pub(crate) fn amount(&self) -> Nanos {
        self.amount
    }

    /// Charges `cost` and frees the rest. With `job`, the rest stays set aside for that job in place of what was.
    pub(crate) fn settle(mut self, cost: Nanos, job: Option<u128>, now: SystemTime) {
        for limit in self.limits.0.iter_mut().filter_map(Option::take) {
            let mut totals = limit.account().totals.lock();
            totals.advance(unix_seconds(now), false);
            totals.settle(self.amount, cost);
            if let Some(job) = job {
                totals.pledge(job, self.amount.saturating_sub(cost));
            }
            drop(totals);
            limit.changed();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for limit in self.limits.iter() {
            limit.account().totals.lock().settle(self.amount, 0);
            limit.changed();
        }
    }
}
