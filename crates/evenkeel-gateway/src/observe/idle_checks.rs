//! Looks at each deployment that has had no call for `check_every`, so that a dead backup shows before it is needed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_router::Finding;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::Observer;
use super::stats::DeploymentStats;
use crate::{Gateway, Setup};

pub(crate) async fn run(gateway: &Gateway) -> Infallible {
    loop {
        let setup = gateway.setup();
        let watches =
            setup.config.deployments().map(|(name, own)| watch(&setup, name, own.idle_check_interval()));
        let watching = async {
            join_all(watches).await;
            std::future::pending().await
        };
        let reloaded = async {
            while Arc::ptr_eq(&setup, &gateway.setup()) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = watching => {}
            () = reloaded => {}
        }
    }
}

async fn watch(setup: &Setup, name: &str, every: Option<Duration>) {
    let observer = &setup.observer;
    let Some(every) = every else {
        return observer.with_deployment(name, |stats, _| stats.failed_check = None);
    };
    // A reload may have mended it.
    let mut is_due = observer.with_deployment(name, |stats, _| stats.failed_check.is_some());
    loop {
        let idle = observer.with_deployment(name, |stats, now| now.saturating_sub(stats.last_contact));
        if idle < every && !is_due {
            sleep(every - idle).await;
            continue;
        }
        is_due = false;
        let began = observer.with_deployment(name, |_, now| now);
        let finding = setup.router.check_deployment(name).await;
        let news = observer.with_deployment(name, |stats, now| {
            let is_overtaken = stats.calls.last_answer > Some(began);
            stats.last_contact = now;
            !is_overtaken && stats.note_check(&finding)
        });
        match finding {
            Finding::Down(cause) if news => {
                tracing::warn!(deployment = name, "the idle deployment is down. {cause}")
            }
            Finding::Reachable if news => {
                tracing::info!(deployment = name, "the idle deployment is up again")
            }
            _ => {}
        }
    }
}

impl DeploymentStats {
    /// True if that changes what is known.
    fn note_check(&mut self, finding: &Finding) -> bool {
        let cause = match finding {
            Finding::Down(cause) => Some(cause.clone()),
            Finding::Reachable => None,
            Finding::Inconclusive => return false,
        };
        let is_news = self.failed_check != cause;
        self.failed_check = cause;
        is_news
    }
}

impl Observer {
    /// `look` is also given the gateway's uptime.
    fn with_deployment<T>(&self, name: &str, look: impl FnOnce(&mut DeploymentStats, Duration) -> T) -> T {
        let mut stats = self.stats.lock();
        let uptime = stats.started.elapsed();
        look(stats.deployments.entry(name.into()).or_default(), uptime)
    }
}
