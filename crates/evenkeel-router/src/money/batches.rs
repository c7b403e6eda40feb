//! Counts the batches that callers start at a provider. Each is counted once, by the first reply that shows its usage:
//! the status of a batch that has ended, or else its results as they pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use evenkeel_core::Usage;
use evenkeel_core::pipeline::billing::Bill;
use evenkeel_core::pipeline::{KeyOwner, RequestContext, Scope, Target};
use evenkeel_core::spend::Ledger;
use evenkeel_providers::batches::usage::each_usage;
use evenkeel_providers::endpoint::Purpose;
use evenkeel_providers::stored::listing::id_of;
use evenkeel_providers::stored::{State, identity, ids_in_path, results_in};
use http::Method;
use http_body::{Body as _, SizeHint};

use super::jobs::{Job, Jobs};
use crate::body::{ChunkBuffer, Chunks, LARGEST_REPLY, PolledChunk};
use crate::memory::ReplyRoom;
use crate::upstream::attempt::Reply;
use crate::upstream::key::digest;
use crate::{Body, ParsedRequest, Table};

/// The ends of the paths that start a batch.
pub(super) const STARTS: [&str; 4] =
    ["batches", "batch/jobs", ":batchGenerateContent", ":asyncBatchEmbedContent"];

/// Whether a request may start a batch or show one's usage. A job of our own counts its batches itself.
pub(super) fn are_concerned(parsed: &ParsedRequest) -> bool {
    let path = parsed.uri.path();
    parsed.endpoint.purpose == Purpose::Other
        && !parsed.context.billing.is_of_job()
        && (path.contains("atch") || path.ends_with("/content") || path.ends_with(":download"))
}

fn key(id: &[u8]) -> u128 {
    digest([b"batch", &*identity(State::Stored, id)])
}

/// Gives back `reply`, which is watched if it is about a batch that has not been counted.
pub(super) async fn follow(table: &Table, scope: &Scope, parsed: &ParsedRequest, reply: Reply) -> Reply {
    let (path, ledger) = (parsed.uri.path().trim_end_matches('/'), table.usage_ledger());
    if parsed.method == Method::POST && STARTS.iter().any(|end| path.ends_with(end)) {
        if let Reply::Whole { bytes, .. } = &reply
            && let Some(id) = id_of(bytes)
        {
            let in_path = path.rsplit_once("models/").and_then(|(_, rest)| rest.split(':').next());
            let model = in_path.or(parsed.model()).unwrap_or_default();
            table.runtime.jobs.start(key(id.as_bytes()), Job::new(model, Usage::default()), &ledger);
        }
        return reply;
    }
    let key = key(ids_in_path(path).pop().unwrap_or_default().as_bytes());
    let Some(job) = table.runtime.jobs.recall(key, &ledger).await else { return reply };
    let mut tally = Tally {
        key,
        job,
        jobs: table.runtime.jobs.clone(),
        ledger,
        target: scope.target.clone(),
        context: parsed.context.clone(),
        bills: BTreeMap::new(),
        result_files: Vec::new(),
    };
    match reply {
        Reply::Opaque(body) => {
            let room = ReplyRoom::new(&table.resources.memory);
            Reply::Opaque(Body::from_chunks(Tallied {
                body,
                line: ChunkBuffer::default(),
                room,
                tally: Some(tally),
            }))
        }
        reply => {
            if let Reply::Whole { bytes, .. } = &reply {
                tally.read(bytes);
                tally.finish();
            }
            reply
        }
    }
}

struct Tally {
    key: u128,
    job: Arc<Job>,
    jobs: Jobs,
    ledger: Ledger,
    target: Arc<Target>,
    context: Arc<RequestContext>,
    bills: BTreeMap<String, (Scope, Bill)>,
    result_files: Vec<u128>,
}

impl Tally {
    fn read(&mut self, json: &[u8]) {
        each_usage(json, &mut |model, usage| {
            let model = if model.is_empty() { &self.job.model } else { model };
            let (scope, bill) = self.bills.entry(model.into()).or_insert_with(|| {
                let bill = Bill { model: model.into(), calls: 0, usage: Usage::default(), cost: None };
                (Scope::new(self.target.clone(), model, KeyOwner::Deployment), bill)
            });
            // Every provider halves its prices for a batch.
            bill.add(1, usage, scope.cost(usage).map(|cost| cost / 2));
        });
        if self.bills.is_empty() {
            self.result_files.extend(results_in(json).into_iter().map(key));
        }
    }

    fn finish(self) {
        let has_news = !self.bills.is_empty() || !self.result_files.is_empty();
        if !has_news || self.jobs.end(self.key, &self.ledger).is_none() {
            return;
        }
        for &file in self.result_files.iter().filter(|_| self.bills.is_empty()) {
            self.jobs.start(file, Job::new(&self.job.model, Usage::default()), &self.ledger);
        }
        self.context.billing.owed.lock().extend(self.bills.into_values().map(|(_, bill)| bill));
    }
}

/// Results in JSON Lines, on their way to the caller.
struct Tallied {
    body: Body,
    line: ChunkBuffer,
    room: ReplyRoom,
    tally: Option<Tally>,
}

impl Chunks for Tallied {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        ready!(self.room.poll_fit(self.line.len(), cx))?;
        let next = ready!(self.body.poll_data(cx)).transpose()?;
        if let Some((chunk, tally)) = next.as_ref().zip(self.tally.as_mut()) {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                self.line.push(chunk.slice_ref(piece));
                if piece.ends_with(b"\n") || self.line.len() > LARGEST_REPLY {
                    tally.read(&self.line.take());
                }
            }
        }
        // A body of known length is not polled again after its last byte.
        if let Some(mut tally) = self.tally.take_if(|_| next.is_none() || self.body.is_end_stream()) {
            tally.read(&self.line.take());
            tally.finish();
        }
        Poll::Ready(next.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
