//! Decides how long a call may wait for admission, and words the error when it cannot.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::pipeline::{Call, Scope};
use crate::policy::backoff::spread;
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// A call that is waiting for admission, and how long it may wait.
pub(in crate::pipeline) struct Waiter<'a> {
    pub(in crate::pipeline) call: &'a Call<'a>,
    pub(in crate::pipeline) scope: &'a Scope,
    /// How many calls may wait in one queue.
    pub(in crate::pipeline) room: u32,
    pub(in crate::pipeline) since: Instant,
    /// Read again only after a wait, so that a call that never waits reads the clock once.
    pub(in crate::pipeline) now: Instant,
}

impl Waiter<'_> {
    #[inline]
    pub(in crate::pipeline) fn check_deadline(&self) -> Result<(), Error> {
        if self.now < self.call.deadline { Ok(()) } else { Err(self.out_of_time()) }
    }

    fn out_of_time(&self) -> Error {
        let message =
            format!("the call reached its deadline after {} in the queue", Short(self.now - self.since));
        Error::new(ErrorKind::Timeout, message)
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
        let needed = self.scope.learned.lock().health.time_needed(self.call.class);
        self.call.deadline - needed.min((self.call.deadline - self.since) / 2)
    }

    fn waits_until(&self) -> Instant {
        self.call.gives_up_at.min(self.last_useful_start())
    }

    /// Refuses a wait for `what` that is known to be too long.
    pub(in crate::pipeline) fn check_wait(&self, wait: Duration, what: &str) -> Result<(), Error> {
        if after(self.now, wait) < self.waits_until() { Ok(()) } else { Err(too_long(wait, what)) }
    }

    pub(in crate::pipeline) fn queue_is_full(&self) -> Error {
        self.scope.queue_is_full()
    }

    /// Waits for a pause that the provider named to end.
    pub(in crate::pipeline) async fn wait_for_pause(&mut self, pause: Duration) -> Result<(), Error> {
        const WHAT: &str = "the pause that the provider asked for";
        if pause > self.scope.target.settings.max_delay {
            return Err(too_long(pause, WHAT));
        }
        self.check_wait(pause, WHAT)?;
        sleep(spread(pause, self.waits_until() - self.now, self.scope.target.env.draw())).await;
        self.woke();
        Ok(())
    }

    /// Waits for `turn` until the deadline. The request machine ends the wait sooner if another deployment has room.
    pub(in crate::pipeline) async fn queue<T>(&mut self, turn: impl Future<Output = T>) -> Result<T, Error> {
        let result = timeout_at(self.call.deadline, turn).await;
        self.woke();
        result.map_err(|_| self.out_of_time())
    }

    pub(in crate::pipeline) fn woke(&mut self) {
        self.now = Instant::now();
    }
}

pub(in crate::pipeline) fn too_long(wait: Duration, what: &str) -> Error {
    let message =
        format!("{what} would delay this call for {}, which is longer than it may wait", Short(wait));
    Error::new(ErrorKind::RateLimited, message).with_retry_after(wait)
}
