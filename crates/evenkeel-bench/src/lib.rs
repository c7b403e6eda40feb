//! The contenders. Each wraps the same call, which is ready at once, so all that is measured is its own cost.

use std::hint::black_box;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use evenkeel::{Error, Pipeline, retry};
use tokio::runtime::{Builder, Runtime};
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

const TOTAL: Duration = Duration::from_secs(45);
const ATTEMPT: Duration = Duration::from_secs(20);

/// Makes the given number of calls, one after another. Threads that share it share its state.
pub type Contender = Box<dyn Fn(&Runtime, u64) + Sync>;

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

pub fn retries() -> [(&'static str, Contender); 2] {
    let ours = || retry(complete).max_attempts(4).when(Error::is_retryable);
    let backon = || complete.retry(ExponentialBuilder::default().with_max_times(3)).when(Error::is_retryable);
    [
        ("evenkeel", Box::new(move |runtime, calls| repeat(runtime, calls, ours))),
        ("backon", Box::new(move |runtime, calls| repeat(runtime, calls, backon))),
    ]
}

/// Total timeout, retry, concurrency limit, breaker and attempt timeout.
pub fn pipelines() -> [(&'static str, Contender); 2] {
    [("evenkeel", pipeline()), ("tower-resilience", five_layers())]
}

fn pipeline() -> Contender {
    // The defaults have all of them but the concurrency limit.
    let pipeline = Pipeline::builder("gpt-4o").concurrency(8, 32).build().unwrap();
    Box::new(move |runtime, calls| repeat(runtime, calls, || pipeline.call(complete)))
}

fn five_layers() -> Contender {
    let layers = ServiceBuilder::new()
        .layer(TimeLimiterLayer::builder().timeout_duration(TOTAL).build())
        .layer(RetryLayer::builder().max_attempts(4).build())
        .layer(BulkheadLayer::builder().max_concurrent_calls(8).build().unwrap())
        .layer(CircuitBreakerLayer::builder().build().unwrap())
        .layer(TimeLimiterLayer::builder().timeout_duration(ATTEMPT).build())
        .service(service_fn(|()| complete()));
    Box::new(move |runtime, calls| {
        let mut service = layers.clone();
        runtime.block_on(async {
            for _ in 0..calls {
                black_box(service.ready().await.unwrap().call(()).await.unwrap());
            }
        });
    })
}

async fn complete() -> Result<u64, Error> {
    black_box(Ok(7))
}

fn repeat<Fut: Future<Output = Result<u64, Error>>>(runtime: &Runtime, calls: u64, call: impl Fn() -> Fut) {
    runtime.block_on(async {
        for _ in 0..calls {
            black_box(call().await.unwrap());
        }
    });
}
