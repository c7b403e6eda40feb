//! When an attempt is overdue, and what becomes of it if the one that is started beside it wins.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::pipeline::Scope;
use crate::pipeline::history::Running;
use crate::policy::outage::{FailedCall, Symptom};
use crate::policy::silence::Overdue;

/// After this many usual answer times, a kept loser is dropped if its result is no longer needed or its permit is.
const KEPT_LOSER_PATIENCE: u32 = 16;

impl Scope {
    /// Why `running` is overdue, or else the earliest time at which it could be, if that is known.
    pub(in crate::pipeline) fn overdue(
        &self,
        running: Running,
        patience: Duration,
        now: Instant,
    ) -> Result<Overdue, Option<Instant>> {
        let state = self.adaptive_state.as_ref().ok_or(None)?.state.lock();
        let is_suspect = running.is_probe || state.outage.down().is_some();
        let overdue = state.silence.overdue(running.timing, is_suspect, patience, now);
        overdue.ok_or_else(|| state.silence.quiet_until(running.timing))
    }

    pub(in crate::pipeline) fn is_overtaken(&self, running: Running) -> bool {
        self.adaptive_state
            .as_ref()
            .is_some_and(|adaptive_state| adaptive_state.state.lock().silence.is_overtaken(running.timing))
    }

    pub(in crate::pipeline) fn allow_lost_race(&self, now: Instant) -> bool {
        self.adaptive_state
            .as_ref()
            .is_some_and(|adaptive_state| adaptive_state.state.lock().silence.allow_lost_race(now))
    }

    /// Counts a lost race against the deployment. Returns a [`KeptLoser`] if the loser should be left to finish.
    pub(in crate::pipeline) fn lose_race(
        self: &Arc<Self>,
        loser: Running,
        is_repeat: bool,
        can_be_left: bool,
        now: Instant,
    ) -> Option<KeptLoser> {
        let adaptive_state = self.adaptive_state.as_ref()?;
        let (is_kept, is_overtaken) = {
            let silence = &mut adaptive_state.state.lock().silence;
            (silence.lose_race(can_be_left, now), silence.is_overtaken(loser.timing))
        };
        let (symptom, pause) = (Symptom::Stalled, Duration::ZERO);
        self.record_failed_call(
            adaptive_state,
            FailedCall { symptom, is_repeat, is_overtaken, has_fallback: true, pause },
            now,
        );
        is_kept.then(|| KeptLoser { scope: self.clone(), loser, was_dropped: true })
    }
}

/// The loser of a race that is left to finish, to show whether its answer was long or its deployment slow.
pub(crate) struct KeptLoser {
    scope: Arc<Scope>,
    loser: Running,
    was_dropped: bool,
}

impl KeptLoser {
    /// Runs what is left of the loser, for as long as that is of use.
    pub(crate) async fn follow(mut self, is_stream: bool, mut rest: Pin<&mut impl Future<Output = ()>>) {
        let Some(adaptive_state) = self.scope.adaptive_state.clone() else { return };
        while timeout(Duration::from_secs(1), &mut rest).await.is_err() {
            let usual = adaptive_state.state.lock().silence.usual(is_stream, None);
            let is_old = self.loser.timing.sent_at.elapsed() > usual.saturating_mul(KEPT_LOSER_PATIENCE);
            if is_old && (!adaptive_state.is_down() || self.scope.target.has_queue()) {
                return;
            }
        }
        self.was_dropped = false;
    }
}

impl Drop for KeptLoser {
    fn drop(&mut self) {
        if let Some(adaptive_state) = &self.scope.adaptive_state {
            adaptive_state.state.lock().silence.release_kept_loser(self.was_dropped, Instant::now());
        }
    }
}
