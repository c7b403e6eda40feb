use evenkeel::{FleetBuilder, Period, Price, SpendLimit};
use futures_util::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::*;

/// Whether a member gets in. Its call is answered either way, once the first try at connecting has ended.
async fn joins(fleet: FleetBuilder) -> bool {
    let member = Member::of(fleet.build().unwrap(), policy().concurrency(1, 1));
    member.call().await.unwrap();
    member.fleet.is_connected()
}

async fn must_join(fleet: FleetBuilder) {
    Member::of(fleet.build().unwrap(), policy()).connected().await;
}

#[tokio::test]
async fn a_password_is_sent_and_a_wrong_one_stops_no_call() {
    let redis = Redis::start_with(&["--requirepass", "p@ss/word"]);
    let with = |login: &str| Fleet::builder(format!("redis://{login}{}", redis.address()));
    must_join(with(":p%40ss%2Fword@")).await;
    assert!(!joins(with(":wrong@")).await && !joins(with("")).await);
}

#[tokio::test]
async fn the_documented_acl_rule_is_enough() {
    let docs =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/fleet.md")).unwrap();
    let rule = docs.lines().find(|line| line.starts_with("ACL SETUSER evenkeel")).unwrap();
    let (redis, llm) = (Redis::start(), Llm::new());
    assert_eq!(redis.command(&rule.split(' ').collect::<Vec<_>>()), "OK");
    let members = [(); 2].map(|()| {
        let limit = SpendLimit::new(1.0, Period::Day).unwrap();
        let policy = policy().concurrency(1, 8).requests_per_minute(600).price(Price::new(1.0, 1.0));
        let fleet = Fleet::builder(format!("redis://evenkeel:PASSWORD@{}/2", redis.address()));
        Member::of(fleet.build().unwrap(), policy.spend_limit(&limit))
    });
    regrouped(&members).await;
    assert_eq!(llm.answer(members.each_ref().map(|member| llm.start(member, 3))).await, 6);
    members[0].fail(evenkeel::Error::new(QuotaExhausted, "scripted")).await;
    members[0].pipeline.close_breaker();
    members[0].fleet.leave().await;
    assert_eq!((redis.command(&["ACL", "LOG"]), llm.log().peak), (String::new(), 1));
}

#[tokio::test]
async fn tls_trusts_only_the_authority_that_it_is_given() {
    let (redis, stranger) = (Redis::start_with_tls(&["--requirepass", "secret"]), Redis::start_with_tls(&[]));
    let fleet = || Fleet::builder(format!("rediss://:secret@{}", redis.address()));
    must_join(fleet().ca_pem(redis.ca_pem())).await;
    assert!(!joins(fleet()).await && !joins(fleet().ca_pem(stranger.ca_pem())).await);
}

#[test]
fn a_wrong_setting_is_named_and_the_password_is_not() {
    let good = || Fleet::builder("redis://:hunter2@127.0.0.1");
    let cases = [
        (Fleet::builder("127.0.0.1:6379"), "url"),
        (Fleet::builder("http://:hunter2@127.0.0.1"), "url"),
        (Fleet::builder("redis://:hunter2@127.0.0.1/first"), "url"),
        (Fleet::builder("redis://hunter2:1/x@127.0.0.1"), "url"),
        (Fleet::builder("redis://hunter2:1?x@127.0.0.1"), "url"),
        (Fleet::builder("rediss://:hunter2@127.0.0.1/#insecure"), "url"),
        (good().namespace(""), "namespace"),
        (good().namespace("a}b"), "namespace"),
        (good().lease(secs(0)), "lease"),
        (good().ca_pem("-----BEGIN CERTIFICATE-----"), "ca_pem"),
        (Fleet::builder("rediss://:hunter2@127.0.0.1").ca_pem("not a certificate"), "ca_pem"),
    ];
    for (builder, setting) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting, "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
    let fleet = good().build().unwrap();
    assert!(!format!("{:?} {fleet:?} {:?}", good(), policy().fleet(&fleet)).contains("hunter2"));
}

#[tokio::test]
async fn a_call_takes_one_round_trip_for_its_permit_and_rates_and_one_for_its_money() {
    let (redis, limit) = (Redis::start(), SpendLimit::new(100.0, Period::Month).unwrap());
    let limited = policy().concurrency(4, 4).requests_per_minute(6000).tokens_per_minute(1_000_000);
    let member = Member::join(&redis, limited.price(Price::new(1.0, 1.0)).spend_limit(&limit)).await;
    let mut monitor = BufReader::new(TcpStream::connect(redis.address()).await.unwrap());
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = monitor.lines();
    lines.next_line().await.unwrap();

    member.pipeline.call(async || Ok(redis.command(&["ECHO", "sent"]))).await.unwrap();
    let mut trips = Vec::new();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.contains("ECHO")) {
        // Beats go on whether or not there are calls, and nobody waits for them.
        let is_only_a_beat =
            (line.contains("beat") && !line.contains(r#"\"ask\""#)) || line.contains(r#"held\":0,"#);
        if !line.contains(" lua] ") && !is_only_a_beat {
            trips.push(line);
        }
    }
    // The ledger's own beat may renew the hold before the call is sent.
    assert!(matches!(&trips[..], [ask, _] | [ask, _, _] if ask.contains("ask")), "{trips:#?}");
}

#[tokio::test]
async fn a_call_that_nothing_shared_limits_never_waits_for_the_server() {
    let redis = Redis::start();
    let member = Member::join(&redis, policy()).await;
    assert!(matches!(member.call().now_or_never(), Some(Ok(()))));
}

#[tokio::test]
async fn every_key_has_the_version_and_namespace_and_expires() {
    let (redis, llm, limit) = (Redis::start(), Llm::new(), SpendLimit::new(1.0, Period::Month).unwrap());
    let limited = policy().concurrency(2, 4).requests_per_minute(60).price(Price::new(1.0, 1.0));
    let member = Member::join(&redis, limited.spend_limit(&limit)).await;
    let other = Member::of(member.fleet.clone(), Pipeline::builder("other"));
    other.fail(evenkeel::Error::new(QuotaExhausted, "scripted")).await;
    let _calls = llm.start(&member, 3);
    line_is(&redis, 1).await;

    let keys = redis.command(&["KEYS", "*"]);
    assert!(keys.lines().count() >= 8, "{keys}");
    for key in keys.lines() {
        assert!(key.starts_with(PREFIX) && redis.command(&["TTL", key]) != "-1", "{key}");
    }
}
