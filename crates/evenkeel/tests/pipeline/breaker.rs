use evenkeel::{BreakerState, Pipeline, SharedQuota};
use tokio::join;
use tokio::time::sleep;

use crate::support::*;

/// A pipeline whose breaker has just opened for ten seconds.
pub async fn opened() -> Pipeline {
    let pipeline = once().min_throughput(2).break_duration(secs(10)).build().unwrap();
    for _ in 0..2 {
        assert_eq!(pipeline.breaker_state(), BreakerState::Closed);
        play(&pipeline, Fail(ServerError)).await.unwrap_err();
    }
    pipeline
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_calls_nothing_and_says_how_long_is_left() {
    let pipeline = opened().await;
    let error = after(4, play(&pipeline, Answer)).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), error.retry_after()), (CircuitOpen, 0, Some(secs(6))));
    assert!(error.is_unsent());
    assert_eq!(pipeline.clone().breaker_state(), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn one_probe_goes_through_and_its_outcome_decides() {
    let cases = [
        (AnswerIn(1), BreakerState::Closed),
        (FailIn(1, Overloaded), BreakerState::Open),
        (FailIn(1, InvalidRequest), BreakerState::HalfOpen),
    ];
    for (probe, state) in cases {
        let pipeline = opened().await;
        sleep(secs(10)).await;
        assert_eq!(pipeline.breaker_state(), BreakerState::HalfOpen);
        let (_, beside) = join!(play(&pipeline, probe), play(&pipeline, Answer));
        assert_eq!((failure(beside), pipeline.breaker_state()), ((CircuitOpen, 0), state));
        assert_eq!(play(&pipeline, Answer).await.is_ok(), state != BreakerState::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_opens_it_by_its_share_of_failures_and_not_by_their_coming_first() {
    for (one_in, state) in [(7, BreakerState::Closed), (3, BreakerState::Closed), (1, BreakerState::Open)] {
        let pipeline = once().min_throughput(10).break_duration(secs(60)).build().unwrap();
        let step = |call| if call % one_in == 0 { FailIn(1, Overloaded) } else { AnswerIn(5) };
        futures_util::future::join_all((0..200).map(|call| play(&pipeline, step(call)))).await;
        assert_eq!(pipeline.breaker_state(), state, "one in {one_in}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_providers_own_failures_count() {
    let bad = [Fail(RateLimited), Fail(Overloaded), Fail(Timeout), Fail(InvalidResponse), Unreachable, Hang];
    let blameless =
        [Wait(RateLimited, 1), Fail(Auth), Fail(ContextLength), Fail(InvalidRequest), Fail(Other)];
    for (steps, state) in [(&bad[..], BreakerState::Open), (&blameless, BreakerState::Closed)] {
        for &step in steps {
            let pipeline = once().min_throughput(1).build().unwrap();
            play(&pipeline, step).await.unwrap_err();
            assert_eq!(pipeline.breaker_state(), state, "{step:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_impatient_caller_does_not_open_it_on_everyone_else() {
    for (patience, state) in [(9, BreakerState::Closed), (10, BreakerState::Open)] {
        let build = || once().min_throughput(1).attempt_timeout(secs(20)).build().unwrap();
        let (timed, dropped, llm) = (build(), build(), Llm::new([Hang]));
        timed.request().timeout(secs(patience)).call(|_| llm.complete()).await.unwrap_err();
        assert_eq!(timed.breaker_state(), state);
        hang_up_after(patience, llm.through(&dropped)).await;
        assert_eq!(dropped.breaker_state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_counts_and_nobody_backs_off_for_an_open_breaker() {
    let pipeline = fixed("main").max_attempts(9).min_throughput(3).build().unwrap();
    let llm = Llm::new([Fail(ServerError)]);
    assert_eq!((failure(llm.through(&pipeline).await), llm.now()), ((CircuitOpen, 3), 2));
}

#[tokio::test(start_paused = true)]
async fn nobody_queues_for_an_open_breaker() {
    let pipeline = once().min_throughput(1).concurrency(2, 9).break_duration(secs(5)).build().unwrap();
    let (_, _, _, waited) = join!(
        play(&pipeline, AnswerIn(60)),
        play(&pipeline, Fail(ServerError)),
        after(5, play(&pipeline, AnswerIn(60))),
        async {
            let llm = Llm::new([Answer]);
            (failure(after(6, llm.through(&pipeline)).await), llm.now())
        }
    );
    assert_eq!(waited, ((CircuitOpen, 0), 6));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_held_open_and_closed_by_hand() {
    let pipeline = opened().await;
    pipeline.close_breaker();
    play(&pipeline, Answer).await.unwrap();

    pipeline.hold_breaker_open();
    assert_eq!(failure(after(86_400, play(&pipeline, Answer)).await), (CircuitOpen, 0));
    assert_eq!(pipeline.breaker_state(), BreakerState::Held);
    pipeline.close_breaker();
    play(&pipeline, Answer).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn spent_credit_parks_at_once_and_for_longer_each_time() {
    let pipeline = policy("main").breaker(false).build().unwrap();
    for longest in [30, 60, 120, 240, 300, 300] {
        assert_eq!(failure(play(&pipeline, Fail(QuotaExhausted)).await), (QuotaExhausted, 1));
        assert_eq!(pipeline.breaker_state(), BreakerState::Parked);
        let refusal = play(&pipeline, Answer).await.unwrap_err();
        let wait = refusal.retry_after().unwrap();
        assert!(refusal.kind() == QuotaExhausted && (secs(longest / 2)..=secs(longest)).contains(&wait));
        sleep(wait).await;
    }
    play(&pipeline, Answer).await.unwrap();
    assert_eq!(pipeline.breaker_state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn pipelines_on_one_account_share_parking_and_pauses_but_not_breakers() {
    let account = SharedQuota::new("openai");
    let [chat, jobs] = [(); 2].map(|()| once().min_throughput(1).quota(&account).build().unwrap());
    let llm = Llm::new([Answer]);

    play(&chat, Wait(QuotaExhausted, 3600)).await.unwrap_err();
    assert_eq!(failure(after(3599, llm.through(&jobs)).await), (QuotaExhausted, 0));
    after(1, llm.through(&jobs)).await.unwrap();

    play(&chat, Fail(ServerError)).await.unwrap_err();
    llm.through(&jobs).await.unwrap();

    chat.close_breaker();
    play(&chat, Wait(RateLimited, 4)).await.unwrap_err();
    llm.through(&jobs).await.unwrap();
    assert_eq!(llm.starts(), [3600, 3600, 3604]);
}
