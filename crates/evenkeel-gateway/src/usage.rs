//! `GET /_evenkeel/usage`: who spent what, as far as the viewer may know.

use std::time::Duration;

use evenkeel::ErrorKind;
use evenkeel_core::spend::unix_seconds;
use evenkeel_core::time::wall_clock;
use evenkeel_store::usage::{Options, Query, UsageReport};
use percent_encoding::percent_decode_str;

use crate::auth::Identity;
use crate::{Refusal, Setup};

/// How long a report waits for this process's last calls to be written.
const WRITE_PATIENCE: Duration = Duration::from_millis(500);
/// One report is made at a time, since a large one takes much memory.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(crate) async fn report(setup: &Setup, viewer: &Identity, query: &str) -> Result<String, Refusal> {
    let invalid = |problem| Refusal::invalid(400, problem);
    let unavailable = |cause| Refusal::new(503, ErrorKind::Overloaded, cause);
    let mut query =
        Query::new(&options(query).map_err(invalid)?, unix_seconds(wall_clock())).map_err(invalid)?;
    if !matches!(viewer, Identity::Admin) {
        query.client = Some(viewer.client().map(|client| client.name.to_string()).unwrap_or_default());
    }
    let source = setup.config.usage_source();
    let source = source.map_err(|error| Refusal::invalid(404, error.to_string()))?;

    let turn = TURN.lock().await;
    let _ = tokio::time::timeout(WRITE_PATIENCE, setup.runtime.ledger().flush()).await;
    let runtime = tokio::runtime::Handle::current();
    let make = move || {
        let (mut report, _turn) = (UsageReport::new(query), turn);
        runtime.block_on(source.read(&mut report)).map_err(unavailable)?;
        report.check_size().map_err(invalid)?;
        serde_json::to_string(&report).map_err(|error| unavailable(error.to_string()))
    };
    tokio::task::spawn_blocking(make).await.map_err(|error| unavailable(error.to_string()))?
}

fn options(query: &str) -> Result<Options, String> {
    let mut options = Options::default();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let option = match name {
            "month" => &mut options.month,
            "from" => &mut options.from,
            "to" => &mut options.to,
            "by" => &mut options.by,
            // Gemini's clients send their key there.
            "key" => continue,
            _ => return Err("the query takes only `month`, `from`, `to` and `by`".into()),
        };
        *option = Some(percent_decode_str(value).decode_utf8_lossy().chars().take(64).collect());
    }
    Ok(options)
}
