//! A spend limit in a state file: what it opens, what it refuses, and what a kill leaves of it.
#![allow(clippy::unwrap_used, reason = "in a test's helper, a panic is the report")]

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use evenkeel::router::{Body, Deployment, Payload, Router, Sending, Transport};
use evenkeel::{Error, ErrorKind, Fleet, Period, Pipeline, Price, SpendLimit, Usage};
use evenkeel_core::fleet::Membership;
use evenkeel_core::spend::Ledger;
use evenkeel_core::spend::unix_seconds;
use evenkeel_store::state_file::{StateFile, keep_in_file};
use evenkeel_store::usage::{Options, Query, UsageReport};
use evenkeel_testkit::Redis;
use futures_util::future::join_all;
use http::{Request, Response};
use sqlx::{Connection, Executor, SqliteConnection};

fn open(path: &Path, dollars: f64) -> SpendLimit {
    SpendLimit::new(dollars, Period::Month).unwrap().with_file(path).unwrap()
}

/// Each token costs a dollar.
fn pipeline(limit: &SpendLimit) -> Pipeline {
    Pipeline::builder("main").price(Price::new(1e6, 1e6)).spend_limit(limit).build().unwrap()
}

/// Reserves $3, and uses $2.
async fn buy(pipeline: &Pipeline, provider: impl AsyncFn()) -> Result<(), Error> {
    let provider = &provider;
    let call = pipeline.request().tokens(1).max_output_tokens(2).call(|attempt| async move {
        provider().await;
        attempt.report_usage(Usage::new(1, 1));
        Ok(())
    });
    call.await
}

async fn run_sql(path: &Path, statements: &'static str) {
    let mut connection =
        SqliteConnection::connect(&format!("sqlite:{}?mode=rwc", path.display())).await.unwrap();
    connection.execute(statements).await.unwrap();
    connection.close().await.unwrap();
}

fn place() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    (folder, path)
}

#[tokio::test]
async fn every_version_opens_with_all_its_totals() {
    // The fixtures' times are moved to the year 2280, so that their period has not ended.
    let lasting = |text: &str| text.replace("17987", "97987");
    let (v1, v2) =
        (lasting(include_str!("fixtures/spend-v1.json")), lasting(include_str!("fixtures/spend-v2.jsonl")));
    let edited = format!("\u{feff}\r\n{}", v2.replace(',', ",\r\n  "));
    for (text, search) in [(Some(v1), 0.0), (Some(v2), 4.0), (Some(edited), 4.0), (None, 4.0)] {
        let (_folder, path) = place();
        match text {
            Some(text) => std::fs::write(&path, text).unwrap(),
            None => run_sql(&path, include_str!("fixtures/state-v3.sql")).await,
        }
        for bought in [0.0, 2.0] {
            let limit = open(&path, 100.0);
            let client = evenkeel_core::SpendLimit::for_client("search", 100.0, Period::Day).unwrap();
            keep_in_file(&client, &path).unwrap();
            assert_eq!((limit.spent(), client.spent()), (12.5 + bought, search));
            buy(&pipeline(&limit), async || {}).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_damaged_newer_or_foreign_file_is_refused_and_left_unchanged() {
    let (_folder, path) = place();
    let database = async |statements| {
        let (_folder, path) = place();
        run_sql(&path, include_str!("fixtures/state-v3.sql")).await;
        run_sql(&path, statements).await;
        std::fs::read(path).unwrap()
    };
    let good = database("SELECT 1").await;
    let scrambled = [&good[..8192], &vec![7; good.len() - 8192]].concat();
    for (bytes, cause) in [
        (br#"{"version":4}"#.to_vec(), "upgrade evenkeel"),
        (database("UPDATE evenkeel_state_schema SET version = 4").await, "upgrade evenkeel"),
        (b"notes".to_vec(), "is not evenkeel's"),
        (database("DROP TABLE evenkeel_state_schema").await, "is not evenkeel's"),
        (include_bytes!("fixtures/spend-v2.jsonl")[..280].to_vec(), "is damaged"),
        (good[..good.len() / 2].to_vec(), "is damaged"),
        (scrambled, "is damaged"),
    ] {
        std::fs::write(&path, &bytes).unwrap();
        let error = SpendLimit::new(1.0, Period::Day).unwrap().with_file(&path).unwrap_err();
        assert!(error.problem().contains(cause), "{error}");
        assert!(std::fs::read(&path).unwrap() == bytes, "{error}");
    }
}

#[tokio::test]
async fn those_who_share_a_file_share_the_limit_and_use_all_of_it() {
    let (_folder, path) = place();
    let pipelines = [(); 3].map(|()| pipeline(&open(&path, 41.0)));
    let slow = async || tokio::time::sleep(Duration::from_millis(5)).await;
    let results = join_all(pipelines.iter().cycle().take(60).map(|pipeline| buy(pipeline, slow))).await;
    let refusals: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!(refusals, [ErrorKind::BudgetExceeded; 40]);
    drop(pipelines);
    assert_eq!(open(&path, 41.0).spent(), 40.0);
}

/// Starts a background job, which has used 30 tokens when it is polled.
struct Background;

impl Transport for Background {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let done = r#""completed","usage":{"input_tokens":100,"output_tokens":30}"#;
        let status = if request.method() == "GET" { done } else { r#""queued""# };
        let body = format!(r#"{{"id":"resp_1","object":"response","status":{status}}}"#);
        Box::pin(async {
            Response::builder()
                .header("content-type", "application/json")
                .body(Body::from(body))
                .map_err(Error::other)
        })
    }
}

#[tokio::test]
async fn a_job_that_one_process_starts_is_paid_for_once_through_others_and_is_in_the_days_usage() {
    let ((_folder, path), redis) = (place(), Redis::start());
    let in_file = || Ledger::new(StateFile::new(&path));
    let in_redis = || Fleet::builder(redis.url()).build().unwrap().ledger().clone();
    for ledger in [&in_file as &dyn Fn() -> Ledger, &in_redis] {
        let job = r#"{"model":"m","background":true,"max_output_tokens":900}"#;
        let poll = || Request::get("/v1/responses/resp_1").body(String::new());
        for (request, spent) in
            [(Request::post("/v1/responses").body(job.into()), 900.0), (poll(), 30.0), (poll(), 30.0)]
        {
            let (ledger, limit) = (ledger(), SpendLimit::new(1000.0, Period::Month).unwrap());
            limit.open_in(&ledger).unwrap();
            let policy = Pipeline::builder("main").price(Price::new(0.0, 1e6)).spend_limit(&limit);
            let builder = Router::builder().deployment(Deployment::new("http://main.invalid/v1", policy));
            let router = builder.ledger(ledger.clone(), true).build(Background).unwrap();
            assert_eq!(router.call(request.unwrap().map(Into::into)).await.status(), 200);
            ledger.flush().await;
            assert_eq!(limit.spent(), spent);
        }
    }
    let fleet = Fleet::builder(redis.url()).build().unwrap();
    for by in ["deployment,model", "day"] {
        let options = Options { by: Some(by.into()), ..Options::default() };
        let now = unix_seconds(evenkeel_core::time::wall_clock());
        let mut reports = [(); 2].map(|()| UsageReport::new(Query::new(&options, now).unwrap()));
        StateFile::new(&path).read_usage(&mut reports[0]).await.unwrap();
        fleet.read_usage(&mut reports[1]).await.unwrap();
        for report in reports {
            let rows: Vec<_> = report.rows().map(|row| serde_json::to_string(&row.sums()).unwrap()).collect();
            assert_eq!(rows, ["[1,100,0,30,30.0,0.0,0]"], "{by}");
        }
    }
    for key in redis.command(&["KEYS", "*usage:*"]).lines() {
        let days = redis.command(&["TTL", key]).parse::<u64>().unwrap() / 86_400;
        assert!((400..=431).contains(&days), "{key} is kept for {days} days");
    }
}

#[tokio::test]
async fn usage_is_read_from_a_stored_file_and_no_file_is_made_or_changed() {
    let (_folder, path) = place();
    let read = async |by: &str| {
        let options = Options { by: Some(by.into()), ..Options::default() };
        let mut report = UsageReport::new(Query::new(&options, 113_411 * 86_400).unwrap());
        StateFile::new(&path).read_usage(&mut report).await.unwrap();
        Vec::from_iter(report.rows().map(|row| row.values.join(" ")))
    };
    assert!(read("model").await.is_empty() && !path.exists());
    let earlier = include_str!("fixtures/spend-v2.jsonl");
    std::fs::write(&path, earlier).unwrap();
    assert!(read("model").await.is_empty() && std::fs::read_to_string(&path).unwrap() == earlier);
    std::fs::remove_file(&path).unwrap();
    run_sql(&path, include_str!("fixtures/state-v3.sql")).await;
    assert_eq!(read("model,client").await, ["gpt-4o search"]);
    assert_eq!(read("day,deployment").await, ["2280-07-05 openai"]);
}

#[tokio::test]
async fn a_fleet_starts_from_a_members_file_if_redis_has_lost_the_total() {
    let (_folder, path) = place();
    for spent in [2.0, 4.0] {
        let (redis, limit) = (Redis::start(), open(&path, 100.0));
        let fleet = Fleet::builder(redis.url()).build().unwrap();
        let policy = Pipeline::builder("main").price(Price::new(1e6, 1e6)).spend_limit(&limit).fleet(&fleet);
        buy(&policy.build().unwrap(), async || {}).await.unwrap();
        fleet.leave().await;
        assert_eq!(limit.spent(), spent);
    }
}

const AT_ONCE: usize = 4;

/// The process that the next test starts and kills. It prints a line for each call that a provider would bill.
#[tokio::test]
#[ignore = "it is started by `random_kills_of_several_processes_lose_no_money`"]
async fn spender() {
    let pipeline = pipeline(&open(Path::new(&std::env::var("STATE_FILE").unwrap()), 1e9));
    let provider = async || {
        println!("\nbilled");
        tokio::time::sleep(Duration::from_millis(1)).await;
    };
    join_all([(); AT_ONCE].map(async |()| while buy(&pipeline, provider).await.is_ok() {})).await;
}

#[test]
fn random_kills_of_several_processes_lose_no_money() {
    const KILLS: usize = 24;
    let (_folder, path) = place();
    let start = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["spender", "--exact", "--ignored", "--nocapture"]).env("STATE_FILE", &path);
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    // It is killed after so many calls, which with none is while it opens the file. Gives the calls that it made.
    let kill = |mut child: Child, calls: usize| {
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let is_billed = |line: &std::io::Result<String>| line.as_ref().unwrap() == "billed";
        assert_eq!(output.by_ref().lines().filter(is_billed).take(calls).count(), calls);
        child.kill().unwrap();
        child.wait().unwrap();
        calls + output.lines().filter(is_billed).count()
    };
    let (mut rng, mut running, mut billed) = (fastrand::Rng::with_seed(20), vec![start(), start()], 0);
    for _ in 2..KILLS {
        running.push(start());
        billed += kill(running.swap_remove(rng.usize(..3)), rng.usize(..40).saturating_sub(8));
    }
    billed += running.into_iter().map(|child| kill(child, 1)).sum::<usize>();

    // At a kill, each task has one call whose end may not be written, and one that may not have been sent.
    let (least, spent) = (2.0 * billed as f64, open(&path, 1e9).spent());
    assert!((least..=least + (KILLS * AT_ONCE * 4) as f64).contains(&spent), "{spent} for {least}");
}
