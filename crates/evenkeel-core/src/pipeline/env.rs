//! The engine's sources of randomness and of the date, and its event listener.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Event;

type Listener = dyn Fn(&Event<'_>) + Send + Sync;

/// Everything that the engine takes from outside. A simulation replaces all of it.
#[derive(Clone, Default)]
pub struct Env {
    pub listener: Option<Arc<Listener>>,
    simulated: Option<Arc<Simulated>>,
}

struct Simulated {
    rng: Mutex<fastrand::Rng>,
    start: Instant,
    start_date: SystemTime,
}

impl Env {
    /// Draws from `seed`, and lets the date follow tokio's clock from `date`.
    pub fn simulate(&mut self, seed: u64, date: SystemTime) {
        let rng = Mutex::new(fastrand::Rng::with_seed(seed));
        self.simulated = Some(Arc::new(Simulated { rng, start: Instant::now(), start_date: date }));
    }

    /// Takes the clock and randomness from `outer`, and sends events to both listeners.
    pub fn within(self, outer: &Self) -> Self {
        let listener = match (self.listener, outer.listener.clone()) {
            (Some(inner), Some(outer)) => Some(Arc::new(move |event: &Event<'_>| {
                inner(event);
                outer(event);
            }) as Arc<Listener>),
            (inner, outer) => inner.or(outer),
        };
        Self { listener, simulated: outer.simulated.clone() }
    }

    /// A number in `[0, 1)`.
    pub(crate) fn draw(&self) -> f64 {
        self.simulated.as_ref().map_or_else(fastrand::f64, |simulated| simulated.rng.lock().f64())
    }

    pub fn date(&self) -> SystemTime {
        match &self.simulated {
            Some(simulated) => simulated.start_date + simulated.start.elapsed(),
            None => crate::time::wall_clock(),
        }
    }

    pub fn emit<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(listener) = &self.listener {
            listener(&event());
        }
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").finish_non_exhaustive()
    }
}
