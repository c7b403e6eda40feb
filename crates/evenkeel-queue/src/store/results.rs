//! Reading what became of the rows.

use std::collections::BTreeMap;

use anyhow::Result;
use bit_set::BitSet;
use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::dialect::QueueSql;
use super::{JobId, Store, Transaction, sql};

pub(super) const OUTCOME: &str = "r.kind, r.flaw, r.status, r.request_id, r.content_type, r.message, r.body, r.source, r.in_place_of, r.answered_by";

/// The columns of a result, after its job and its line.
pub(super) const RESULT: &str =
    "kind, flaw, status, request_id, content_type, message, body, source, in_place_of, answered_by, settled";

/// An answer or a dead letter.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The failure's kind; empty for an answer.
    pub kind: String,
    /// What is wrong with an answer (`cut`, `refused` or `empty`), if anything.
    pub flaw: String,
    /// The provider's status; 0 if it gave no reply.
    pub status: u16,
    pub request_id: String,
    pub content_type: String,
    pub message: String,
    pub body: Bytes,
    pub origin: Origin,
}

/// Who gave a result. It is all empty where that is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The model and the address, as in `"gpt-4o" at https://api.openai.com/v1`.
    pub source: String,
    /// If that was a fallback, the source that the request was meant for.
    pub in_place_of: String,
    /// The model, as an output names it.
    pub answered_by: String,
}

impl Origin {
    pub fn is_fallback(&self) -> bool {
        !self.in_place_of.is_empty()
    }

    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            source: row.try_get("source")?,
            in_place_of: row.try_get("in_place_of")?,
            answered_by: row.try_get("answered_by")?,
        })
    }
}

#[derive(Clone)]
pub struct Settled {
    pub custom_id: String,
    pub outcome: Outcome,
}

/// The dead letters of one kind, or the answers with one flaw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProblemCount {
    pub name: String,
    pub is_dead: bool,
    pub count: i64,
    /// The `custom_id` of the first.
    pub example: String,
}

impl Outcome {
    pub fn is_answer(&self) -> bool {
        self.kind.is_empty()
    }

    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            kind: row.try_get("kind")?,
            flaw: row.try_get("flaw")?,
            status: row.try_get::<i64, _>("status")?.try_into()?,
            request_id: row.try_get("request_id")?,
            content_type: row.try_get("content_type")?,
            message: row.try_get("message")?,
            body: row.try_get::<Vec<u8>, _>("body")?.into(),
            origin: Origin::read(row)?,
        })
    }
}

impl Store {
    /// The lines that a fallback answered.
    pub async fn fallback_lines(&self, job: JobId) -> Result<BitSet> {
        let mut transaction = self.read().await?;
        let lines =
            self.lines_in(&mut transaction, "results", job, "AND in_place_of <> '' AND kind = ''").await?;
        transaction.commit().await?;
        Ok(lines)
    }

    pub async fn answered_lines(&self, job: JobId) -> Result<BitSet> {
        let mut transaction = self.read().await?;
        let lines = self.lines_in(&mut transaction, "results", job, "AND kind = ''").await?;
        transaction.commit().await?;
        Ok(lines)
    }

    /// The results that these lines have, or `None` if there are several and they take more than `most_bytes`.
    pub async fn results_of(
        &self,
        job: JobId,
        lines: impl Iterator<Item = i64>,
        most_bytes: usize,
    ) -> Result<Option<BTreeMap<i64, Settled>>> {
        let select = format!(
            "SELECT {OUTCOME}, line, (SELECT custom_id FROM evenkeel_batch_lines l WHERE l.job = r.job AND l.line = r.line) AS custom_id
             FROM evenkeel_batch_results r WHERE job = $1 AND {}",
            self.dialect.line_is_listed()
        );
        let mut transaction = self.read().await?;
        let mut rows = sql(select).bind(job.0).bind(self.dialect.list(lines)).fetch(transaction.connection());
        let (mut results, mut bytes) = (BTreeMap::new(), 0);
        while let Some(row) = rows.try_next().await? {
            let settled = Settled { custom_id: row.try_get("custom_id")?, outcome: Outcome::read(&row)? };
            bytes += settled.outcome.body.len();
            if bytes > most_bytes && !results.is_empty() {
                return Ok(None);
            }
            results.insert(row.try_get("line")?, settled);
        }
        drop(rows);
        transaction.commit().await?;
        Ok(Some(results))
    }

    /// The bodies of the answers to the job's last rows.
    pub async fn latest_answers(&self, job: JobId, most: i64) -> Result<Vec<Vec<u8>>> {
        let select = "SELECT body FROM evenkeel_batch_results WHERE job = $1 AND kind = '' ORDER BY line DESC LIMIT $2";
        let rows = self.fetch(sql(select).bind(job.0).bind(most)).await?;
        rows.iter().map(|row| Ok(row.try_get("body")?)).collect()
    }

    /// The job's lines in `evenkeel_batch_TABLE` that meet the `condition`.
    pub(super) async fn lines_in(
        &self,
        transaction: &mut Transaction,
        table: &'static str,
        job: JobId,
        condition: &str,
    ) -> Result<BitSet> {
        let select =
            sql(format!("SELECT line FROM evenkeel_batch_{table} WHERE job = $1 {condition}")).bind(job.0);
        let (mut rows, mut lines) = (select.fetch(transaction.connection()), BitSet::new());
        while let Some(row) = rows.try_next().await? {
            lines.insert(row.try_get::<i64, _>("line")?.try_into()?);
        }
        Ok(lines)
    }

    /// What went wrong, the commonest first.
    pub async fn problems(&self, job: JobId) -> Result<Vec<ProblemCount>> {
        let select = "SELECT kind, flaw, lines,
                          (SELECT custom_id FROM evenkeel_batch_lines WHERE job = $1 AND line = earliest) AS example
                      FROM (SELECT kind, flaw, count(*) AS lines, min(line) AS earliest FROM evenkeel_batch_results
                            WHERE job = $1 AND (kind <> '' OR flaw <> '') GROUP BY kind, flaw) t
                      ORDER BY lines DESC, kind, flaw";
        let rows = self.fetch(sql(select).bind(job.0)).await?;
        let problem = |row: &AnyRow| {
            let kind: String = row.try_get("kind")?;
            let is_dead = !kind.is_empty();
            let name = if is_dead { kind } else { row.try_get("flaw")? };
            Ok(ProblemCount { name, is_dead, count: row.try_get("lines")?, example: row.try_get("example")? })
        };
        rows.iter().map(problem).collect()
    }
}
