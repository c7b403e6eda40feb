//! What every store promises.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use evenkeel::tools::{Ledger, LedgerError, ToolCall};
use evenkeel::{Error, ErrorKind, retry};
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{assert_unknown, invoice, send};

macro_rules! on_every_store {
    ($($promise:ident),* $(,)?) => {$(
        mod $promise {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn memory() {
                $promise(Ledger::memory()).await;
            }

            #[cfg(feature = "sqlite")]
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                let directory = tempfile::tempdir().unwrap();
                $promise(Ledger::sqlite(directory.path().join("ledger.db")).await.unwrap()).await;
            }

            #[cfg(feature = "postgres")]
            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                let server = evenkeel_testkit::Postgres::start();
                $promise(Ledger::postgres(&server.url()).await.unwrap()).await;
            }
        }
    )*};
}

on_every_store!(
    a_replayed_turn_gets_the_recorded_result,
    racing_tasks_share_one_run,
    a_failure_leaves_the_outcome_unknown_unless_nothing_was_sent,
    an_operator_settles_only_what_is_unknown,
    a_result_that_comes_after_the_lease_is_still_recorded,
    only_finished_calls_expire,
);

async fn fail(ledger: &Ledger, call: &ToolCall, error: Error) {
    let outcome = ledger.run(call, |_| ready(Err::<String, _>(error))).await;
    assert!(matches!(outcome, Err(LedgerError::Tool(_))), "{outcome:?}");
}

fn timed_out() -> Error {
    Error::new(ErrorKind::Timeout, "no answer")
}

/// Starts a tool that never ends.
async fn hang(ledger: &Ledger, call: &ToolCall) -> JoinHandle<Result<String, LedgerError>> {
    let (ledger, call, (started, has_started)) = (ledger.clone(), call.clone(), oneshot::channel());
    let tool = |_| async {
        started.send(()).unwrap();
        pending().await
    };
    let task = tokio::spawn(async move { ledger.run(&call, tool).await });
    has_started.await.unwrap();
    task
}

async fn a_replayed_turn_gets_the_recorded_result(ledger: Ledger) {
    let turns = [
        serde_json::json!({"id": "call_1", "name": "refund", "arguments": r#"{"to": "é", "cents": 500}"#}),
        serde_json::json!({"id": "call_2", "name": "refund", "arguments": r#"{"cents":500.0,"to":"\u00e9"}"#}),
    ];
    let operation = "it's \"NOW\"; $1 --";
    for turn in turns {
        let [id, name, arguments] = ["id", "name", "arguments"].map(|field| turn[field].as_str().unwrap());
        let call = ToolCall::new(operation, name, arguments).unwrap();
        let result = ledger.run(&call, |key| ready(Ok(format!("{id}\0{key}")))).await.unwrap();
        assert_eq!(result, format!("call_1\0{}", call.key()));

        let wrong_type = ledger.run(&call, |_| ready(Ok(7))).await.unwrap_err();
        assert!(wrong_type.to_string().contains("is not a `i32`"), "{wrong_type}");
    }
    let other = ToolCall::new(operation, "refund", r#"{"to": "é", "cents": 501}"#).unwrap();
    assert_eq!(send(&ledger, &other, "another").await.unwrap(), "another");
}

async fn racing_tasks_share_one_run(ledger: Ledger) {
    fail(&ledger, &invoice("retried"), timed_out()).await;
    for call in [invoice("new"), invoice("retried").idempotent()] {
        let runs = Arc::new(AtomicU32::new(0));
        let tasks = (0..16).map(|task: u32| {
            let (ledger, call, runs) = (ledger.clone(), call.clone(), runs.clone());
            tokio::spawn(async move {
                let tool = |_| async {
                    runs.fetch_add(1, Ordering::Relaxed);
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    Ok(task)
                };
                ledger.run(&call, tool).await.unwrap()
            })
        });
        let mut results: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
        results.dedup();
        assert_eq!((runs.load(Ordering::Relaxed), results.len()), (1, 1));
    }
}

async fn a_failure_leaves_the_outcome_unknown_unless_nothing_was_sent(ledger: Ledger) {
    let (call, unsent) = (invoice("1"), Error::new(ErrorKind::Network, "refused").unsent());
    fail(&ledger, &call, unsent.clone()).await;
    fail(&ledger, &call, timed_out()).await;
    assert_unknown(send(&ledger, &call, "again").await);

    // That a later run sent nothing says nothing about the first.
    fail(&ledger, &call.clone().idempotent(), unsent.clone()).await;
    assert_unknown(send(&ledger, &call, "again").await);
    assert_eq!(send(&ledger, &call.idempotent(), "again").await.unwrap(), "again");

    let mut errors = vec![unsent, timed_out()];
    let retried = retry(|| ready(Err::<(), _>(errors.pop().unwrap()))).max_attempts(2);
    fail(&ledger, &invoice("2"), retried.fixed_delay(Duration::ZERO).await.unwrap_err()).await;
    assert_unknown(send(&ledger, &invoice("2"), "again").await);
}

async fn an_operator_settles_only_what_is_unknown(ledger: Ledger) {
    let (sent, lost) = (invoice("sent"), invoice("lost"));
    let running = hang(&ledger, &sent).await;
    assert!(ledger.unknown_outcomes().await.unwrap().is_empty());
    ledger.settle_as_not_run(sent.key()).await.unwrap_err();
    ledger.settle_as_done(sent.key(), "too early").await.unwrap_err();
    ledger.settle_as_done(lost.key(), "absent").await.unwrap_err();

    running.abort();
    assert_unknown(send(&ledger, &sent, "again").await);
    tokio::time::sleep(Duration::from_millis(5)).await;
    fail(&ledger, &lost, timed_out()).await;
    let unknown = ledger.unknown_outcomes().await.unwrap();
    let [first, second] = &unknown[..] else { panic!("{unknown:?}") };
    assert_eq!((&*first.operation, &*first.tool), ("order-17", "send_invoice"));
    assert_eq!((first.subject.as_deref(), &second.key), (Some("sent"), lost.key()));
    assert!(first.age > second.age);

    ledger.settle_as_done(&first.key, "by hand").await.unwrap();
    ledger.settle_as_not_run(&second.key).await.unwrap();
    ledger.settle_as_not_run(&first.key).await.unwrap_err();
    assert_eq!(send(&ledger, &sent, "again").await.unwrap(), "by hand");
    assert_eq!(send(&ledger, &lost, "again").await.unwrap(), "again");
}

async fn a_result_that_comes_after_the_lease_is_still_recorded(ledger: Ledger) {
    let (call, short) = (invoice("1"), ledger.clone().with_lease(Duration::from_millis(100)).unwrap());
    let (started, has_started) = oneshot::channel();
    let (resume, resumed) = oneshot::channel();
    let mut stalled = std::pin::pin!(short.run(&call, |_| async {
        started.send(()).unwrap();
        Ok(resumed.await.unwrap())
    }));
    tokio::select! {
        biased;
        _ = has_started => {}
        _ = &mut stalled => unreachable!(),
    }
    // Nothing polls it now, so it renews nothing, like a process that is suspended.
    assert_unknown(send(&ledger, &call, "again").await);
    ledger.settle_as_not_run(call.key()).await.unwrap();

    resume.send("late".to_owned()).unwrap();
    assert_eq!(stalled.await.unwrap(), "late");
    assert_eq!(send(&ledger, &call, "again").await.unwrap(), "late");
}

async fn only_finished_calls_expire(ledger: Ledger) {
    send(&ledger, &invoice("done"), "first").await.unwrap();
    fail(&ledger, &invoice("unknown"), timed_out()).await;
    let _running = hang(&ledger, &invoice("running")).await;
    for age in [Duration::from_hours(1), Duration::MAX] {
        assert_eq!(ledger.expire(age).await.unwrap(), 0);
    }
    assert_eq!(ledger.expire(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(send(&ledger, &invoice("done"), "second").await.unwrap(), "second");
    assert_unknown(send(&ledger, &invoice("unknown"), "second").await);
}
