//! Tests of evicting stalled callers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use evenkeel_client::descriptors::Shares;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::*;

/// Callers that are looked at as the gateway does.
fn watched() -> Arc<Callers> {
    let callers = Arc::<Callers>::default();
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

#[tokio::test(start_paused = true)]
async fn only_a_caller_that_keeps_the_gateway_waiting_for_ten_seconds_gives_way() {
    let callers = watched();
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
    let callers = watched();
    let caller = connect(&callers, async |_| ()).await;
    sleep(Duration::from_millis(11_100)).await;
    caller.enter(Phase::Uploading);
    assert!(!callers.evict(|_| true).await);
}

#[test]
fn callers_never_have_every_descriptor() {
    for limit in [64, 256, 1024, 1 << 20, usize::MAX] {
        let Shares { callers, surplus, .. } = Shares::of(limit);
        assert!(callers > limit / 3 && surplus > 0 && callers + surplus < limit - limit / 5, "{limit}");
    }
}
