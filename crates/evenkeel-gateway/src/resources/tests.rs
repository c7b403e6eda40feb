//! Tests of the memory limit, and of evicting stalled callers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_client::descriptors::Shares;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::*;

const MIB: u64 = 1 << 20;

/// Callers that are looked at as the gateway does.
fn watched(max_buffered: u64) -> Arc<Callers> {
    let callers = Callers::new(Buffers::new(max_buffered));
    let watched = callers.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_millis(500)).await;
            watched.find_stalled();
        }
    });
    callers
}

/// A connection that keeps what `begin` gives it until it is evicted.
async fn connect<F>(
    callers: &Arc<Callers>,
    begin: impl FnOnce(Arc<Caller>) -> F + Send + 'static,
) -> Arc<Caller>
where
    F: Future<Output: Send> + Send,
{
    let (callers, (tell, told)) = (callers.clone(), oneshot::channel());
    tokio::spawn(async move {
        let serve = async |caller: Arc<Caller>| {
            let _kept = begin(caller.clone()).await;
            assert!(tell.send(caller.clone()).is_ok());
            poll_fn(|_| if caller.is_evicted() { Poll::Ready(()) } else { Poll::Pending }).await;
        };
        callers.track(serve).await;
    });
    told.await.unwrap()
}

fn reply_of(mebibytes: usize) -> Body {
    let chunks = (0..mebibytes * 16).map(|_| Ok(Frame::data(Bytes::from_static(&[b'x'; 64 << 10]))));
    replies::meter(Body::new(StreamBody::new(stream::iter(chunks))))
}

/// Reads a reply whole, as the router does, and gives the frame that would be written.
async fn read_whole(caller: Arc<Caller>, mebibytes: usize) -> Result<Bytes, Error> {
    caller.enter(Phase::Answering);
    let whole = reply_of(mebibytes).collect().await?.to_bytes();
    Ok(replies::pass_on(&caller, whole))
}

#[tokio::test(start_paused = true)]
async fn only_a_caller_that_keeps_the_gateway_waiting_for_ten_seconds_gives_way() {
    let callers = watched(MIB);
    let mut all = Vec::new();
    for phase in [Phase::Idle, Phase::Uploading, Phase::Uploading, Phase::Answering, Phase::Answering] {
        all.push(connect(&callers, async move |caller| caller.enter(phase)).await);
    }
    let [_idle, trickling, steady, _waiting, not_reading] = &all[..] else { panic!() };
    not_reading.set_blocked(true);
    for second in 1..=11 {
        assert!(second == 11 || !callers.evict(|_| true).await, "{second}");
        trickling.note_moved(100);
        steady.note_moved(20_000);
        sleep(Duration::from_secs(1)).await;
    }
    assert!(all.iter().all(|caller| !caller.is_evicted()));
    while callers.evict(|_| true).await {}
    assert_eq!(
        all.iter().map(|caller| caller.is_evicted()).collect::<Vec<_>>(),
        [true, true, false, false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_has_come_back_to_life_is_spared() {
    let callers = watched(MIB);
    let caller = connect(&callers, async |_| ()).await;
    sleep(Duration::from_millis(11_100)).await;
    caller.enter(Phase::Uploading);
    assert!(!callers.evict(|_| true).await);
}

#[tokio::test(start_paused = true)]
async fn a_reply_counts_until_it_is_written_and_only_one_passes_the_limit() {
    let callers = watched(4 * MIB);
    let first = callers.track(|caller| read_whole(caller, 3)).await.unwrap();
    let second = callers.track(|caller| read_whole(caller, 3)).await.unwrap();
    assert_eq!(callers.buffers.used(), 6 * MIB);
    let shed = callers.track(|caller| read_whole(caller, 3)).await.unwrap_err();
    assert!(shed.kind() == ErrorKind::Overloaded && shed.message().contains("max_buffered"), "{shed}");

    let (third, ()) = tokio::join!(callers.track(|caller| read_whole(caller, 3)), async {
        sleep(Duration::from_secs(5)).await;
        drop((first, second));
    });
    assert_eq!(third.unwrap().len() as u64, 3 * MIB);
    assert_eq!(callers.buffers.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_nobody_reads_gives_way_to_another() {
    let (callers, started) = (watched(MIB), Instant::now());
    let stalled = connect(&callers, |caller| read_whole(caller, 2)).await;
    stalled.set_blocked(true);
    assert!(callers.track(|caller| read_whole(caller, 2)).await.is_ok());
    assert!(stalled.is_evicted() && started.elapsed() >= Duration::from_secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_flowing_stream_needs_no_room() {
    let callers = watched(MIB);
    let _fills_it = callers.track(|caller| read_whole(caller, 2)).await.unwrap();
    let flow = async |caller: Arc<Caller>| {
        let (mut body, mut passed) = (reply_of(8), 0);
        while let Some(frame) = body.frame().await {
            passed += replies::pass_on(&caller, frame.unwrap().into_data().unwrap()).len() as u64;
        }
        passed
    };
    assert_eq!(callers.track(flow).await, 8 * MIB);
}

#[test]
fn callers_never_have_every_descriptor() {
    for limit in [64, 256, 1024, 1 << 20, usize::MAX] {
        let Shares { callers, surplus, .. } = Shares::of(limit);
        assert!(callers > limit / 3 && surplus > 0 && callers + surplus < limit - limit / 5, "{limit}");
    }
}
