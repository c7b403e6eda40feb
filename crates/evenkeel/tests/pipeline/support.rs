use std::sync::Mutex;
use std::time::Duration;

pub use evenkeel::ErrorKind::*;
use evenkeel::{Backoff, Error, ErrorKind, Pipeline, PipelineBuilder};
use tokio::time::{Instant, sleep};

pub use self::Step::*;

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The settings that users get, with the same jitter on every run.
pub fn policy(name: &str) -> PipelineBuilder {
    fastrand::seed(1);
    Pipeline::builder(name)
}

/// Three attempts, exactly a second apart, for tests that count calls and seconds.
pub fn fixed(name: &str) -> PipelineBuilder {
    policy(name).max_attempts(3).backoff(Backoff::constant(secs(1)).jitter(false))
}

pub fn once() -> PipelineBuilder {
    policy("main").max_attempts(1)
}

/// The kind of a failure, and the calls that were made for it.
pub fn failure<T>(result: Result<T, Error>) -> (ErrorKind, u32) {
    let error = result.map(drop).unwrap_err();
    (error.kind(), error.attempts())
}

/// What a provider does with one call. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Answer,
    AnswerIn(u64),
    Fail(ErrorKind),
    FailIn(u64, ErrorKind),
    /// Fails, and names a wait.
    Wait(ErrorKind, u64),
    Unreachable,
    Hang,
}

/// A provider that follows a script, and repeats its last step.
pub struct Llm {
    script: Vec<Step>,
    born: Instant,
    starts: Mutex<Vec<Duration>>,
}

impl Llm {
    pub fn new(script: impl Into<Vec<Step>>) -> Self {
        Self { script: script.into(), born: Instant::now(), starts: Mutex::default() }
    }

    pub async fn complete(&self) -> Result<(), Error> {
        let step = self.script[self.calls().min(self.script.len() - 1)];
        self.starts.lock().unwrap().push(self.born.elapsed());
        if let AnswerIn(time) | FailIn(time, _) = step {
            sleep(secs(time)).await;
        }
        match step {
            Answer | AnswerIn(_) => Ok(()),
            Fail(kind) | FailIn(_, kind) => Err(Error::new(kind, "scripted")),
            Wait(kind, wait) => Err(Error::new(kind, "scripted").with_retry_after(secs(wait))),
            Unreachable => Err(Error::new(Network, "connection refused").unsent()),
            Hang => std::future::pending().await,
        }
    }

    pub async fn through(&self, pipeline: &Pipeline) -> Result<(), Error> {
        pipeline.call(|| self.complete()).await
    }

    pub async fn sized(&self, pipeline: &Pipeline, tokens: u64) -> Result<(), Error> {
        pipeline.request().tokens(tokens).call(|_| self.complete()).await
    }

    pub fn calls(&self) -> usize {
        self.starts.lock().unwrap().len()
    }

    /// The whole second in which each call began.
    pub fn starts(&self) -> Vec<u64> {
        self.starts.lock().unwrap().iter().map(Duration::as_secs).collect()
    }

    /// The whole seconds since it was made.
    pub fn now(&self) -> u64 {
        self.born.elapsed().as_secs()
    }
}

/// One call that takes one step.
pub async fn play(pipeline: &Pipeline, step: Step) -> Result<(), Error> {
    Llm::new([step]).through(pipeline).await
}

pub async fn after<T>(seconds: u64, future: impl Future<Output = T>) -> T {
    sleep(secs(seconds)).await;
    future.await
}

/// Drops `future` while it is still running.
pub async fn hang_up_after(seconds: u64, future: impl Future) {
    assert!(tokio::time::timeout(secs(seconds), future).await.is_err(), "it ended by itself");
}
