//! The ways in which people write the call, which must all compile without annotations.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use evenkeel::{Error, ErrorKind, retry};

#[derive(Default)]
struct Model {
    calls: AtomicU32,
}

impl Model {
    async fn complete(&self, prompt: &str) -> Result<String, Error> {
        tokio::task::yield_now().await;
        match self.calls.fetch_add(1, Ordering::Relaxed) {
            0 => Err(Error::new(ErrorKind::Timeout, "no answer")),
            _ => Ok(prompt.to_uppercase()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn closures_that_borrow_work_in_a_spawned_task() {
    let task = tokio::spawn(async {
        let (model, prompt, mut log) = (Model::default(), String::from("hello"), Vec::new());
        let kinds = [ErrorKind::RateLimited, ErrorKind::Timeout];
        let text = retry(|| model.complete(&prompt))
            .max_attempts(3)
            .when(|e| kinds.contains(&e.kind()))
            .delay_with(|error| error.retry_after())
            .fixed_delay(Duration::from_secs(1))
            .on_retry(|event| log.push((event.attempt(), event.error().kind(), event.delay())))
            .await?;
        assert_eq!(log, [(1, ErrorKind::Timeout, Duration::from_secs(1))]);
        retry(|| model.complete(&text)).await
    });
    assert_eq!(task.await.unwrap().unwrap(), "HELLO");
}

#[tokio::test(start_paused = true)]
async fn the_retry_itself_can_be_spawned() {
    let model = std::sync::Arc::new(Model::default());
    let call = retry(move || {
        let model = model.clone();
        async move { model.complete("hello").await }
    });
    assert_eq!(tokio::spawn(call).await.unwrap().unwrap(), "HELLO");
}

#[tokio::test(start_paused = true)]
async fn an_async_block_with_question_marks_infers_its_error() {
    let model = Model::default();
    let length = retry(|| async {
        let text = model.complete("hello").await?;
        Ok(text.len())
    });
    assert_eq!(length.delay_with(|_| None).await.unwrap(), 5);
}
