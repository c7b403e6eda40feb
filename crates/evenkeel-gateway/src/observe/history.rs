//! Keeps counts for the last five minutes, in steps of two seconds.

use std::collections::VecDeque;
use std::time::Duration;

pub(super) const STEP: Duration = Duration::from_secs(2);
pub(super) const STEPS: usize = 150;

#[derive(Clone)]
pub(super) struct History<T> {
    /// Oldest first, and none from before the gateway started.
    steps: VecDeque<T>,
    /// How many steps there have ever been.
    count: u64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { steps: VecDeque::with_capacity(STEPS), count: 0 }
    }
}

impl<T: Default> History<T> {
    /// Moves on to the step that holds `uptime`, and gives it.
    pub(super) fn at(&mut self, uptime: Duration) -> &mut T {
        let count = self.count.max(uptime.as_secs() / STEP.as_secs() + 1);
        for _ in 0..(count - self.count).min(STEPS as u64) {
            if self.steps.len() == STEPS {
                self.steps.pop_front();
            }
            self.steps.push_back(T::default());
        }
        self.count = count;
        let newest = self.steps.len() - 1;
        &mut self.steps[newest]
    }

    pub(super) fn steps(&self) -> &VecDeque<T> {
        &self.steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_steps_are_empty_and_old_ones_are_forgotten() {
        let mut history = History::<u32>::default();
        for second in [0, 1, 6] {
            *history.at(Duration::from_secs(second)) += 1;
        }
        assert_eq!(history.steps(), &[2, 0, 0, 1]);

        history.at(Duration::from_secs(301));
        assert_eq!((history.steps().len(), history.steps().iter().sum()), (STEPS, 1));
        history.at(Duration::from_secs(86_400 * 365));
        assert_eq!((history.steps().len(), history.steps().iter().sum()), (STEPS, 0));
    }
}
