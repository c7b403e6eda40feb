//! Harm that no retry mends: streams that break after their first token, and answers that crawl.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::{STRIKES, Symptom, Trouble};

/// Clean answers in a row that wipe the record.
const CLEAN_RUN: u32 = 20;
/// Streams that break within this time of each other have met one event, such as a restart.
const ONE_INSTANT: Duration = Duration::from_millis(100);
/// An answer crawls when each of its tokens takes this many times as long as is usual.
const CRAWL_FACTOR: f32 = 3.0;
pub(super) const CRAWLS_IN_A_ROW: u32 = 4;

/// The harm that a deployment, or one class there, has done since its last long clean run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Harm {
    cuts: u32,
    last_cut: Option<Instant>,
    /// A bit for each class that has been harmed.
    pub(super) classes: u32,
    clean: u32,
    /// While it is set, the deployment is the last resort.
    pub(super) trouble: Option<Trouble>,
}

impl Harm {
    /// True if streams have now been cut often enough.
    pub(super) fn cut(&mut self, class: usize, now: Instant) -> bool {
        if self.last_cut.is_none_or(|at| now - at > ONE_INSTANT) {
            self.last_cut = Some(now);
            self.cuts = self.cuts.saturating_add(1);
        }
        self.classes |= 1 << class;
        self.clean = 0;
        self.cuts >= STRIKES
    }

    /// A stream that seemed to have stalled has gone on to its end.
    pub(super) fn withdraw_cut(&mut self) {
        self.cuts = self.cuts.saturating_sub(1);
        self.trouble.take_if(|trouble| trouble.symptom == Symptom::CutStreams && self.cuts < STRIKES);
    }

    pub(super) fn distrust(&mut self, symptom: Symptom, now: Instant) {
        let trouble = self.trouble.get_or_insert_with(|| Trouble::new(symptom, Duration::ZERO, now));
        trouble.symptom = symptom;
        trouble.last_news = now;
        self.clean = 0;
    }

    /// Whether a stream is held back until it is whole. A backup must not cost an answer, so there one cut is enough.
    /// A copy is there to show a clean answer, so it is read to its end whatever the harm was.
    #[inline]
    pub(super) fn holds_stream(&self, is_backup: bool, is_copy: bool) -> bool {
        (is_backup && self.cuts > 0)
            || self.trouble.is_some_and(|trouble| trouble.symptom == Symptom::CutStreams || is_copy)
    }

    /// Whether it concerns a call. Cuts say nothing about plain calls.
    pub(super) fn concerns(&self, is_stream: bool) -> bool {
        is_stream || self.trouble.is_some_and(|trouble| trouble.symptom == Symptom::Slow)
    }

    /// True if that has ended the distrust.
    #[inline]
    pub(super) fn serve_well(&mut self, is_stream: bool, now: Instant) -> bool {
        (self.cuts > 0 || self.trouble.is_some()) && self.concerns(is_stream) && self.lengthen_clean_run(now)
    }

    fn lengthen_clean_run(&mut self, now: Instant) -> bool {
        self.clean += 1;
        // The longer the run, the sooner it is worth another copy.
        if let Some(trouble) = &mut self.trouble {
            trouble.next_probe = now + (trouble.next_probe - now) / (self.clean * self.clean);
        }
        self.clean >= CLEAN_RUN && std::mem::take(self).trouble.is_some()
    }
}

/// The usual time for each token of an answer, which tells a long answer from a slow deployment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    log_mean: f32,
    samples: u32,
}

impl Pace {
    pub(super) fn crawls(&self, seconds_a_token: f32) -> bool {
        self.samples >= 5 && seconds_a_token > CRAWL_FACTOR * self.log_mean.exp()
    }

    pub(super) fn note(&mut self, seconds_a_token: f32) {
        self.samples = (self.samples + 1).min(64);
        self.log_mean += (seconds_a_token.max(1e-9).ln() - self.log_mean) / self.samples as f32;
    }
}
