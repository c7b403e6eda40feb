//! A periodic task that disconnects a caller that has stopped reading, when another call needs its permit or
//! its memory, and one that has stopped sending, when the gateway is shutting down.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_router::refusal_log;
use tokio::time::sleep;

use crate::Gateway;
use crate::callers::{Caller, Phase};

const EVERY: Duration = Duration::from_millis(250);

pub(super) async fn run(gateway: &Gateway) -> Infallible {
    loop {
        sleep(EVERY).await;
        refusal_log::count_repeats();
        let lacked_permit = gateway.lacked_permit.swap(false, Relaxed);
        let budget = gateway.setup().router.memory().clone();
        let mut lacks_memory = budget.take_shortage();
        if !gateway.callers.find_stalled() {
            continue;
        }
        let is_half_sent = |caller: &Caller| !caller.is_in(Phase::Answering) && !caller.is_blocked();
        if gateway.is_draining.load(Relaxed) {
            while gateway.callers.evict(is_half_sent).await {}
        }
        while lacks_memory && gateway.callers.evict(Caller::is_buffering).await {
            // A call that still lacks room says so when it next runs.
            tokio::task::yield_now().await;
            lacks_memory = budget.take_shortage();
        }
        let lacks_money = gateway.setup().runtime.lacks_money();
        for deployment in gateway.setup().router.status() {
            let was_refused = lacks_money || (lacked_permit && deployment.free_permits == Some(0));
            let for_learned_limit: u32 = deployment.scopes.iter().map(|scope| scope.waiting_for_limit).sum();
            for _ in 0..(deployment.queued + for_learned_limit).max(was_refused.into()) {
                let holds_permit = |caller: &Caller| caller.reads_from(&deployment.name);
                if !gateway.callers.evict(holds_permit).await {
                    break;
                }
            }
        }
    }
}
