//! In a rolling upgrade, members of two releases read and clear away each other's claims.

use evenkeel::{Period, Price, SpendLimit};
use serde_json::Value;

use crate::support::*;

/// The commands that leave a server as it is while a member of format 1 runs one call.
const RUNNING_CALL: &str = include_str!("../fixtures/fleet-line-v1.txt");
const OLD_MEMBER: &str = "5f0c1d7be29a4e63";

async fn member_with_the_fixtures_limits(redis: &Redis) -> Member {
    let limit = SpendLimit::new(25.0, Period::Month).unwrap();
    let rates = policy().concurrency(1, 8).requests_per_minute(600).tokens_per_minute(6000);
    let fleet = Fleet::builder(redis.url()).lease(secs(2)).build().unwrap();
    Member::of(fleet, rates.price(Price::new(1e6, 1e6)).spend_limit(&limit)).connected().await
}

fn sorted_lines(reply: &str) -> Vec<&str> {
    let mut lines: Vec<_> = reply.lines().collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn a_claim_in_format_1_holds_its_permit_until_its_member_lapses() {
    let (redis, llm) = (Redis::start(), Llm::new());
    for command in RUNNING_CALL.lines() {
        redis.command(&command.split(' ').collect::<Vec<_>>());
    }
    let member = member_with_the_fixtures_limits(&redis).await;
    let calls = llm.start(&member, 1);
    line_is(&redis, 1).await;
    assert_eq!((member.fleet.members(), llm.log().running), (2, 0));

    redis.command(&["ZADD", &format!("{PREFIX}members"), "0", OLD_MEMBER]);
    assert_eq!(llm.answer([calls]).await, 1);
    assert_eq!(redis.command(&["EXISTS", &format!("{PREFIX}member:{OLD_MEMBER}")]), "0");
}

#[tokio::test]
async fn a_running_call_is_written_in_format_1() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let member = member_with_the_fixtures_limits(&redis).await;
    let _calls = llm.start(&member, 1);
    llm.runs(1).await;

    let lease = redis.command(&["ZRANGE", &format!("{PREFIX}leases:main"), "0", "0"]);
    let (name, id) = lease.split_once(':').unwrap();
    let expected = RUNNING_CALL.replace(OLD_MEMBER, name).replace("\"id\":7", &format!("\"id\":{id}"));
    let commands: Vec<Vec<_>> = expected.lines().map(|command| command.split(' ').collect()).collect();
    let [members, _, claim, _, hold, rates] = &commands[..] else { panic!("{commands:?}") };

    assert_eq!(redis.command(&["ZRANGE", members[1], "0", "-1"]), name);
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    // Money is no longer part of a claim. Its hold is where it was.
    let mut without_money = json(claim[3]);
    without_money.as_object_mut().unwrap().remove("money");
    assert_eq!(json(&redis.command(&["HGET", claim[1], id])), without_money);
    assert_eq!(redis.command(&["HGET", hold[1], name]), hold[3]);
    let fields: Vec<_> = rates[2..].iter().step_by(2).copied().collect();
    assert_eq!(sorted_lines(&redis.command(&["HKEYS", rates[1]])), sorted_lines(&fields.join("\n")));
}
