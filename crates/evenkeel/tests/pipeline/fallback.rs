use evenkeel::{BreakerState, Error, Fallback, Pipeline, Registry, Request};
use futures_util::future::join_all;
use futures_util::{TryStreamExt, stream};

use crate::support::*;

struct Pair {
    pipelines: [Pipeline; 2],
    main: Llm,
    spare: Llm,
}

impl Pair {
    fn new(main: Step, spare: Step) -> Self {
        let build = |name| fixed(name).max_attempts(5).attempt_timeout(secs(20)).concurrency(1, 9).build();
        let pipelines = ["main", "spare"].map(|name| build(name).unwrap());
        Self { pipelines, main: Llm::new([main]), spare: Llm::new([spare]) }
    }

    fn chain(&self) -> Fallback {
        Fallback::new(&self.pipelines[0]).or(&self.pipelines[1])
    }

    /// The name of the pipeline that answered.
    async fn ask(&self, request: Request<'_>) -> Result<String, Error> {
        let answer = request.call(|attempt| async move {
            let llm = if attempt.pipeline() == "main" { &self.main } else { &self.spare };
            llm.complete().await.map(|()| attempt.pipeline().to_owned())
        });
        answer.await
    }
}

#[tokio::test(start_paused = true)]
async fn it_moves_on_as_soon_as_the_next_is_the_better_bet() {
    let cases = [
        (Fail(ContextLength), 1, 0),
        (Fail(QuotaExhausted), 1, 0),
        (Wait(RateLimited, 4), 1, 0),
        (Fail(ServerError), 2, 1),
        (Hang, 1, 20),
    ];
    for (step, calls, moved_at) in cases {
        let pair = Pair::new(step, Answer);
        assert_eq!(pair.ask(pair.chain().request()).await.unwrap(), "spare");
        assert_eq!((pair.main.calls(), pair.spare.starts()), (calls, vec![moved_at]), "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_request_or_one_that_may_have_had_its_effect_stays_put() {
    for (kind, is_replayable) in
        [(InvalidRequest, true), (ContentFiltered, true), (Other, true), (Network, false)]
    {
        let pair = Pair::new(Fail(kind), Answer);
        assert_eq!(failure(pair.ask(pair.chain().request().replayable(is_replayable)).await), (kind, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_moves_on_from_a_breaker_that_its_refusals_opened() {
    for step in [Unreachable, Fail(RateLimited)] {
        let mut pair = Pair::new(step, Answer);
        pair.pipelines[0] = policy("main").min_throughput(1).build().unwrap();
        assert_eq!(pair.ask(pair.chain().request().replayable(false)).await.unwrap(), "spare");
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_add_up_and_do_not_multiply() {
    let pair = Pair::new(Fail(ServerError), Fail(Overloaded));
    assert_eq!(failure(pair.ask(pair.chain().request()).await), (ServerError, 5 + 5));
}

#[tokio::test(start_paused = true)]
async fn with_nothing_usable_behind_it_the_first_gets_all_its_attempts() {
    let pair = Pair::new(Fail(ServerError), Answer);
    pair.pipelines[1].hold_breaker_open();
    assert_eq!(failure(pair.ask(pair.chain().request()).await), (ServerError, 5));
    pair.pipelines[0].hold_breaker_open();
    assert_eq!(failure(pair.ask(pair.chain().request()).await), (CircuitOpen, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_queue_spills() {
    let pair = Pair::new(AnswerIn(15), Answer);
    let chain = pair.chain().spill_after(secs(7));
    let (first, second) = tokio::try_join!(pair.ask(chain.request()), pair.ask(chain.request())).unwrap();
    assert_eq!((&*first, &*second, pair.spare.starts()), ("main", "spare", vec![7]));
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_the_whole_chain() {
    let pair = Pair::new(Hang, Hang);
    assert_eq!(failure(pair.ask(pair.chain().request().timeout(secs(25))).await), (Timeout, 2));
    assert_eq!(pair.main.now(), 25);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_races_a_slow_call_and_the_loser_frees_its_permit() {
    let cases = [
        (AnswerIn(1), Answer, "main", 1, 0),
        (Hang, AnswerIn(1), "spare", 3, 1),
        (AnswerIn(4), Hang, "main", 4, 1),
        (AnswerIn(4), Fail(InvalidRequest), "main", 4, 1),
        (FailIn(3, Auth), AnswerIn(4), "spare", 6, 1),
    ];
    for (main, spare, winner, time, hedges) in cases {
        let pair = Pair::new(main, spare);
        assert_eq!(pair.ask(pair.chain().hedge_after(secs(2)).request()).await.unwrap(), winner);
        for pipeline in &pair.pipelines {
            play(pipeline, Answer).await.unwrap();
        }
        assert_eq!((pair.main.now(), pair.spare.calls()), (time, hedges), "{main:?} {spare:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_is_not_hedged() {
    let pair = Pair::new(AnswerIn(9), Answer);
    assert_eq!(
        pair.ask(pair.chain().hedge_after(secs(1)).request().replayable(false)).await.unwrap(),
        "main"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lone_pipeline_is_hedged_once_and_within_the_retry_budget() {
    let pipeline = policy("main").retry_budget(0.1).build().unwrap();
    let (hedged, llm) = (Fallback::new(&pipeline).hedge_after(secs(1)), Llm::new([AnswerIn(9)]));
    join_all((0..100).map(|_| hedged.call(|_| llm.complete()))).await;
    assert_eq!((llm.calls(), pipeline.breaker_state()), (100 + 10 + 10, BreakerState::Closed));
}

#[tokio::test(start_paused = true)]
async fn a_stream_falls_back_until_its_first_token() {
    let chain = Pair::new(Answer, Answer).chain();
    let stream = chain.request().stream(|attempt| async move {
        let item = if attempt.pipeline() == "main" { Err(Error::new(Auth, "bad key")) } else { Ok("spare") };
        Ok(stream::iter([item]))
    });
    assert_eq!(stream.await.unwrap().try_collect::<String>().await.unwrap(), "spare");
}

#[tokio::test(start_paused = true)]
async fn a_registry_shares_its_pipelines_and_names_what_it_lacks() {
    let (pair, registry) = (Pair::new(Answer, Answer), Registry::new());
    for pipeline in &pair.pipelines {
        assert!(registry.clone().insert(pipeline.clone()).is_none());
    }
    registry.get("main").unwrap().hold_breaker_open();
    assert_eq!(pair.ask(registry.fallback(["main", "spare"]).unwrap().request()).await.unwrap(), "spare");
    assert_eq!(registry.insert(once().build().unwrap()).unwrap().breaker_state(), BreakerState::Held);

    for (names, problem) in [(&["main", "tiny"][..], "\"tiny\""), (&[], "at least one")] {
        assert!(registry.fallback(names).unwrap_err().problem().contains(problem));
    }
}
