//! How many calls to keep open. The router already paces by rates and the provider's headers; this finds the
//! limit of a provider that gives neither, by widening until refusals or latency say stop.

use std::time::Duration;

const FIRST_WIDTH: usize = 4;
/// Fewer answers than this say too little about latency.
const SMALLEST_ROUND: usize = 8;
/// Latency that grows by less than this is our own scheduling, not a queue at the provider.
const SLACK: Duration = Duration::from_millis(20);

pub struct Pace {
    width: usize,
    most: usize,
    /// A concurrency that the operator chose is not second-guessed by latency.
    is_configured: bool,
    is_doubling: bool,
    /// The best mean latency of any round: that of a provider with no queue.
    unloaded: Option<Duration>,
    /// The width and latency from which latency last began to narrow us.
    retreat: Option<(usize, Duration)>,
    round: Round,
}

/// The calls that were started at one width. Earlier ones say nothing about it.
#[derive(Default)]
struct Round {
    number: u64,
    answers: usize,
    refusals: usize,
    latency: Duration,
}

impl Pace {
    pub fn new(configured: Option<usize>, most: usize) -> Self {
        let most = configured.unwrap_or(most).max(1);
        Self {
            width: configured.unwrap_or(FIRST_WIDTH).clamp(1, most),
            most,
            is_configured: configured.is_some(),
            is_doubling: true,
            unloaded: None,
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
        self.round.latency = self.round.latency.saturating_add(latency);
        if self.round.answers >= self.width.max(SMALLEST_ROUND) {
            let mean = self.round.latency / self.round.answers as u32;
            let width = self.width_after(mean);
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

    fn width_after(&mut self, latency: Duration) -> usize {
        let unloaded = self.unloaded.map_or(latency, |best| best.min(latency));
        self.unloaded = Some(unloaded);
        let is_over = |factor| !self.is_configured && latency > unloaded.mul_f64(factor) + SLACK;
        let (is_strained, is_queueing) = (is_over(1.4), is_over(2.0));
        self.is_doubling &= !is_strained;
        if !is_queueing {
            self.retreat = None;
            let step = if self.is_doubling { self.width } else { (self.width / 8).max(1) };
            return if is_strained || self.round.refusals > 0 { self.width } else { self.width + step };
        }
        let (width, before) = *self.retreat.get_or_insert((self.width, latency));
        if self.width <= width.div_ceil(2) && latency > before.mul_f64(0.8) {
            // Half the calls are no quicker, so the queue is not of our making: the work itself is slower now.
            (self.unloaded, self.retreat) = (Some(latency), None);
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
        assert!(least >= 18 && most <= 45, "{least} to {most}");
    }

    #[test]
    fn a_provider_that_refuses_is_held_near_its_limit() {
        let limited = |width, rng: &mut fastrand::Rng| (rng.usize(..width) < 20).then_some(1.0);
        let (least, most) = settle(&mut Pace::new(None, 256), limited);
        assert!(least >= 12 && most <= 28, "{least} to {most}");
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
