//! A batch while its rows are being written to a temporary file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use evenkeel::router::Payload;
use evenkeel_providers::batches::{BatchApi, Envelope, api_for, rows_in, write_body};
use evenkeel_router::BatchRow;

use crate::store::{BatchTarget, Submission};

/// More than the id and the envelope of any row take.
const ROW_OVERHEAD: u64 = 1024;

pub(super) struct Draft {
    pub submission: Submission,
    pub lines: Vec<i64>,
    api: &'static dyn BatchApi,
    envelope: Envelope,
    label: String,
    file: BufWriter<File>,
    /// As the provider counts them.
    counted_rows: u64,
}

impl Draft {
    pub fn new(target: BatchTarget, digest: &str, is_translated: bool, folder: &Path) -> io::Result<Self> {
        let api = api_for(&target.url);
        let submission = Submission {
            id: Submission::new_id(),
            target,
            digest: digest.into(),
            is_translated,
            ..Submission::default()
        };
        let label = submission.label();
        let envelope = api.envelope(&label);
        let mut file = BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(folder)?);
        file.write_all(envelope.opening.as_bytes())?;
        Ok(Self { submission, lines: Vec::new(), api, envelope, label, file, counted_rows: 0 })
    }

    /// Whether the provider takes a batch with this row too.
    pub fn has_room_for(&self, row: &BatchRow) -> bool {
        self.counted_rows + rows_in(row.url, &row.body) <= self.api.most_rows()
            && self.submission.bytes + row.body.len() as u64 + ROW_OVERHEAD <= self.api.most_bytes()
    }

    pub fn add(&mut self, line: i64, row: &BatchRow) -> io::Result<()> {
        let separator = if self.lines.is_empty() { "" } else { self.envelope.separator };
        let opening = self.api.row_opening(&format!("{}-{line}", self.label), row.url);
        write!(self.file, "{separator}{opening}")?;
        write_body(&mut self.file, &row.body)?;
        self.lines.push(line);
        self.counted_rows += rows_in(row.url, &row.body);

        let submission = &mut self.submission;
        submission.rows += 1;
        submission.last_line = line;
        submission.bytes += (separator.len() + opening.len() + row.body.len() + 1) as u64;
        submission.input_estimate += row.estimate.input;
        submission.output_estimate = submission.output_estimate.saturating_add(row.estimate.output);
        submission.reserved = submission
            .reserved
            .saturating_add(row.most_cost.unwrap_or(0))
            .min(evenkeel_core::spend::MOST_NANOS / 1000);
        submission.ordinary_cost = submission.ordinary_cost.saturating_add(row.ordinary_cost);
        Ok(())
    }

    /// Gives the body's content type, and the body.
    pub fn finish(mut self) -> io::Result<(String, Payload)> {
        self.file.write_all(self.envelope.closing.as_bytes())?;
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok((self.envelope.content_type, Payload::from_file(file)?))
    }
}
