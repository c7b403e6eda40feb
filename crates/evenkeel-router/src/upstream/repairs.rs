//! Sends a refused request again with what its refusal calls for, within the same attempt.
//!
//! A refusal is not billed, and no repair raises the most that a call can cost, so the attempt's reservation covers
//! the calls that follow. A call for the `flex` tier is reserved at the standard price, which it pays without it.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::attempt::{Reply, Visit};
use super::outbound::Outbound;
use crate::money;
use evenkeel_core::pipeline::{Progress, Sent};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::repair::{Lesson, diagnose, refuses_reasoning};

/// How often one request is repaired for one deployment, besides the once that it may lose its reasoning.
const MOST_REPAIRS: u8 = 4;

/// What one deployment's refusals of one request have led to.
#[derive(Clone, Default)]
pub(crate) struct Repairs {
    pub(super) lessons: Vec<Lesson>,
    pub(super) drops_reasoning: bool,
    rounds: u8,
    last_refusal: Option<Error>,
}

impl Visit<'_> {
    pub(crate) async fn attempt(
        self,
        mut outbound: Arc<Outbound>,
        sent: Sent,
        progress: Arc<Progress>,
    ) -> Result<(StatusCode, HeaderMap, Reply), Error> {
        loop {
            let error = match money::attempt(&self, &outbound, sent, &progress).await {
                Ok((status, mut headers, reply)) => {
                    outbound.name_dropped(&mut headers);
                    self.remember(&outbound);
                    return Ok((status, headers, reply));
                }
                Err(error) if !matches!(error.status(), Some(400 | 404 | 422)) => return Err(error),
                Err(error) => error,
            };
            match Box::pin(self.repaired(&outbound, &error)).await {
                Some(repaired) => outbound = self.outbounds.keep(self.index, repaired),
                // The fault may be ours, so it must not end the request.
                None if outbound.is_ours
                    && error.kind() == ErrorKind::InvalidRequest
                    && error.status() != Some(404) =>
                {
                    return Err(error.skipping_deployment());
                }
                None => return Err(error),
            }
        }
    }

    /// What to send in place of `refused`, if `error` calls for anything else.
    async fn repaired(self, refused: &Outbound, error: &Error) -> Option<Outbound> {
        let with = async |repairs| {
            let outbound = Outbound::new(self.upstream, self.parsed, repairs, &self.router.table).await;
            outbound.ok().filter(|outbound| !outbound.sends_same_as(refused))
        };
        if !refused.repairs.drops_reasoning
            && refuses_reasoning(error)
            && let Some(outbound) = with(Repairs { drops_reasoning: true, ..refused.repairs.clone() }).await
        {
            self.log(&["reasoning".to_owned()]);
            return Some(outbound);
        }
        with(self.diagnose(refused, error)?).await
    }

    fn diagnose(self, refused: &Outbound, error: &Error) -> Option<Repairs> {
        let mut repairs = refused.repairs.clone();
        if !refused.is_ours || repairs.rounds == MOST_REPAIRS {
            return None;
        }
        let body = refused.body(&self.router.table.resources).ok()?;
        let mut draft = refused.draft(&body, self.upstream, self.parsed)?;
        let mut lessons = diagnose(error, &mut draft);
        lessons.retain(|new| repairs.lessons.iter().all(|made| made.repair != new.repair));
        lessons.first()?;
        // What was changed for the same words before was not their cause.
        if repairs
            .last_refusal
            .replace(error.clone())
            .is_some_and(|last| last.message() == error.message() && !names_field(error))
        {
            repairs.lessons.iter_mut().for_each(|lesson| lesson.is_trusted = false);
        }
        self.log(&draft.changed);
        repairs.lessons.append(&mut lessons);
        repairs.rounds += 1;
        Some(repairs)
    }

    fn remember(self, answered: &Outbound) {
        // Once the reasoning has gone too, nothing shows which change the answer is owed to.
        if !answered.repairs.lessons.is_empty() && !answered.repairs.drops_reasoning {
            let lessons = answered.repairs.lessons.iter().filter(|lesson| lesson.is_trusted);
            self.router.table.runtime.lessons.add(self.upstream, self.parsed, &answered.endpoint, lessons);
        }
    }

    fn log(self, changed: &[String]) {
        tracing::info!(
            request = self.parsed.context.request_id(),
            deployment = self.upstream.name(),
            "the request was refused; sending it again with a change to: {}",
            if changed.is_empty() { "stop".to_owned() } else { changed.join(", ") }
        );
    }
}

/// Whether the error's own structure names a field, so that the same words may be about another one each time.
fn names_field(error: &Error) -> bool {
    evenkeel_core::classify::complaints(error).iter().any(|complaint| !complaint.field.is_empty())
}
