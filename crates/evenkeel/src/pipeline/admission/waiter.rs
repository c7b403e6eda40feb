//! Decides how long a call may wait for admission, and words the error when it cannot.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::pipeline::{Call, Scope};
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// A call that is waiting for admission, and how long it may wait.
pub(in crate::pipeline) struct Waiter<'a> {
    pub(in crate::pipeline) call: &'a Call<'a>,
    pub(in crate::pipeline) scope: &'a Scope,
    pub(in crate::pipeline) since: Instant,
    /// Read again only after a wait, so that a call that never waits reads the clock once.
    pub(in crate::pipeline) now: Instant,
    pub(in crate::pipeline) has_waited: bool,
}

impl<'a> Waiter<'a> {
    pub(in crate::pipeline) fn new(call: &'a Call<'a>, scope: &'a Scope, now: Instant) -> Self {
        Self { call, scope, since: now, now, has_waited: false }
    }

    #[inline]
    pub(in crate::pipeline) fn check_deadline(&self) -> Result<(), Error> {
        if self.now < self.call.deadline {
            return Ok(());
        }
        let message =
            format!("the call reached its deadline after {} in the queue", Short(self.now - self.since));
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// Refuses a call whose turn has come too late for an answer. In a long overload that is every call at the
    /// front of the queue, and sending them would pay for each and answer none.
    pub(in crate::pipeline) fn check_time_left(&self) -> Result<(), Error> {
        self.check_deadline()?;
        if self.now < self.last_useful_start() {
            return Ok(());
        }
        let (queued, left) = (Short(self.now - self.since), Short(self.call.deadline - self.now));
        let message = format!(
            "the call was not sent: after {queued} in the queue, the {left} left is too little for an answer"
        );
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// Other calls' latency is only a guess at this one's, so a call with half its time left always goes.
    fn last_useful_start(&self) -> Instant {
        let needed = self.scope.latency(self.call.is_stream).needed();
        self.call.deadline - needed.min((self.call.deadline - self.since) / 2)
    }

    fn waits_until(&self) -> Instant {
        self.call.gives_up_at(self.since).min(self.last_useful_start())
    }

    /// Refuses a wait for `what` that is known to be too long.
    pub(in crate::pipeline) fn check_wait(&self, wait: Duration, what: &str) -> Result<(), Error> {
        if after(self.now, wait) < self.waits_until() { Ok(()) } else { Err(too_long(wait, what)) }
    }

    /// How many calls may wait in one queue.
    pub(in crate::pipeline) fn room(&self) -> u32 {
        self.scope.target.settings.queue
    }

    pub(in crate::pipeline) fn queue_is_full(&self) -> Error {
        Error::new(
            ErrorKind::QueueFull,
            format!(
                "the deployment's queue of {} calls is full; try again shortly, or raise `queue`",
                self.room()
            ),
        )
    }

    /// The call's client, and the time that orders it among that client's calls.
    pub(in crate::pipeline) fn turn(&self) -> (u64, Instant) {
        match self.scope.target.settings.adaptive {
            Some(_) if self.call.client == 0 => (self.scope.tenant as u64, self.call.arrived),
            Some(_) => (self.call.client, self.call.arrived),
            None => (0, self.now),
        }
    }

    /// How many calls its client may send at each of its turns.
    pub(in crate::pipeline) fn weight(&self) -> u32 {
        self.call.named_client().map_or(1, |client| client.weight)
    }

    pub(in crate::pipeline) fn still_queued(&self) -> Error {
        Error::new(
            ErrorKind::QueueFull,
            format!("the call was still queued after {}", Short(self.now - self.since)),
        )
    }

    /// Waits for a pause that the provider named to end.
    pub(in crate::pipeline) async fn wait_for_pause(&mut self, pause: Duration) -> Result<(), Error> {
        const WHAT: &str = "the pause that the provider asked for";
        if pause > self.scope.target.settings.max_delay {
            return Err(too_long(pause, WHAT));
        }
        self.check_wait(pause, WHAT)?;
        sleep(self.scope.target.env.spread(pause, self.waits_until() - self.now)).await;
        self.woke();
        Ok(())
    }

    /// Waits for `turn`, for as long as that is worth it.
    pub(in crate::pipeline) async fn queue<T>(&mut self, turn: impl Future<Output = T>) -> Result<T, Error> {
        let mut turn = pin!(turn);
        loop {
            let result = timeout_at(self.call.gives_up_at(self.since), &mut turn).await;
            self.woke();
            if let Ok(value) = result {
                return Ok(value);
            }
            self.check_deadline()?;
            // The fallback that the wait was cut short for may have failed since.
            if self.call.can_fall_back() {
                return Err(self.still_queued());
            }
        }
    }

    pub(in crate::pipeline) fn woke(&mut self) {
        (self.now, self.has_waited) = (Instant::now(), true);
    }
}

pub(in crate::pipeline) fn too_long(wait: Duration, what: &str) -> Error {
    let message =
        format!("{what} would delay this call for {}, which is longer than it may wait", Short(wait));
    Error::new(ErrorKind::RateLimited, message).with_retry_after(wait)
}
