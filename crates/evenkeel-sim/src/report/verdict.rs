//! The sentence that opens a report: how the config fared against the stock SDK.

use evenkeel_display::seconds;

use super::percent;
use crate::simulation::Score;

/// Compares the number of answers first. If that is equal, a clear difference in latency decides, and then one in
/// calls.
pub fn verdict(config: &Score, sdk: &Score) -> String {
    let answered = |score: &Score| format!("{} ({})", score.answered, percent(score.success_rate));
    let result =
        |wins| if wins { "This config beats the stock SDK" } else { "This config loses to the stock SDK" };
    let (requests, ours) = (config.requests, answered(config));
    if config.answered != sdk.answered {
        let result = result(config.answered > sdk.answered);
        return format!(
            "{result}: of {requests} requests it answered {ours}, and the SDK {}.",
            answered(sdk)
        );
    }

    let (our_calls, their_calls) = (config.calls_per_request, sdk.calls_per_request);
    let calls = format!("it made {our_calls:.2} calls per request, against the SDK's {their_calls:.2}");
    let (our_p99, their_p99) = (config.latency.p99, sdk.latency.p99);
    let time = format!("its p99 latency was {}, against the SDK's {}", seconds(our_p99), seconds(their_p99));
    if config.answered == 0 {
        return format!("This config answered nothing, and nor did the stock SDK: {calls}, and {time}.");
    }
    let both = format!("of {requests} requests both answered {ours}");
    if our_p99.max(their_p99) > 1.25 * our_p99.min(their_p99) + 0.5 {
        format!("{} on time: {both}, and {time}.", result(our_p99 < their_p99))
    } else if our_calls.max(their_calls) > 1.1 * our_calls.min(their_calls) {
        format!("{} on calls: {both}, and {calls}.", result(our_calls < their_calls))
    } else {
        format!("This config is level with the stock SDK: {both}, in about the same time and calls.")
    }
}
