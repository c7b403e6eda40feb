//! Heap allocations for each successful call.

use evenkeel_bench::{pipelines, retries, runtime};

const CALLS: u64 = 10_000;

fn main() {
    let runtime = runtime();
    for (group, contenders) in [("retry", retries()), ("pipeline", pipelines())] {
        for (name, run) in contenders {
            run(&runtime, 1);
            let counted = allocation_counter::measure(|| run(&runtime, CALLS));
            println!("{group}/{name}: {:.2} allocations a call", counted.count_total as f64 / CALLS as f64);
        }
    }
}
