//! The time for each successful call.
#![expect(clippy::disallowed_methods, reason = "a benchmark measures real time")]

use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use evenkeel_bench::{Contender, pipelines, retries, runtime};

/// The time until each of `threads` has made `calls`.
fn time(run: &Contender, threads: usize, calls: u64) -> Duration {
    let runtimes: Vec<_> = (0..threads).map(|_| runtime()).collect();
    let start = Instant::now();
    thread::scope(|scope| {
        for runtime in &runtimes[1..] {
            scope.spawn(move || run(runtime, calls));
        }
        run(&runtimes[0], calls);
    });
    start.elapsed()
}

fn success(criterion: &mut Criterion) {
    for (group, threads, contenders) in
        [("retry", 1, retries()), ("pipeline", 1, pipelines()), ("two_threads", 2, pipelines())]
    {
        let mut group = criterion.benchmark_group(group);
        for (name, run) in contenders {
            group.bench_function(name, |bencher| bencher.iter_custom(|calls| time(&run, threads, calls)));
        }
    }
}

criterion_group!(benches, success);
criterion_main!(benches);
