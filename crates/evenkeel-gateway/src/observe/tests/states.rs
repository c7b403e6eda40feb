//! The states that take minutes or hours to show.

use tokio::time::timeout;

use super::*;

const BACKUP: &str = "[deployments.backup]\nbase_url = 'http://backup.invalid/v1'";
const POLICIES: [&str; 3] = ["", "breaker.min_throughput = 3", "breaker.enabled = false"];
const HOUR: Duration = Duration::from_secs(3600);

impl ObservedRouter {
    fn main(&self, key: &str) -> Value {
        self.status()["deployments"][0][key].clone()
    }

    async fn give_up_after(&self, seconds: u64) {
        timeout(Duration::from_secs(seconds), self.ask(1, "m", "hang")).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_deployment_is_down_until_it_answers_however_rare_its_calls() {
    for policy in POLICIES {
        let watched = ObservedRouter::with_policy(policy, BACKUP);
        watched.ask(1, "m", "answer").await;
        for calls in 1..=4 {
            watched.ask(1, "m", "fail").await;
            sleep(HOUR).await;
            let state = watched.main("state");
            assert!(state == "down" || (calls < 3 && state == "degraded"), "{state} under {policy:?}");
            assert_eq!(watched.main("taken_over_by"), json!(["backup"]));
        }
        watched.ask(1, "m", "answer").await;
        assert_eq!((watched.main("state"), watched.main("taken_over_by")), (json!("healthy"), json!([])));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_answers_nothing_is_never_healthy() {
    for policy in POLICIES {
        let watched = ObservedRouter::with_policy(policy, "");
        let find_stalled = async {
            for (seconds, state) in [(1, "pending"), (10, "silent")] {
                sleep(Duration::from_secs(seconds)).await;
                assert_eq!(watched.main("state"), state, "under {policy:?}");
            }
        };
        tokio::join!(watched.give_up_after(15), find_stalled);
        sleep(HOUR).await;
        assert_eq!(watched.main("state"), "silent");

        watched.give_up_after(1).await;
        watched.give_up_after(1).await;
        sleep(HOUR).await;
        assert_eq!(watched.main("state"), "stalled");
        let total = &watched.status()["total"];
        assert_eq!(json!([total["gave_up"], total["answered"], total["failed"]]), json!([3, 0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_race_is_not_a_caller_who_gave_up() {
    let route = "[routes.m]\ndeployments = ['main', 'backup']\nhedge_after = '1s'";
    let watched = ObservedRouter::with_policy("", &format!("{BACKUP}\n{route}"));
    watched.ask(3, "m", "hang").await;
    let status = watched.status();
    assert_eq!(json!([status["total"]["answered"], status["total"]["gave_up"]]), json!([3, 0]));
    assert_eq!(status["failures"], json!([]));
    assert_eq!((watched.main("state"), watched.main("taken_over_by")), (json!("stalled"), json!(["backup"])));
}

#[tokio::test(start_paused = true)]
async fn a_key_or_a_model_counts_against_a_deployment_only_if_the_config_chose_it() {
    for policy in POLICIES {
        for prompt in ["lock out", "bill", "send away", "deny"] {
            let watched = ObservedRouter::with_policy(policy, "forward_key = true");
            watched.ask(10, "m", prompt).await;
            assert_ne!(watched.main("state"), "down", "{prompt} under {policy:?}");

            let watched = ObservedRouter::with_policy(policy, "model = 'chosen'");
            watched.ask(10, "m", prompt).await;
            assert_eq!(watched.main("state"), "down", "{prompt} under {policy:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_seen_through_forwarded_keys() {
    for policy in POLICIES {
        let watched = ObservedRouter::with_policy(policy, "forward_key = true");
        watched.ask(6, "m", "fail").await;
        assert_eq!(watched.main("state"), "down", "under {policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_outage_of_a_model_that_is_no_longer_called_stops_mattering() {
    let watched = ObservedRouter::with_policy("", BACKUP);
    watched.ask(3, "retired", "fail").await;
    watched.ask(1, "m", "answer").await;
    assert_eq!(watched.main("state"), "degraded");
    sleep(HOUR).await;
    assert_eq!(watched.main("state"), "idle");
}

#[tokio::test(start_paused = true)]
async fn the_gateways_own_shortage_is_not_blamed_on_a_deployment() {
    for policy in POLICIES {
        let watched = ObservedRouter::with_policy(policy, "");
        watched.ask(1, "m", "answer").await;
        for _ in 0..4 {
            watched.ask(1, "m", "run out of descriptors").await;
        }
        // The retries take long enough for the first answer to be forgotten.
        let state = watched.main("state");
        assert!(state == "healthy" || state == "idle", "{state} under {policy:?}");
    }
}
