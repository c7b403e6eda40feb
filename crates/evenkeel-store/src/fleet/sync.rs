//! The task that keeps the local state and the server in sync.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout, timeout_at};

use super::protocol::{Update, from_ms};
use super::server::{Inbox, REPLY_TIMEOUT, ServerError, Session};
use super::{Member, Mode};
use evenkeel_core::time::after;

/// How often a member reports that it is alive, and receives the number of members.
const HEARTBEAT: Duration = Duration::from_millis(250);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
/// Steps go out without waiting for earlier replies, up to this many batches.
const MOST_BATCHES: usize = 16;

/// Runs until the last clone of the fleet is dropped.
pub(super) fn run(member: Arc<Member>, mut is_leaving: watch::Receiver<bool>) -> impl Future<Output = ()> {
    member.local.lock().set_mode(Mode::Starting);
    let link = SyncTask { member, trouble: None };
    async move {
        let (member, mut link) = (link.member.clone(), link);
        let membership = async {
            link.stay_joined(&mut is_leaving).await;
            member.local.lock().go_alone(Instant::now());
            while is_leaving.changed().await.is_ok() {}
        };
        tokio::select! {
            () = membership => {}
            never = serve_on_time(&member) => match never {},
        }
    }
}

/// Serves each queue when its rates next allow a call.
async fn serve_on_time(member: &Member) -> Infallible {
    let changed = member.local.lock().timers_changed.clone();
    loop {
        let next = member.local.lock().serve_due(Instant::now());
        match next {
            Some(due) => drop(timeout_at(due, changed.notified()).await),
            None => changed.notified().await,
        }
    }
}

struct SyncTask {
    member: Arc<Member>,
    /// The cause of the outage that was last logged.
    trouble: Option<ServerError>,
}

impl SyncTask {
    async fn stay_joined(&mut self, is_leaving: &mut watch::Receiver<bool>) {
        while !*is_leaving.borrow() && is_leaving.has_changed().is_ok() {
            let Err(trouble) = self.session(is_leaving).await else { return };
            self.go_alone(trouble);
            let _ = timeout(RECONNECT_AFTER.mul_f64(0.5 + fastrand::f64()), is_leaving.changed()).await;
        }
    }

    /// Returns `Ok` only when the member leaves the fleet.
    async fn session(&mut self, is_leaving: &mut watch::Receiver<bool>) -> Result<(), ServerError> {
        let member = self.member.clone();
        let number = member.local.lock().next_number();
        let mut opening = std::pin::pin!(member.server.open(&member.id, number));
        let (session, inbox) = tokio::select! {
            opened = &mut opening => opened?,
            // The first calls wait for the first connection, but no longer than for any other answer.
            () = sleep(REPLY_TIMEOUT) => {
                self.go_alone("it did not answer in time".into());
                opening.await?
            }
        };
        let now = Instant::now();
        member.local.lock().join(member.gate_cache.own_steps(now), now);
        self.exchange(&session, inbox, is_leaving).await
    }

    async fn exchange(
        &mut self,
        session: &Session,
        mut inbox: Inbox,
        is_leaving: &mut watch::Receiver<bool>,
    ) -> Result<(), ServerError> {
        let member = self.member.clone();
        let has_steps = member.local.lock().has_steps.clone();
        let mut batches = FuturesOrdered::new();
        let (mut beats, mut renewed) = (interval(HEARTBEAT), Instant::now());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_left = false;
        loop {
            while batches.len() < MOST_BATCHES {
                let Some(steps) = member.local.lock().next_batch() else { break };
                batches.push_back(session.run(steps));
            }
            if has_left && batches.is_empty() {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = beats.tick(), if !has_left => {
                    let now = Instant::now();
                    let renews = now - renewed + HEARTBEAT >= member.server.lease / 4;
                    renewed = if renews { now } else { renewed };
                    member.local.lock().beat(renews);
                }
                // A pause that was published before a grant must be heard before it.
                update = inbox.next() => self.hear(update?)?,
                Some(replies) = batches.next() => {
                    replies?.into_iter().try_for_each(|update| self.hear(update))?;
                    self.note_joined();
                }
                () = async { drop(is_leaving.wait_for(|&is_leaving| is_leaving).await) }, if !has_left => {
                    member.local.lock().leave();
                    has_left = true;
                }
                () = has_steps.notified() => {}
            }
        }
    }

    fn hear(&self, update: Update) -> Result<(), ServerError> {
        let (member, now) = (&self.member, Instant::now());
        match update {
            Update::Forgotten => return Err("it has lost this member's state".into()),
            Update::Gate { from, .. } if from == member.id => {}
            Update::Gate { gate, left_ms, .. } => {
                member.gate_cache.hear(&gate, left_ms.map(|left| after(now, from_ms(left))));
            }
            update => member.local.lock().hear(update, now),
        }
        Ok(())
    }

    fn note_joined(&mut self) {
        let mut local = self.member.local.lock();
        if local.mode == Mode::Joining {
            local.set_mode(Mode::Joined);
            let (server, members) = (&*self.member.server.address, local.members);
            drop(local);
            tracing::info!(server, members, "joined the fleet: limits are shared through Redis");
            self.trouble = None;
        }
    }

    fn go_alone(&mut self, trouble: ServerError) {
        let members = {
            let mut local = self.member.local.lock();
            local.go_alone(Instant::now());
            local.members
        };
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::warn!(
                server = &*self.member.server.address,
                "the fleet's Redis is unavailable ({trouble}); until it is back, \
                     this process uses 1/{members} of each shared limit",
            );
            self.trouble = Some(trouble);
        }
    }
}

/// The task's runtime may have shut down. The next call then starts a new task.
impl Drop for SyncTask {
    fn drop(&mut self) {
        self.member.local.lock().go_alone(Instant::now());
        self.member.has_link.store(false, Relaxed);
    }
}
