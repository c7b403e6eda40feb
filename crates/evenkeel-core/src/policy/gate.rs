//! The open, half-open and closed states of parking.

use std::time::Duration;

use tokio::time::Instant;

/// What callers are told to wait while a probe is out, whose end cannot be known.
const WHILE_PROBING: Duration = Duration::from_secs(1);

/// Refuses calls until a set time, then lets one probe through.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    tripped_until: Option<Instant>,
    probe_is_out: bool,
    /// Changes at each trip and reset, so that the outcomes of calls admitted before it are ignored.
    epoch: u32,
}

/// Proof that a call went through a gate. The default is what an [untouched](Gate::is_untouched) one gives.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    epoch: u32,
    pub(crate) is_probe: bool,
    /// The gate was shut, and the call went anyway because it had nowhere else to go.
    pub(crate) is_last_resort: bool,
}

impl Pass {
    pub(crate) const LAST_RESORT: Self = Self { epoch: u32::MAX, is_probe: false, is_last_resort: true };
}

impl Gate {
    /// How long a call must stay away, if it would be refused now.
    pub(crate) fn refusal(&self, now: Instant) -> Option<Duration> {
        match self.tripped_until? {
            until if now < until => Some(until - now),
            _ => self.probe_is_out.then_some(WHILE_PROBING),
        }
    }

    pub(crate) fn enter(&mut self, now: Instant) -> Result<Pass, Duration> {
        if let Some(wait) = self.refusal(now) {
            return Err(wait);
        }
        self.probe_is_out = self.tripped_until.is_some();
        Ok(Pass { epoch: self.epoch, is_probe: self.probe_is_out, is_last_resort: false })
    }

    /// Takes a pass back, freeing the probe's slot. False if the gate has changed since it was given.
    pub(crate) fn leave(&mut self, pass: Pass) -> bool {
        let current = pass.epoch == self.epoch;
        self.probe_is_out &= !(current && pass.is_probe);
        current
    }

    /// Refuses calls until `until`, or for longer if it already does.
    pub(crate) fn trip(&mut self, until: Instant) {
        self.set(self.tripped_until.max(Some(until)));
    }

    pub(crate) fn reset(&mut self) {
        self.set(None);
    }

    pub(crate) fn tripped_until(&self) -> Option<Instant> {
        self.tripped_until
    }

    /// Whether it is as it was when new.
    pub(crate) fn is_untouched(&self) -> bool {
        self.epoch == 0 && self.tripped_until.is_none()
    }

    fn set(&mut self, tripped_until: Option<Instant>) {
        *self = Self { tripped_until, probe_is_out: false, epoch: self.epoch.wrapping_add(1) };
    }
}

/// A change of a gate that operators should hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Tripped(Duration),
    Reset,
}
