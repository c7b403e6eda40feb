//! Keeps a scope's pause, parking and outage in step with the fleet's.

use tokio::time::Instant;

use crate::fleet::{Gate, GateSubscription};
use crate::pipeline::{KeyOwner, Scope, Target};
use crate::policy::gate::Change;
use crate::policy::health;

/// The URL is part of a scope's name, so that a deployment that is pointed elsewhere starts afresh.
pub(in crate::pipeline) fn watch(
    target: &Target,
    model: &str,
    owner: KeyOwner,
) -> Option<Box<dyn GateSubscription>> {
    let fleet = &target.limits.fleet.as_ref()?.fleet;
    let (url, owner) = (target.base_url.as_deref().unwrap_or_default(), owner.id().to_le_bytes());
    let scope = [target.name.as_bytes(), url.as_bytes(), model.as_bytes(), &owner];
    Some(match &target.quota {
        Some(quota) => fleet.subscribe(&[quota.name.as_bytes(), &owner], &scope),
        None => fleet.subscribe(&scope, &scope),
    })
}

impl Scope {
    /// Applies what other members have published. It sends nothing to the server.
    #[inline]
    pub(in crate::pipeline) fn sync_from_fleet(&self, now: Instant) {
        if let Some(watch) = &self.watch {
            self.catch_up(&**watch, now);
        }
    }

    fn catch_up(&self, watch: &dyn GateSubscription, now: Instant) {
        for (gate, until) in watch.updates() {
            match gate {
                Gate::Pause => match until {
                    Some(until) => self.account.pause(until),
                    None => self.account.state.lock().paused_until = None,
                },
                Gate::Headroom => {
                    self.learned.lock().queues.room.headroom.extend(until);
                    self.account.learned.state.lock().headroom.extend(until);
                }
                Gate::Parking => self.apply_shared_parking(until, now),
                Gate::Breaker => {
                    let change = self.learn(now, |health, settings| health.hear(until, settings, now));
                    change.into_iter().for_each(|change| self.announce(change));
                }
            }
        }
    }

    fn apply_shared_parking(&self, until: Option<Instant>, now: Instant) {
        let mut account = self.account.state.lock();
        let old = account.parking.gate.tripped_until();
        let change = match until {
            Some(until) if until > now && Some(until) > old => {
                account.parking.gate.trip(until);
                (old <= Some(now)).then(|| Change::Tripped(until - now))
            }
            None if old.is_some() => {
                account.parking.reset();
                Some(Change::Reset)
            }
            _ => None,
        };
        drop(account);
        self.announce_parking(change);
    }

    /// Tells the fleet that the whole deployment is down until its next probe, or is well again.
    pub(in crate::pipeline) fn share_health(&self, change: health::Change, now: Instant) {
        match (&self.watch, change) {
            (Some(watch), health::Change::StillDown(until)) if until > now => {
                watch.announce(Gate::Breaker, Some(until), now)
            }
            (Some(watch), health::Change::Recovered(None)) => watch.announce(Gate::Breaker, None, now),
            _ => {}
        }
    }

    /// Tells the fleet's low calls to leave room. Callers' own keys are too many to tell it of.
    pub(in crate::pipeline) fn share_headroom(&self, until: Instant, now: Instant) {
        if let Some(watch) = self.watch.as_ref().filter(|_| !self.owner.is_caller()) {
            watch.announce(Gate::Headroom, Some(until), now);
        }
    }

    pub(in crate::pipeline) fn share_pause(&self, now: Instant) {
        if let Some((watch, left)) = self.watch.as_ref().zip(self.account.pause_left(now)) {
            watch.announce(Gate::Pause, Some(now + left), now);
        }
    }

    pub(in crate::pipeline) fn share_parking(&self, change: Option<Change>, now: Instant) {
        let Some(watch) = &self.watch else { return };
        let until = self.account.state.lock().parking.gate.tripped_until().filter(|&until| until > now);
        if until.is_some() || change == Some(Change::Reset) {
            watch.announce(Gate::Parking, until, now);
        }
    }

    pub(in crate::pipeline) fn reset_fleet(&self) {
        if let Some(watch) = &self.watch {
            Gate::ALL.into_iter().for_each(|gate| watch.announce(gate, None, Instant::now()));
        }
    }
}
