//! Figures as people read them.

use std::time::Duration;

pub use crate::batch::words::{harmless, money};

/// `300 ms`, `1.25 s`, `38 s`, `4m 30s`.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{:.0} ms", seconds * 1000.0),
        ..120.0 => format!("{} s", (seconds * 100.0).round() / 100.0),
        _ => humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string(),
    }
}

/// Without the noise in a float's last digits.
pub fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
