//! `--max-cost`, on rows that set no token limit.

use evenkeel_testkit::Postgres;
use serde_json::json;

use crate::bench::{Bench, RUN, ends};
use crate::provider::{Call, Provider, echo, reply};

#[tokio::test]
async fn a_row_that_the_money_cuts_pauses_the_job_and_is_asked_again() {
    let endless = |call: &Call| {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": call.body["max_tokens"]});
        reply(
            200,
            &json!({"choices": [{"message": {"content": "r"}, "finish_reason": "length"}], "usage": usage}),
        )
    };
    let provider = Provider::start(endless).await;
    let bench = Bench::new(&provider, 1, "");
    bench.run(&format!("{RUN} --max-cost 1"), 3).await.says("all that the money left allowed");
    assert!((400..500).contains(&provider.calls()[0].body["max_tokens"].as_u64().unwrap()));

    provider.switch(echo);
    bench.run(&format!("{RUN} --max-cost 1"), 3).await.says("Paused by --max-cost");
    bench.run(&format!("{RUN} --max-cost 2"), 0).await;
    bench.assert_answered(0..1);
}

#[tokio::test]
async fn workers_share_the_cap_and_a_killed_ones_call_stays_counted() {
    let server = Postgres::start();
    for store in ["queue.db".to_owned(), server.url()] {
        let provider = Provider::start(echo).await;
        let bench = Bench::new(&provider, 200, "");
        let run = |dollars: f64| format!("{RUN} --store {store} --max-cost {dollars}");

        // Its one call reserves the whole dollar.
        provider.freeze(true);
        let mut doomed = bench.spawn(&run(1.0));
        provider.has_had(1).await;
        doomed.kill().await.unwrap();
        provider.freeze(false);
        bench.run(&run(1.0), 3).await.says("Paused by --max-cost");
        assert_eq!(provider.count(), 1);

        // Each answer costs two cents, and the last few cents cannot cover a call.
        for worker in [bench.spawn(&run(1.5)), bench.spawn(&run(1.5))] {
            ends(worker, 3).await;
        }
        assert!((20..=26).contains(&provider.count()), "{}", provider.count());
    }
}
