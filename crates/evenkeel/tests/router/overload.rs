//! Twice as many calls as a deployment can take, for far longer than any of them may wait.

use evenkeel::router::Deployment;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::script::*;
use crate::support::*;

/// The answers, and the provider's calls, for a request each second for ten minutes.
async fn flood(deployment: Deployment, latencies: &'static [u64]) -> (usize, usize) {
    let mut latencies = latencies.iter().cycle();
    let providers = Providers::deciding(move |_| ok().after(*latencies.next().unwrap()));
    let router = &over([deployment]).build(providers.clone()).unwrap();
    let all = join_all((0..600).map(|second| async move {
        sleep(secs(second)).await;
        ask(router, chat()).await
    }));
    (all.await.iter().filter(|got| got.status == 200).count(), providers.calls().len())
}

#[tokio::test(start_paused = true)]
async fn a_queue_sends_no_call_that_has_too_little_time_left() {
    for latencies in [&[2000][..], &[1500, 2500, 2000]] {
        for deployment in [
            tuned("a", |policy| policy.concurrency(1, 1000)),
            tuned("a", |policy| policy.requests_per_minute(30)),
        ] {
            let (answers, calls) = flood(deployment, latencies).await;
            assert!(answers >= 270 && answers * 10 >= calls * 8, "{latencies:?}: {answers} of {calls}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_half_its_time_left_goes_however_slow_others_were() {
    let steps = [ok().after(9000), ok().after(400), ok().after(100)];
    let (router, _) = scripted(over([tuned("a", |policy| policy.concurrency(1, 1))]), &[&steps]);
    ask(&router, chat()).await;
    let both = ask_together(&router, [chat(), with_header(chat(), "x-evenkeel-timeout", "1s")]).await;
    assert_eq!(both[1].status, 200);
}
