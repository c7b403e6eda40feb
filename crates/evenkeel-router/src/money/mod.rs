//! What a spend limit needs of HTTP requests: the terms that decide their highest cost, the fields that it adds to
//! them, and the background jobs that outlast them.

mod amend;
mod batches;
mod jobs;
mod sizes;
mod terms;
mod usage_chunk;

use std::sync::Arc;

use futures_util::future::Either;
use http::{HeaderMap, StatusCode};

use super::upstream::attempt::{self, Reply, Visit};
use super::upstream::outbound::Outbound;
use super::{ParsedRequest, Table};
pub(crate) use amend::Amendments;
use evenkeel_core::Error;
use evenkeel_core::pipeline::billing::{Terms, is_under_limit};
use evenkeel_core::pipeline::{Progress, Scope, Sent};
pub(crate) use jobs::{Background, Jobs};
pub(crate) use sizes::Sizes;
pub(crate) use terms::of as terms_of;
pub(super) use usage_chunk::{hide_usage, lacks_usage};

/// Tells billing what it must know of a request, before its first attempt. With no limit, the body is not read again.
pub(super) async fn prepare(table: &Table, parsed: &ParsedRequest, scopes: &[Arc<Scope>]) {
    let billing = &parsed.context.billing;
    if table.records_usage {
        billing.usage_ledger.get_or_init(|| table.ledger.clone());
    }
    let is_limited = scopes.iter().any(|scope| is_under_limit(scope, &parsed.context));
    let terms = if is_limited { Box::pin(terms_of(table, parsed)).await } else { Terms::PLAIN };
    let concerns_job =
        parsed.endpoint.polls_job || parsed.peek.is_background || batches::are_concerned(parsed);
    let terms = Terms { concerns_job, ..terms };
    if terms != Terms::PLAIN {
        billing.terms.get_or_init(|| Box::new(terms));
    }
}

/// One call to a provider, with what a limit or a background job adds to it.
pub(super) fn attempt<'a>(
    visit: &'a Visit<'a>,
    outbound: &'a Outbound,
    sent: Sent,
    progress: &'a Progress,
) -> impl Future<Output = Result<(StatusCode, HeaderMap, Reply), Error>> + 'a {
    let Visit { router, scope, parsed, .. } = *visit;
    let mut amendments = Amendments::due(scope, parsed, outbound, &sent);
    if amendments.is_empty() && !parsed.endpoint.polls_job && !batches::are_concerned(parsed) {
        return Either::Left(attempt::attempt(visit, outbound, None, sent, progress));
    }
    Either::Right(Box::pin(async move {
        let polled = jobs::polled(&router.table, parsed).await;
        loop {
            let due = (!amendments.is_empty()).then_some(&amendments);
            match attempt::attempt(visit, outbound, due, sent, progress).await {
                // A refusal is free, so the same reservation covers the call that follows it.
                Err(error) if amendments.retreat(&error) => {}
                Err(error) => return Err(error),
                Ok(mut answer) => {
                    amendments.note_accepted(scope);
                    if let (Some(job), Reply::Whole { bytes, .. }) = (polled, &answer.2) {
                        job.note_status(bytes);
                    }
                    if batches::are_concerned(parsed) {
                        answer.2 = batches::follow(&router.table, scope, parsed, answer.2).await;
                    }
                    return Ok(answer);
                }
            }
        }
    }))
}
