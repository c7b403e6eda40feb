use std::sync::Arc;
use std::time::Duration;

pub use evenkeel::ErrorKind::*;
use evenkeel::{Error, ErrorKind, Usage};
pub use evenkeel::{Fleet, Pipeline, PipelineBuilder};
pub use evenkeel_testkit::Redis;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

pub const PREFIX: &str = "evenkeel:v1:{default}:";

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Waits for something that is sure to happen, however loaded the machine is.
pub async fn until(what: &str, mut has_happened: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if has_happened() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("waited a minute for {what}");
}

/// One attempt for each call, at a deployment named `main`.
pub fn policy() -> PipelineBuilder {
    Pipeline::builder("main").max_attempts(1)
}

pub struct Member {
    pub fleet: Fleet,
    pub pipeline: Pipeline,
}

impl Member {
    pub fn of(fleet: Fleet, policy: PipelineBuilder) -> Self {
        Self { pipeline: policy.fleet(&fleet).build().unwrap(), fleet }
    }

    pub async fn join(redis: &Redis, policy: PipelineBuilder) -> Self {
        Self::of(Fleet::builder(redis.url()).build().unwrap(), policy).connected().await
    }

    pub async fn connected(self) -> Self {
        until("a connection", || self.fleet.is_connected()).await;
        self
    }

    pub async fn call(&self) -> Result<(), Error> {
        self.pipeline.call(async || Ok(())).await
    }

    /// Makes a call that the provider fails.
    pub async fn fail(&self, error: Error) {
        let failed = self.pipeline.call(async || Err::<(), _>(error.clone())).await;
        assert_eq!(failed.unwrap_err().attempts(), 1);
    }
}

/// Members that all know how many they are.
pub async fn members<const N: usize>(redis: &Redis, policy: impl Fn() -> PipelineBuilder) -> [Member; N] {
    let members = [(); N].map(|()| Member::of(Fleet::builder(redis.url()).build().unwrap(), policy()));
    regrouped(&members).await;
    members
}

pub async fn regrouped(members: &[Member]) {
    let is_in =
        |member: &Member| member.fleet.is_connected() && member.fleet.members() as usize == members.len();
    until("every member to join", || members.iter().all(is_in)).await;
}

pub async fn cut_off(members: &[Member]) {
    until("every member to notice", || members.iter().all(|member| !member.fleet.is_connected())).await;
}

/// Waits until the fleet's line for `main` is `length` calls long.
pub async fn line_is(redis: &Redis, length: usize) {
    let key = format!("{PREFIX}queue:main");
    until("the line", || redis.command(&["ZCARD", &key]) == length.to_string()).await;
}

/// The kind of a failure that no provider was called for.
pub fn refusal<T>(result: Result<T, Error>) -> ErrorKind {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.attempts(), 0, "{error}");
    error.kind()
}

/// A provider that answers only when it is told to. Each call may use 3 + 7 tokens, and uses 3 + 1.
#[derive(Clone)]
pub struct Llm {
    answers: Arc<Semaphore>,
    log: Arc<Mutex<Log>>,
}

#[derive(Clone, Default)]
pub struct Log {
    pub running: usize,
    pub peak: usize,
    /// The number of each call, in the order of arrival.
    pub order: Vec<usize>,
    made: usize,
}

pub type Calls = Vec<JoinHandle<Result<(), Error>>>;

struct Running(Arc<Mutex<Log>>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().running -= 1;
    }
}

impl Llm {
    pub fn new() -> Self {
        Self { answers: Arc::new(Semaphore::new(0)), log: Arc::default() }
    }

    pub fn start(&self, member: &Member, calls: usize) -> Calls {
        let start = |_| {
            let (llm, pipeline, mut log) = (self.clone(), member.pipeline.clone(), self.log.lock());
            log.made += 1;
            let number = log.made;
            tokio::spawn(async move {
                let (llm, request) = (&llm, pipeline.request().tokens(3).max_output_tokens(7));
                request.call(|attempt| llm.complete(number, attempt)).await
            })
        };
        (0..calls).map(start).collect()
    }

    async fn complete(&self, number: usize, attempt: evenkeel::Attempt) -> Result<(), Error> {
        let _running = {
            let mut log = self.log.lock();
            log.running += 1;
            log.peak = log.peak.max(log.running);
            log.order.push(number);
            Running(self.log.clone())
        };
        tokio::task::yield_now().await;
        drop(self.answers.acquire().await);
        attempt.report_usage(Usage::new(3, 1));
        Ok(())
    }

    pub fn log(&self) -> Log {
        self.log.lock().clone()
    }

    pub async fn runs(&self, calls: usize) {
        until("calls to run", || self.log().running == calls).await;
    }

    /// Answers every call from now on, and counts those of `calls` that got through.
    pub async fn answer(&self, calls: impl IntoIterator<Item = Calls>) -> usize {
        self.answers.close();
        let results = futures_util::future::join_all(calls.into_iter().flatten()).await;
        results.into_iter().filter(|result| matches!(result, Ok(Ok(())))).count()
    }
}
