use std::sync::{Arc, Mutex};

use evenkeel::{Event, Fallback, Outcome, PipelineBuilder, Price, Usage};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::support::*;

type Lines = Arc<Mutex<Vec<String>>>;

fn heard(policy: PipelineBuilder, lines: &Lines) -> evenkeel::Pipeline {
    let lines = lines.clone();
    let describe = |event: &Event<'_>| match *event {
        Event::Attempt { deployment, number, is_hedge, outcome, queued, elapsed, cost, .. } => {
            let outcome = match outcome {
                Outcome::Failed(error) => error.kind().to_string(),
                outcome => format!("{outcome:?}"),
            };
            let role = if is_hedge { "hedge" } else { "attempt" };
            format!("{deployment} {role} {number}: {outcome} in {queued:?}+{elapsed:?} for {cost:?}")
        }
        Event::Retry { attempt, error, delay, .. } => {
            format!("retry {attempt}: {} in {delay:?}", error.kind())
        }
        Event::Breaker { state, wait, .. } => format!("{} {wait:?}", state.as_str()),
        _ => panic!("{event:?}"),
    };
    policy.on_event(move |event| lines.lock().unwrap().push(describe(event))).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_retry_and_change_of_state_is_one_event() {
    let lines = Lines::default();
    let pipeline = fixed("main").price(Price::new(1e6, 1e6)).min_throughput(2).break_duration(secs(5));
    let pipeline = heard(pipeline.requests_per_minute(6).burst(secs(20)), &lines);
    let llm = Llm::new([FailIn(2, ServerError), Fail(Overloaded), AnswerIn(3)]);
    llm.sized(&pipeline, 10).await.unwrap_err();
    let call = pipeline.request().call(|attempt| {
        attempt.report_usage(Usage::new(20, 5));
        llm.complete()
    });
    after(5, call).await.unwrap();
    let expected = [
        "main attempt 1: server_error in 0ns+2s for Some(10.0)",
        "retry 1: server_error in 1s",
        "open Some(5s)",
        "main attempt 2: overloaded in 0ns+0ns for Some(0.0)",
        "closed None",
        "main attempt 1: Answered in 2s+3s for Some(25.0)",
    ];
    assert_eq!(*lines.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_lost_race_is_reported_as_cancelled() {
    let lines = Lines::default();
    let chain = Fallback::new(&heard(policy("slow"), &lines)).or(&heard(policy("quick"), &lines));
    let llm = Llm::new([Hang, AnswerIn(1)]);
    chain.hedge_after(secs(2)).call(|_| llm.complete()).await.unwrap();
    let expected =
        ["slow attempt 1: Cancelled in 0ns+3s for None", "quick hedge 1: Answered in 0ns+1s for None"];
    assert_eq!(*lines.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn the_request_and_each_attempt_are_spans_around_the_operation() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(log.reopen().unwrap());
    // With one subscriber, a thread that has none can switch a callsite off for all. With two, each is asked.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _guard = tracing::subscriber::set_default(subscriber.finish());

    let (pipeline, llm) = (fixed("main").build().unwrap(), &Llm::new([Fail(Overloaded), Answer]));
    let call = pipeline.request().call(|attempt| async move {
        tracing::info!("inside");
        llm.complete().await.map(|()| attempt.report_usage(Usage::new(12, 34)))
    });
    call.await.unwrap();

    let log = std::fs::read_to_string(log).unwrap();
    let expected: [&[&str]; 6] = [
        &["attempt{", "evenkeel.deployment=\"main\"", "evenkeel.attempt=1", "inside"],
        &["evenkeel.attempt=1", "error.type=\"overloaded\"", "close"],
        &["WARN", "attempt 1 of 3 failed: overloaded"],
        &["evenkeel.attempt=2", "inside"],
        &["request{", "evenkeel.attempt=2", "close"],
        &["request.model=\"main\"", "usage.input_tokens=12", "usage.output_tokens=34", "close"],
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    for (line, parts) in log.lines().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    }
}
