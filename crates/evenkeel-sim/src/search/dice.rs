//! The kinds of random draw that an incident is made with.

use fastrand::Rng;

pub struct Dice(Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.0.f64() < share
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.usize(..count)
    }

    pub fn between(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * self.0.f64()
    }

    /// Each order of magnitude is as likely as any other.
    pub fn scale(&mut self, least: f64, most: f64) -> f64 {
        self.between(least.ln(), most.ln()).exp()
    }

    /// One of the choices, each of which follows its weight.
    pub fn pick<T: Copy, const N: usize>(&mut self, choices: [(u32, T); N]) -> T {
        let mut draw = self.0.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
        for (weight, choice) in choices {
            match draw.checked_sub(weight) {
                Some(rest) => draw = rest,
                None => return choice,
            }
        }
        choices[0].1
    }
}

/// A time as a scenario file gives it, quotes included.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("\"{:.0}ms\"", (seconds * 1000.0).max(1.0)),
        ..20.0 => format!("\"{seconds:.1}s\""),
        _ => format!("\"{seconds:.0}s\""),
    }
}

/// A count of at least one.
pub fn count(amount: f64) -> u64 {
    (amount.round() as u64).max(1)
}
