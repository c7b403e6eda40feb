//! Formats numbers, money, times and untrusted text for the terminal.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

use std::time::Duration;

use indicatif::HumanCount;

pub fn count(number: i64) -> String {
    HumanCount(number.max(0).unsigned_abs()).to_string()
}

/// `1 line`, `2,000 lines`.
pub fn counted(number: i64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn money(dollars: f64) -> String {
    let places = match dollars {
        0.0 | 1.0.. => 2,
        0.0001.. => 4,
        _ => 6,
    };
    format!("${dollars:.places$}")
}

/// The two largest units, rounded up to a second.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs_f64().ceil() as u64;
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Quoted where a shell needs it.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@,+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Shortens text from a file or a provider, and removes the characters that could control a terminal.
pub fn harmless(text: &str) -> String {
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_cost_is_not_shown_as_nothing() {
        assert_eq!([0.0, 0.000_028, 0.36, 12.5].map(money), ["$0.00", "$0.000028", "$0.3600", "$12.50"]);
    }
}
