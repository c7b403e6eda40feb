use evenkeel::{Period, Price, SpendLimit};
use jiff::civil::{Date, date};
use jiff::tz::Offset;

use crate::support::*;

/// A member with a limit of its own, as another process would have. Each token costs a dollar, so a call
/// reserves $10 and uses $4.
async fn metered(redis: &Redis, dollars: f64, per: Period) -> (SpendLimit, Member) {
    let limit = SpendLimit::new(dollars, per).unwrap();
    let fleet = Fleet::builder(redis.url()).lease(secs(2)).build().unwrap();
    let member =
        Member::of(fleet, policy().price(Price::new(1e6, 1e6)).spend_limit(&limit)).connected().await;
    (limit, member)
}

async fn pair(redis: &Redis, dollars: f64) -> ([SpendLimit; 2], [Member; 2]) {
    let (first, second) =
        (metered(redis, dollars, Period::Month).await, metered(redis, dollars, Period::Month).await);
    let members = [first.1, second.1];
    regrouped(&members).await;
    ([first.0, second.0], members)
}

/// How many of `calls`, made one after another, got through.
async fn buy(member: &Member, calls: usize) -> usize {
    let (llm, mut bought) = (Llm::new(), 0);
    for _ in 0..calls {
        bought += llm.answer([llm.start(member, 1)]).await;
    }
    bought
}

async fn all_show(limits: &[SpendLimit], dollars: f64) {
    until("the total to spread", || limits.iter().all(|limit| limit.spent() >= dollars)).await;
    limits.iter().for_each(|limit| assert_eq!(limit.spent(), dollars));
}

fn midnight(day: Date) -> i64 {
    Offset::UTC.to_timestamp(day.into()).unwrap().as_second()
}

fn today(redis: &Redis) -> (i64, Date) {
    let now = redis.command(&["TIME"]).lines().next().unwrap().parse().unwrap();
    (now, Offset::UTC.to_datetime(jiff::Timestamp::from_second(now).unwrap()).date())
}

fn month_end(day: Date) -> i64 {
    midnight(day.last_of_month().tomorrow().unwrap())
}

#[tokio::test]
async fn a_crowd_at_two_members_cannot_overspend() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let (limits, members) = pair(&redis, 55.0).await;
    let calls = members.each_ref().map(|member| llm.start(member, 25));
    llm.runs(5).await;
    assert_eq!(llm.answer(calls).await, 12);
    let refused = llm.start(&members[1], 1).remove(0).await.unwrap();
    assert_eq!(refusal(refused), BudgetExceeded);
    all_show(&limits, 48.0).await;
}

#[tokio::test]
async fn a_model_priced_at_zero_is_answered_when_the_money_is_spent() {
    let redis = Redis::start();
    let (limit, paid) = metered(&redis, 20.0, Period::Month).await;
    // One answer that costs more than it reserved takes the total past the limit.
    let overrun = paid.pipeline.request().tokens(3).max_output_tokens(7).call(|attempt| async move {
        attempt.report_usage(evenkeel::Usage::new(3, 22));
        Ok(())
    });
    overrun.await.unwrap();

    let other_limit = SpendLimit::new(20.0, Period::Month).unwrap();
    let free = Pipeline::builder("local").price(Price::new(0.0, 0.0)).spend_limit(&other_limit);
    let free = Member::join(&redis, free).await;
    let limits = [limit, other_limit];
    all_show(&limits, 25.0).await;

    assert_eq!(refusal(Llm::new().start(&paid, 1).remove(0).await.unwrap()), BudgetExceeded);
    assert_eq!(buy(&free, 3).await, 3);
    all_show(&limits, 25.0).await;
}

#[tokio::test]
async fn the_total_outlives_every_member_and_binds_a_new_ones_first_call() {
    let redis = Redis::start();
    let (_, member) = metered(&redis, 20.0, Period::Month).await;
    assert_eq!(buy(&member, 3).await, 3);
    member.fleet.leave().await;

    let limit = SpendLimit::new(20.0, Period::Month).unwrap();
    let policy = policy().price(Price::new(1e6, 1e6)).spend_limit(&limit);
    assert_eq!(buy(&Member::of(Fleet::builder(redis.url()).build().unwrap(), policy), 1).await, 0);
}

#[tokio::test]
async fn in_an_outage_each_member_spends_its_share_and_all_is_counted_once_after() {
    let mut redis = Redis::start();
    let (limits, members) = pair(&redis, 60.0).await;
    assert_eq!(buy(&members[0], 2).await + buy(&members[1], 3).await, 5);
    all_show(&limits, 20.0).await;

    redis.stop();
    cut_off(&members).await;
    assert_eq!((buy(&members[0], 9).await, buy(&members[1], 9).await), (3, 3));
    redis.restart();
    all_show(&limits, 44.0).await;
    assert_eq!(redis.command(&["HGET", &format!("{PREFIX}spend:month"), "spent"]), "44000000000");
}

#[tokio::test]
async fn reports_that_a_stalled_server_runs_late_count_once() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let (limits, members) = pair(&redis, 1000.0).await;
    let calls = members.each_ref().map(|member| llm.start(member, 2));
    llm.runs(4).await;
    redis.stall();
    assert_eq!(llm.answer(calls).await + buy(&members[0], 1).await, 5);
    cut_off(&members).await;
    redis.resume();
    regrouped(&members).await;
    all_show(&limits, 20.0).await;
}

#[tokio::test]
async fn a_stall_that_outlasts_the_lease_does_not_bill_the_living_as_dead() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let (limits, members) = pair(&redis, 1000.0).await;
    let calls = members.each_ref().map(|member| llm.start(member, 2));
    llm.runs(4).await;
    redis.stall();
    tokio::time::sleep(secs(3)).await;
    redis.resume();
    regrouped(&members).await;
    assert_eq!(llm.answer(calls).await, 4);
    all_show(&limits, 16.0).await;
}

#[tokio::test]
async fn a_total_in_format_1_is_read_and_written() {
    let redis = Redis::start();
    let ends = month_end(today(&redis).1).to_string();
    let stored = include_str!("../fixtures/fleet-spend-v1.txt").replace("END_OF_MONTH", &ends);
    let words: Vec<_> = stored.split_whitespace().collect();
    redis.command(&words);

    let (limit, member) = metered(&redis, 25.0, Period::Month).await;
    all_show(&[limit], 12.5).await;
    assert_eq!(buy(&member, 2).await, 1);
    member.fleet.leave().await;
    let after = redis.command(&["HMGET", words[1], "ends", "born", "spent", "restored"]);
    assert_eq!(after, format!("{ends}\n1790812800000\n16500000000\n0"));
}

#[tokio::test]
async fn a_total_expires_when_its_calendar_period_ends() {
    let redis = Redis::start();
    let periods =
        [(Period::Hour, "hour"), (Period::Day, "day"), (Period::Week, "week"), (Period::Month, "month")];
    for (per, name) in periods {
        let end = |(now, day): (i64, Date)| match per {
            Period::Hour => now / 3600 * 3600 + 3600,
            Period::Day => midnight(day.tomorrow().unwrap()),
            Period::Week => midnight(day.nth_weekday(1, jiff::civil::Weekday::Monday).unwrap()),
            _ => month_end(day),
        };
        let _member = metered(&redis, 1.0, per).await;
        let key = format!("{PREFIX}spend:{name}");
        until(name, || redis.command(&["EXPIRETIME", &key]) == end(today(&redis)).to_string()).await;
    }
}

#[test]
fn the_script_knows_the_length_of_every_month() {
    let redis = Redis::start();
    let source = include_str!("../../../evenkeel-store/src/fleet/script/ledger.lua");
    let calendar = source.split("local function period_end").next().unwrap();
    let script = format!("local DAY = 86400\n{calendar}\nreturn month_end(tonumber(ARGV[1]))");
    for day in (1..=12).map(|month| date(2028, month, 1)).chain([date(2029, 2, 28), date(2100, 2, 28)]) {
        let told = redis.command(&["EVAL", &script, "0", &midnight(day).to_string()]);
        assert_eq!(told, month_end(day).to_string(), "{day}");
    }
}
