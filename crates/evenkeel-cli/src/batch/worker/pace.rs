//! How many calls to keep open. The router already paces by rates and the provider's headers; this finds the
//! limit of a provider that gives neither, by widening until refusals or latency say stop.

use std::time::Duration;

const FIRST_WIDTH: usize = 4;
/// Fewer answers than this say too little about latency.
const SMALLEST_ROUND: usize = 8;
/// Latency that grows by fewer seconds than this is our own scheduling, not a queue at the provider.
const SLACK: f64 = 0.02;

pub struct Pace {
    width: usize,
    most: usize,
    /// A concurrency that the operator chose is not second-guessed by latency.
    is_configured: bool,
    is_doubling: bool,
    /// The best mean latency of any round: that of a provider with no queue.
    unloaded: f64,
    /// The width and latency from which latency last began to narrow us.
    retreat: Option<(usize, f64)>,
    round: Round,
}

/// The calls that were started at one width. Earlier ones say nothing about it.
#[derive(Default)]
struct Round {
    number: u64,
    answers: usize,
    refusals: usize,
    seconds: f64,
    squared_seconds: f64,
}

impl Round {
    /// The mean latency, and twice its standard error. Answers differ so much in length that without the margin one
    /// lucky round would make all the others look like queueing.
    fn latency(&self) -> (f64, f64) {
        let answers = self.answers as f64;
        let mean = self.seconds / answers;
        let variance = (self.squared_seconds / answers - mean * mean).max(0.0);
        (mean, 2.0 * (variance / (answers - 1.0)).sqrt())
    }
}

impl Pace {
    pub fn new(configured: Option<usize>, most: usize) -> Self {
        let most = configured.unwrap_or(most).max(1);
        Self {
            width: configured.unwrap_or(FIRST_WIDTH).clamp(1, most),
            most,
            is_configured: configured.is_some(),
            is_doubling: true,
            unloaded: f64::INFINITY,
            retreat: None,
            round: Round::default(),
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// To be noted when a call starts, and handed back when it ends.
    pub fn round(&self) -> u64 {
        self.round.number
    }

    pub fn answered(&mut self, round: u64, latency: Duration) {
        if round != self.round.number {
            return;
        }
        self.round.answers += 1;
        self.round.seconds += latency.as_secs_f64();
        self.round.squared_seconds += latency.as_secs_f64().powi(2);
        if self.round.answers >= self.width.max(SMALLEST_ROUND) {
            let width = self.width_after_round();
            self.begin_round(width);
        }
    }

    /// A stray refusal only stops growth, because providers refuse some calls at any load.
    pub fn refused(&mut self, round: u64) {
        if round != self.round.number {
            return;
        }
        self.round.refusals += 1;
        if self.round.refusals >= (self.width / 8).max(2) {
            // Nothing got through, so this is an outage, and says nothing about the pace after it.
            self.is_doubling = self.round.answers == 0 && self.width <= 2;
            self.begin_round(self.narrower());
        }
    }

    fn width_after_round(&mut self) -> usize {
        let (latency, margin) = self.round.latency();
        self.unloaded = self.unloaded.min(latency + margin);
        let is_over = |factor| !self.is_configured && latency - margin > self.unloaded * factor + SLACK;
        let (is_strained, is_queueing) = (is_over(1.4), is_over(2.0));
        self.is_doubling &= !is_strained;
        if !is_queueing {
            self.retreat = None;
            // Strain only slows growth. It may be longer answers, and those would hold the width for good.
            let share = if is_strained { 16 } else { 8 };
            let step = if self.is_doubling { self.width } else { (self.width / share).max(1) };
            return if self.round.refusals > 0 { self.width } else { self.width + step };
        }
        let (width, before) = *self.retreat.get_or_insert((self.width, latency));
        if self.width <= width.div_ceil(2) && latency > before * 0.8 {
            // Half the calls are no quicker, so the queue is not of our making: the work itself is slower now.
            (self.unloaded, self.retreat) = (latency + margin, None);
            return width;
        }
        self.narrower()
    }

    fn narrower(&self) -> usize {
        self.width * 3 / 4
    }

    fn begin_round(&mut self, width: usize) {
        self.width = width.clamp(1, self.most);
        self.round = Round { number: self.round.number + 1, ..Round::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths over the later half of 20,000 calls. `provider` gives a latency in seconds, or refuses.
    fn settle(
        pace: &mut Pace,
        provider: impl Fn(usize, &mut fastrand::Rng) -> Option<f64>,
    ) -> (usize, usize) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut widths = Vec::new();
        for _ in 0..20_000 {
            match provider(pace.width(), &mut rng) {
                Some(seconds) => {
                    pace.answered(pace.round(), Duration::from_secs_f64(seconds * (0.5 + rng.f64())))
                }
                None => pace.refused(pace.round()),
            }
            widths.push(pace.width());
        }
        (*widths[10_000..].iter().min().unwrap(), *widths[10_000..].iter().max().unwrap())
    }

    #[test]
    fn a_provider_with_room_is_used_to_the_full() {
        assert_eq!(settle(&mut Pace::new(None, 256), |_, _| Some(1.0)), (256, 256));
    }

    #[test]
    fn a_provider_that_queues_is_kept_busy_and_no_more() {
        let (least, most) =
            settle(&mut Pace::new(None, 256), |width, _| Some((width as f64 / 20.0).max(1.0)));
        // Latency doubles at 40, and it takes a little more to be sure of that.
        assert!(least >= 20 && most <= 52, "{least} to {most}");
    }

    #[test]
    fn a_provider_that_refuses_is_held_near_its_limit() {
        let limited = |width, rng: &mut fastrand::Rng| (rng.usize(..width) < 20).then_some(1.0);
        let (least, most) = settle(&mut Pace::new(None, 256), limited);
        assert!(least >= 12 && most <= 28, "{least} to {most}");
    }

    #[test]
    fn answers_of_very_different_lengths_are_not_taken_for_a_queue() {
        for seed in 0..20 {
            let (mut pace, mut rng) = (Pace::new(None, 256), fastrand::Rng::with_seed(seed));
            for _ in 0..5000 {
                pace.answered(
                    pace.round(),
                    Duration::from_secs(if rng.u8(..4) == 0 { 10 } else { rng.u64(1..4) }),
                );
            }
            assert!(pace.width() >= 128, "seed {seed}: {}", pace.width());
        }
    }

    #[test]
    fn the_width_is_regained_after_an_outage_although_the_work_is_a_little_slower() {
        let mut pace = Pace::new(None, 256);
        settle(&mut pace, |_, _| Some(1.0));
        settle(&mut pace, |_, _| None);
        assert_eq!(settle(&mut pace, |_, _| Some(1.8)), (256, 256));
    }

    #[test]
    fn slower_work_is_not_taken_for_a_queue() {
        let mut pace = Pace::new(None, 256);
        settle(&mut pace, |_, _| Some(1.0));
        assert_eq!(settle(&mut pace, |_, _| Some(10.0)), (256, 256));
    }

    #[test]
    fn a_configured_concurrency_is_regained_after_an_outage_whatever_the_latency() {
        let mut pace = Pace::new(Some(300), 256);
        assert_eq!(settle(&mut pace, |_, _| None), (1, 1));
        assert_eq!(settle(&mut pace, |width, _| Some(width as f64)), (300, 300));
    }
}
