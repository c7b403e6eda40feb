//! Keeps a scope's pause, parking and breaker in step with the fleet's.

use tokio::time::Instant;

use crate::fleet::{Gate, GateSubscription};
use crate::pipeline::{BreakerState, Scope, Target};
use crate::policy::gate::Change;
use crate::policy::outage::Symptom;

/// The URL is part of a scope's name, so that a deployment that is pointed elsewhere starts afresh.
pub(in crate::pipeline) fn watch(
    target: &Target,
    model: &str,
    tenant: u128,
) -> Option<Box<GateSubscription>> {
    let fleet = target.limits.fleet()?.fleet();
    let (url, tenant) = (target.base_url.as_deref().unwrap_or_default(), tenant.to_le_bytes());
    let scope = [target.name.as_bytes(), url.as_bytes(), model.as_bytes(), &tenant];
    Some(Box::new(match &target.quota {
        Some(quota) => GateSubscription::new(fleet, &[quota.name.as_bytes(), &tenant], &scope),
        None => GateSubscription::new(fleet, &scope, &scope),
    }))
}

impl Scope {
    /// Applies what other members have published. It sends nothing to the server.
    #[inline]
    pub(in crate::pipeline) fn sync_from_fleet(&self, now: Instant) {
        if let Some(watch) = &self.watch {
            self.catch_up(watch, now);
        }
    }

    fn catch_up(&self, watch: &GateSubscription, now: Instant) {
        for (gate, until) in watch.updates() {
            if gate == Gate::Breaker && self.target.settings.wait_out().is_some() {
                self.apply_shared_outage(until, now);
                continue;
            }
            let old = self.blocked_until(gate);
            let change = match until {
                Some(_) if gate == Gate::Breaker && !self.target.settings.breaker.enabled => None,
                Some(until) if until > now && Some(until) > old => {
                    self.block(gate, until);
                    (old <= Some(now)).then(|| Change::Tripped(until - now))
                }
                None if old.is_some() => {
                    self.open(gate);
                    Some(Change::Reset)
                }
                _ => None,
            };
            match gate {
                Gate::Pause => {}
                Gate::Parking => self.announce(change, BreakerState::Parked),
                Gate::Breaker => self.announce(change, BreakerState::Open),
            }
        }
    }

    fn apply_shared_outage(&self, until: Option<Instant>, now: Instant) {
        let Some(adaptive_state) = &self.adaptive_state else { return };
        match until {
            Some(until) if until > now && adaptive_state.state.lock().outage.hear(until, now) => {
                self.announce_outage(Symptom::Errors, until - now);
            }
            None if adaptive_state.state.lock().outage.end() => self.announce_recovery(now),
            _ => {}
        }
    }

    /// Tells the fleet that the deployment is down until at least `until`, or is well again.
    pub(in crate::pipeline) fn share_outage(&self, until: Option<Instant>, now: Instant) {
        if let Some(watch) = self.watch.as_ref().filter(|_| until.is_none_or(|until| until > now)) {
            watch.announce(Gate::Breaker, until, now);
        }
    }

    pub(in crate::pipeline) fn share_pause(&self, now: Instant) {
        self.publish_gate(Gate::Pause, None, now);
    }

    pub(in crate::pipeline) fn share_parking(&self, change: Option<Change>, now: Instant) {
        self.publish_gate(Gate::Parking, change, now);
    }

    pub(in crate::pipeline) fn share_breaker(&self, change: Change, now: Instant) {
        self.publish_gate(Gate::Breaker, Some(change), now);
    }

    /// Publishes the state of `gate` after a call that may have changed it.
    fn publish_gate(&self, gate: Gate, change: Option<Change>, now: Instant) {
        let Some(watch) = &self.watch else { return };
        let until = self.blocked_until(gate).filter(|&until| until > now);
        if until.is_some() || change == Some(Change::Reset) {
            watch.announce(gate, until, now);
        }
    }

    pub(in crate::pipeline) fn reset_fleet(&self) {
        if let Some(watch) = &self.watch {
            Gate::ALL.into_iter().for_each(|gate| watch.announce(gate, None, Instant::now()));
        }
    }

    fn blocked_until(&self, gate: Gate) -> Option<Instant> {
        match gate {
            Gate::Pause => self.account.state.lock().paused_until,
            Gate::Parking => self.account.state.lock().parking.gate.tripped_until(),
            Gate::Breaker => self.record.lock().breaker.gate.tripped_until(),
        }
    }

    fn block(&self, gate: Gate, until: Instant) {
        match gate {
            Gate::Pause => self.account.pause(until),
            Gate::Parking => self.account.state.lock().parking.gate.trip(until),
            Gate::Breaker => self.record.lock().breaker.gate.trip(until),
        }
    }

    fn open(&self, gate: Gate) {
        match gate {
            Gate::Pause => self.account.state.lock().paused_until = None,
            Gate::Parking => self.account.state.lock().parking.reset(),
            Gate::Breaker => self.record.lock().breaker.reset(),
        }
    }
}
