//! The calls that wait for a scope's health: for room under a learned limit, or for an outage to end.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Plan, Scope};
use crate::policy::class::Class;
use crate::policy::fair_queue::{FairQueue, Place, Turn};
use crate::policy::health::{Grant, Health, LearnedHeadroom};
use crate::policy::priority::Priority;

/// One queue for each class, so that a class that is held back delays no other.
#[derive(Debug, Default)]
pub(super) struct Queues {
    by_class: BTreeMap<Class, FairQueue<oneshot::Sender<Grant>>>,
    pub(super) room: LearnedHeadroom,
}

impl Queues {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_class.is_empty()
    }

    pub(super) fn lengths(&self) -> impl Iterator<Item = (Class, u32)> {
        self.by_class.iter().map(|(class, queue)| (*class, queue.len()))
    }

    /// Gives a place to each call that `health` now has room for, the classes taking turns and low calls last.
    #[inline]
    pub(super) fn hand_out(&mut self, health: &mut Health, now: Instant) {
        for priority in [Priority::Normal, Priority::Low] {
            while !self.is_empty() && self.serve_each_class(health, priority, now) {}
        }
    }

    /// Whether any call was given a place.
    fn serve_each_class(&mut self, health: &mut Health, priority: Priority, now: Instant) -> bool {
        let mut has_granted = false;
        self.by_class.retain(|&class, queue| {
            if let Some((front, _)) = queue.front()
                && front.priority == priority
                && self.room.admits(health, class, priority, now)
                && let Some(grant) = health.grant(class, front.since, queue.len_down_to(priority), now)
            {
                has_granted = true;
                if queue.pop().is_none_or(|waiting| waiting.send(grant).is_err()) {
                    health.give_back(grant);
                }
            }
            !queue.is_empty()
        });
        has_granted
    }
}

impl Scope {
    /// Has the queues for learned limits serve their newest calls first, until they are empty.
    pub(super) fn serve_newest_first(&self) {
        self.learned.lock().queues.by_class.values_mut().for_each(FairQueue::serve_newest_first);
        self.account.learned.serve_newest_first();
    }

    /// When the queue is full, it drops a low call, or else one of the client with the most waiting.
    pub(super) fn join_queue(&self, plan: &Plan<'_>, turn: Turn) -> Queued<'_> {
        let (sender, granted) = oneshot::channel();
        let learned = &mut *self.learned.lock();
        self.note_caller(learned, turn.priority, Instant::now());
        let queue = learned.queues.by_class.entry(plan.class).or_default();
        let place = queue.push(turn, plan.terms.arrived, sender);
        learned.queues.hand_out(&mut learned.health, Instant::now());
        if learned.queues.lengths().map(|(_, length)| length).sum::<u32>() > self.target.settings.queue {
            let low_calls = |queue: &FairQueue<_>| queue.len() - queue.len_down_to(Priority::Normal);
            let longest =
                learned.queues.by_class.values_mut().max_by_key(|queue| (low_calls(queue), queue.len()));
            longest.and_then(|queue| queue.shed(turn));
        }
        Queued {
            scope: self,
            class: plan.class,
            place,
            granted,
            has_given_up: turn.priority == Priority::Normal,
        }
    }
}

/// A request's place in a queue. Dropping it leaves.
pub(super) struct Queued<'a> {
    scope: &'a Scope,
    class: Class,
    place: Place,
    granted: oneshot::Receiver<Grant>,
    has_given_up: bool,
}

impl<'a> Queued<'a> {
    /// Leaves for a reason other than its caller's patience.
    pub(super) fn leave(mut self) {
        self.has_given_up = false;
    }

    /// `None` if the request was shed.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Promise<'a>>> {
        Pin::new(&mut self.granted)
            .poll(cx)
            .map(|grant| Some(Promise { scope: self.scope, grant: grant.ok()? }))
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        // Before the entry goes, so that no place can be granted between the two.
        self.granted.close();
        match self.granted.try_recv() {
            Ok(grant) => drop(Promise { scope: self.scope, grant }),
            Err(_) => {
                let by_class = &mut self.scope.learned.lock().queues.by_class;
                if let Some(queue) = by_class.get_mut(&self.class)
                    && queue.remove(self.place).is_some()
                    && self.has_given_up
                {
                    queue.serve_newest_first();
                }
                by_class.retain(|_, queue| !queue.is_empty());
            }
        }
    }
}

/// A place that has been promised to a call. Dropping it passes the place on.
pub(super) struct Promise<'a> {
    scope: &'a Scope,
    grant: Grant,
}

impl Promise<'_> {
    /// The grant, which the caller must now enter with.
    pub(super) fn redeem(self) -> Grant {
        std::mem::ManuallyDrop::new(self).grant
    }
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        self.scope.learn(Instant::now(), |health, _| health.give_back(self.grant));
    }
}
