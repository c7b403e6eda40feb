//! What is normal for a deployment: how long its answers take, and how long each token of them does.

use std::time::Duration;

/// No call is overdue sooner than this, however quick the deployment is.
pub(crate) const SHORTEST_USUAL: Duration = Duration::from_secs(2);
/// Fewer answers than this say too little about the slowest.
const FEWEST_ANSWERS: u32 = 5;
/// The slowest answer is kept for each block, so that the last 200 to 225 take nine numbers.
const BLOCKS: usize = 9;
const BLOCK_SIZE: u32 = 25;
/// An answer is slow when each of its tokens took this many times as long as is typical.
const SLOW_FACTOR: f32 = 3.0;

/// The recent answers of one kind, plain or streamed.
#[derive(Debug, Default)]
pub(crate) struct Baseline {
    slowest: [f32; BLOCKS],
    answers: u32,
    /// A running mean of the logarithm of seconds for each token, which a few odd answers hardly move.
    log_pace: f32,
    paces: u32,
}

impl Baseline {
    /// Notes the time to an answer, or to a stream's first token.
    pub(crate) fn note_time(&mut self, took: Duration) {
        let block = &mut self.slowest[(self.answers / BLOCK_SIZE) as usize % BLOCKS];
        let earlier = if self.answers.is_multiple_of(BLOCK_SIZE) { 0.0 } else { *block };
        *block = earlier.max(took.as_secs_f32());
        // It wraps by whole laps, and never back to looking new.
        let lap = BLOCKS as u32 * BLOCK_SIZE;
        self.answers = if self.answers + 1 == 2 * lap { lap } else { self.answers + 1 };
    }

    /// Notes a whole answer's seconds for each token.
    pub(crate) fn note_pace(&mut self, pace: f32) {
        self.paces = (self.paces + 1).min(32);
        self.log_pace += (pace.max(1e-9).ln() - self.log_pace) / self.paces as f32;
    }

    pub(crate) fn is_slow(&self, pace: f32) -> bool {
        self.paces >= FEWEST_ANSWERS && pace > SLOW_FACTOR * self.log_pace.exp()
    }

    pub(crate) fn forget_pace(&mut self) {
        self.paces = 0;
    }

    pub(crate) fn is_known(&self) -> bool {
        self.answers >= FEWEST_ANSWERS
    }

    /// Twice the slowest recent answer.
    pub(crate) fn usual(&self) -> Duration {
        let slowest = self.slowest.into_iter().fold(0.0, f32::max);
        crate::time::seconds(2.0 * f64::from(slowest)).max(SHORTEST_USUAL)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_long_answer_is_not_a_slow_one() {
        let mut baseline = Baseline::default();
        assert!(!baseline.is_slow(1.0), "nothing is slow before anything is known");
        (0..5).for_each(|_| baseline.note_pace(0.02));
        assert_eq!([baseline.is_slow(0.05), baseline.is_slow(0.07)], [false, true]);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn usual_is_twice_the_slowest_of_about_the_last_200(seconds in prop::collection::vec(0..3000u64, 1..1200)) {
            let mut baseline = Baseline::default();
            seconds.iter().for_each(|&took| baseline.note_time(Duration::from_secs(took)));
            let twice_slowest = |last| (2 * seconds.iter().rev().take(last).max().unwrap()).max(2);
            prop_assert!((twice_slowest(200)..=twice_slowest(225)).contains(&baseline.usual().as_secs()));
            prop_assert_eq!(baseline.is_known(), seconds.len() >= 5);
        }
    }
}
