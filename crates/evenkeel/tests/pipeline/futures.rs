//! What the compiler and the allocator can tell about a call.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use evenkeel::{Error, Fallback, Part, Pipeline, retry};
use futures_util::{FutureExt, TryStreamExt, stream};

use crate::support::*;

async fn shout(prompt: &str) -> Result<String, Error> {
    Ok(prompt.to_uppercase())
}

#[tokio::test]
async fn every_call_can_be_spawned_with_closures_that_borrow() {
    let task = tokio::spawn(async {
        let (pipeline, prompt) = (once().build()?, String::from("a"));
        let hedged = Fallback::new(&pipeline).hedge_after(secs(60));
        let words = || async { Ok(stream::once(shout(&prompt))) };
        let mut calls = 0;
        let texts: [String; 6] = [
            pipeline.call(|| shout(&prompt)).await?,
            pipeline.call(|| async { Ok(shout(&prompt).await? + "!") }).await?,
            pipeline.request().tokens(1).call(|_| shout(&prompt)).await?,
            hedged
                .call(|_| {
                    calls += 1;
                    shout(&prompt)
                })
                .await?,
            pipeline.stream(words).await?.try_collect().await?,
            hedged.request().stream_with(|_| Part::Last, |_| words()).await?.try_collect().await?,
        ];
        Ok::<_, Error>((texts.concat(), calls))
    });
    assert_eq!(task.await.unwrap().unwrap(), ("AA!AAAA".into(), 1));
}

#[tokio::test]
async fn nothing_has_to_be_send() {
    let shared = Rc::new(7);
    assert_eq!(*once().build().unwrap().call(|| async { Ok(shared.clone()) }).await.unwrap(), 7);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_share_a_pipeline_keep_to_its_concurrency_and_lose_no_permit() {
    let (pipeline, running) = (once().concurrency(3, 16).build().unwrap(), Arc::new(AtomicU32::new(0)));
    let caller = |(pipeline, running): (Pipeline, Arc<AtomicU32>)| async move {
        let mut most = 0;
        for _ in 0..200 {
            let call = || async {
                let beside = running.fetch_add(1, SeqCst);
                tokio::task::yield_now().await;
                running.fetch_sub(1, SeqCst);
                Ok(beside + 1)
            };
            most = most.max(pipeline.call(call).await.unwrap());
            // One that hangs up wherever it has got to.
            pipeline.call(std::future::pending::<Result<(), Error>>).now_or_never();
        }
        most
    };
    let tasks: Vec<_> = (0..16).map(|_| tokio::spawn(caller((pipeline.clone(), running.clone())))).collect();
    for task in tasks {
        assert!(task.await.unwrap() <= 3);
    }
    let all_three = tokio::sync::Barrier::new(3);
    let meet = || pipeline.call(|| all_three.wait().map(Ok));
    tokio::try_join!(meet(), meet(), meet()).unwrap();
}

#[tokio::test]
async fn a_success_allocates_nothing() {
    let pipeline = policy("main").concurrency(8, 32).requests_per_minute(1000).build().unwrap();
    let chain = Fallback::new(&pipeline).or(&pipeline);
    let calls = || async {
        retry(|| async { Ok(()) }).await?;
        pipeline.call(|| async { Ok(()) }).await?;
        pipeline.request().tokens(100).call(|_| async { Ok(()) }).await?;
        chain.call(|_| async { Ok(()) }).await
    };
    calls().await.unwrap();
    let counted = allocation_counter::measure(|| calls().now_or_never().unwrap().unwrap());
    assert_eq!(counted.count_total, 0);
}
