//! The one driver. It carries out what the request machine says, for the router and for typed calls alike.

mod attempt;
mod course;
mod plan;

use std::future::poll_fn;
use std::iter::once;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

use super::{AttemptGuard, Progress, Sent};
use crate::policy::request::Order;
use crate::{Error, Outcome};
use attempt::{Attempt, Polled};
use course::{Course, Next};
pub use plan::{Plan, Prepared};

/// The attempt that has answered a request. It ends when this is dropped, unless the guard is kept.
#[derive(Debug)]
pub struct Answered<'a>(&'a mut Option<AttemptGuard>);

impl Answered<'_> {
    /// The guard, which holds the attempt's permits until the rest of the answer has been read.
    pub fn keep_guard<T>((answer, answered): (T, Self)) -> Delivery<T> {
        let guard =
            answered.0.take().ok_or_else(|| Error::other("internal error: an answer has no attempt"))?;
        guard.win();
        Ok((answer, guard))
    }
}

// The guard is large, and moving it would be a good part of what a call costs.
impl Drop for Answered<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(guard) = self.0 {
            guard.end(Outcome::Answered);
            *self.0 = None;
        }
    }
}

/// An answer with its guard, or the failure to pass on.
pub type Delivery<T> = Result<(T, AttemptGuard), Error>;

/// Makes attempts until one is answered or the request must fail, and gives that to `deliver` with its place on
/// the route. It then goes on with any attempts that are worth finishing, if the plan lets them outlive the caller.
///
/// Each attempt is `prepare`d for its place, admitted, and then given to `send`.
pub async fn drive<R, T, Preparing, Sending>(
    plan: &Plan<'_>,
    prepare: impl Fn(usize) -> Preparing,
    mut send: impl FnMut(usize, R, Sent, Option<Arc<Progress>>) -> Sending,
    deliver: impl FnOnce(usize, Result<(T, Answered<'_>), Error>),
) where
    Preparing: Future<Output = Result<Prepared<R>, Error>>,
    Sending: Future<Output = Result<T, Error>>,
{
    let admit = |order: Order, place, now| plan.admit(order, place, &prepare, now);
    // The first attempt and the timer live here, so that a call which is simply answered allocates nothing.
    let mut first = pin!(Attempt::none());
    let mut others: Vec<Pin<Box<Attempt<_, _>>>> = Vec::new();
    let mut timer = pin!(None::<Sleep>);
    let mut course = Course::new(plan);
    if let Some(order) = course.start_at_once() {
        first.as_mut().start(order, admit(order, None, plan.started));
    }

    let mut deliver = Some(deliver);
    poll_fn(|cx| {
        loop {
            let mut wake_at = None;
            let mut winner = None;
            for mut attempt in once(first.as_mut()).chain(others.iter_mut().map(Pin::as_mut)) {
                loop {
                    match attempt.as_mut().poll(plan, &mut send, cx) {
                        Polled::Event(event) => course.handle(attempt.order(), event),
                        Polled::Answer(answer) => match deliver.take() {
                            Some(deliver) => {
                                winner = Some(attempt.order());
                                deliver(
                                    attempt.order().place,
                                    Ok((answer, Answered(attempt.as_mut().guard()))),
                                );
                            }
                            None => {
                                if let Some(guard) = attempt.as_mut().guard().take() {
                                    guard.answered_too_late();
                                }
                            }
                        },
                        Polled::Pending(until) => break wake_at = earlier(wake_at, until),
                    }
                }
                if winner.is_some() {
                    break;
                }
            }
            if !others.is_empty() {
                others.retain(|attempt| attempt.is_live());
            }
            if let Some(winner) = winner {
                course.answered(winner);
                for attempt in once(first.as_mut()).chain(others.iter_mut().map(Pin::as_mut)) {
                    attempt.lose(|id| course.keeps(id, winner));
                }
            }
            if deliver.is_none() {
                if !first.is_live() && others.iter().all(|attempt| !attempt.is_live()) {
                    return Poll::Ready(());
                }
            } else {
                match course.poll(cx) {
                    Next::Start(order, place) => {
                        if first.is_live() {
                            others.push(Box::pin(Attempt::none()));
                        }
                        let free = if first.is_live() {
                            others.last_mut().map(Pin::as_mut)
                        } else {
                            Some(first.as_mut())
                        };
                        if let Some(free) = free {
                            free.start(order, admit(order, place, Instant::now()));
                        }
                        continue;
                    }
                    Next::Cancel(id) => {
                        for attempt in once(first.as_mut()).chain(others.iter_mut().map(Pin::as_mut)) {
                            attempt.cancel_if(id);
                        }
                        continue;
                    }
                    Next::Fail(place, error) => {
                        for attempt in once(first.as_mut()).chain(others.iter_mut().map(Pin::as_mut)) {
                            attempt.lose(|_| false);
                        }
                        deliver.take().into_iter().for_each(|deliver| deliver(place, Err(error.clone())));
                        return Poll::Ready(());
                    }
                    Next::Wait(until) => wake_at = earlier(wake_at, Some(until)),
                }
            }
            if winner.is_none() && poll_timer(timer.as_mut(), wake_at, cx).is_pending() {
                return Poll::Pending;
            }
        }
    })
    .await;
}

fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

fn poll_timer(mut timer: Pin<&mut Option<Sleep>>, until: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
    let Some(until) = until else { return Poll::Pending };
    match timer.as_mut().as_pin_mut() {
        Some(timer) if timer.deadline() == until => {}
        Some(timer) => timer.reset(until),
        None => timer.set(Some(sleep_until(until))),
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}
