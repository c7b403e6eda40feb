//! `check --live`: a few tiny real calls to every step of every route, each step alone and with no retries.
//!
//! `plan` says what to ask of whom, `requests` writes the calls, and `report` prints what came of them.

mod plan;
mod report;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::router::Router;
use evenkeel::{Error, ErrorKind, Event, Usage};
use evenkeel_config::{Config, Runtime};
use evenkeel_router::{CallOptions, StepId};
use futures_util::future::join_all;
use http::HeaderValue;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use plan::{Subject, Untried};
pub use report::Report;
use report::{Bill, Row, TestResult};
use requests::{Conversation, Test};

/// For one call. A deployment that hangs should not keep the operator waiting for its whole timeout.
const TIMEOUT: &str = "60s";

/// Routes that are patterns are asked for the first of `models` that they take.
pub async fn check(config: &Config, models: &[String]) -> anyhow::Result<Report> {
    let bill = Arc::new(Mutex::new(Bill::default()));
    let mut runtime = Runtime::default();
    let builder = Router::builder().on_event(add_costs_to(bill.clone()));
    let router = runtime.load(config, builder, crate::wiring::connect(config, None)?)?;

    let subjects = plan::subjects(&router, models);
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    for subject in &subjects {
        by_server.entry(&subject.base_url).or_default().push(subject);
    }
    // Each server gets one call at a time, so that no limit of a provider's is met.
    let tested = join_all(by_server.into_values().map(|subjects| test_in_turn(&router, subjects))).await;
    runtime.close().await;

    let mut rows: Vec<_> = tested.into_iter().flatten().collect();
    rows.sort_by_key(|row| row.subject.place);
    Ok(Report { rows, bill: bill.lock().clone() })
}

fn add_costs_to(bill: Arc<Mutex<Bill>>) -> impl Fn(&Event<'_>) + Send + Sync + 'static {
    move |event| {
        let Event::Attempt { deployment, usage, cost, .. } = *event else { return };
        let mut bill = bill.lock();
        bill.calls += 1;
        bill.dollars += cost.unwrap_or_default();
        if cost.is_none() && usage != Usage::default() {
            bill.unpriced.insert(deployment.to_owned());
        }
    }
}

/// A model that backs up many routes is paid for once.
async fn test_in_turn(router: &Router, subjects: Vec<&Subject>) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for subject in subjects {
        let same = rows.iter().find(|row| row.subject.gets_the_same_calls_as(subject));
        let mut results = same.map(|row| row.results.clone()).unwrap_or_default();
        if same.is_none() {
            for &test in subject.tests() {
                results.push(run(router, subject, test, &results).await);
            }
        }
        rows.push(Row { subject: subject.clone(), results });
    }
    rows
}

async fn run(router: &Router, subject: &Subject, test: Test, earlier: &[TestResult]) -> TestResult {
    let mut result = TestResult::new(test);
    match subject.untried {
        Some(Untried::LacksApi) => result.fail_for_lack_of_api(subject),
        Some(why) => result.skip(why),
        None => match converse(router, subject, test, &mut result).await {
            Ok(()) => result.ok = Some(true),
            Err(error) => result.fail(&error, earlier),
        },
    }
    result
}

async fn converse(
    router: &Router,
    subject: &Subject,
    test: Test,
    result: &mut TestResult,
) -> Result<(), Error> {
    let mut conversation = Conversation::new(subject.api, test, &subject.asked_for);
    let reply = call(router, subject.step, &conversation, &mut result.changes).await?;
    if test != Test::Tools {
        return Ok(());
    }
    let reply = serde_json::from_slice(&reply)
        .map_err(|_| Error::new(ErrorKind::InvalidResponse, "the reply is not JSON"))?;
    if conversation.answer_tool_calls(&reply) {
        call(router, subject.step, &conversation, &mut result.changes).await?;
    } else {
        result.note = Some("The model called no tool, so the second turn was not tried.");
    }
    Ok(())
}

/// The whole body of the answer. What the router left out of the request, or repaired, is added to `changes`.
async fn call(
    router: &Router,
    step: StepId,
    conversation: &Conversation<'_>,
    changes: &mut BTreeSet<String>,
) -> Result<Bytes, Error> {
    let mut request = conversation.request().map_err(Error::other)?;
    request.headers_mut().insert("x-evenkeel-timeout", HeaderValue::from_static(TIMEOUT));
    let options = CallOptions::of(request.extensions_mut());
    options.only_step = Some(step);
    options.tries_once = true;
    options.skips_keep_alives = true;

    let (mut head, body) = router.call(request).await.into_parts();
    let lists = head.headers.get_all("x-evenkeel-dropped").into_iter().filter_map(|list| list.to_str().ok());
    changes.extend(lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()));
    match head.extensions.remove::<Error>() {
        Some(error) => Err(error),
        None => Ok(body.collect().await?.to_bytes()),
    }
}
