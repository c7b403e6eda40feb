//! `retry_if`, over an error type that is not ours.

use std::future::ready;
use std::num::ParseIntError;
use std::time::Duration;

use evenkeel::retry_if;
use tokio::time::Instant;

#[derive(Debug, PartialEq)]
enum AppError {
    Busy(Option<Duration>),
    Parse,
}

impl From<ParseIntError> for AppError {
    fn from(_: ParseIntError) -> Self {
        Self::Parse
    }
}

impl AppError {
    fn is_temporary(&self) -> bool {
        matches!(self, Self::Busy(_))
    }

    fn wait(&self) -> Option<Duration> {
        if let Self::Busy(wait) = self { *wait } else { None }
    }
}

#[tokio::test(start_paused = true)]
async fn question_marks_and_borrows_work_in_a_spawned_task() {
    let task = tokio::spawn(async {
        let replies = parking_lot::Mutex::new(vec![Ok("17"), Err(AppError::Busy(None))]);
        let fetch = || ready(replies.lock().pop().unwrap());
        let mut log = Vec::new();
        let number = retry_if(|| async { Ok(fetch().await?.parse::<u32>()?) }, AppError::is_temporary)
            .fixed_delay(Duration::from_secs(2))
            .on_retry(|event| log.push((event.error().is_temporary(), event.delay())))
            .await;
        (number, log)
    });
    assert_eq!(task.await.unwrap(), (Ok(17), vec![(true, Duration::from_secs(2))]));
}

#[tokio::test(start_paused = true)]
async fn it_ends_with_the_last_error_and_waits_as_long_as_that_asks() {
    let [short, long] = [5, 61].map(|seconds| Some(Duration::from_secs(seconds)));
    for (error, limit, calls, waited) in [
        (&(|| AppError::Parse) as &dyn Fn() -> AppError, 3, 1, 0),
        (&|| AppError::Busy(None), 3, 3, 2),
        (&|| AppError::Busy(None), 0, 1, 0),
        (&|| AppError::Busy(short), 3, 3, 10),
        (&|| AppError::Busy(long), 3, 1, 0),
    ] {
        let (started, mut made) = (Instant::now(), 0);
        let call = || {
            made += 1;
            ready(Err::<(), _>(error()))
        };
        let last = retry_if(call, AppError::is_temporary)
            .max_attempts(limit)
            .fixed_delay(Duration::from_secs(1))
            .retry_after(AppError::wait)
            .await;
        assert_eq!((last, made, started.elapsed().as_secs()), (Err(error()), calls, waited));
    }
}
