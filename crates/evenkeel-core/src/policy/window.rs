//! A sliding window of counts.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::after;

const SLICES: usize = 10;

/// Counts over a sliding span of time, which moves on a tenth at a time.
#[derive(Debug)]
pub(crate) struct Window<T> {
    slices: [T; SLICES],
    slice: Duration,
    newest_ends: Option<Instant>,
}

impl<T: Copy + Default> Window<T> {
    pub(crate) fn new(span: Duration) -> Self {
        Self { slices: [T::default(); SLICES], slice: span / SLICES as u32, newest_ends: None }
    }

    /// The counts, newest first, with all that is older than the span forgotten.
    #[inline]
    pub(crate) fn at(&mut self, now: Instant) -> &mut [T; SLICES] {
        if self.newest_ends <= Some(now) {
            self.slide(now);
        }
        &mut self.slices
    }

    #[cold]
    fn slide(&mut self, now: Instant) {
        for _ in 0..SLICES {
            match self.newest_ends {
                Some(end) if now < end => return,
                Some(end) => self.newest_ends = Some(after(end, self.slice)),
                None => break,
            }
            self.slices.rotate_right(1);
            self.slices[0] = T::default();
        }
        self.slices = [T::default(); SLICES];
        self.newest_ends = Some(after(now, self.slice));
    }

    pub(crate) fn clear(&mut self) {
        self.newest_ends = None;
    }
}
