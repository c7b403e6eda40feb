//! A table's rows as requests.

use std::sync::Arc;

use anyhow::Result;
use evenkeel_queue::sources::Sources;
use evenkeel_queue::store::{Identity, Key, Line, Totals, Wanted};
use evenkeel_tables::Table;

use super::query::Request;
use super::survey::Selection;
use super::{Query, Stored};
use crate::forecast::Lengths;
use crate::pipeline::Source;

pub struct TableSource {
    pub table: Arc<Table>,
    pub query: Arc<dyn Query>,
    pub selection: Selection,
    /// One for each model.
    pub sources: Vec<Arc<Sources>>,
    pub samples: u32,
    pub has_attachments: bool,
}

impl Source for TableSource {
    fn for_each(&self, each: &mut dyn FnMut(Option<Wanted>) -> Result<()>) -> Result<()> {
        let mut index = 0;
        self.table.for_each_wanted(|row| {
            let Some(cells) = self.table.input_cells(&row)? else {
                return (0..self.sources.len() * self.samples as usize).try_for_each(|_| each(None));
            };
            let is_selected = self.selection.has(index);
            index += 1;
            let (requests, place) = (self.query.requests(&cells, is_selected)?, self.table.place(row.number));
            // A cell can be a whole document.
            drop(cells);
            drop(row);
            for (request, sources) in requests.into_iter().zip(&self.sources) {
                let later: Vec<_> = (2..=self.samples).map(|number| sample(&request, number)).collect();
                for Request { identity, line } in std::iter::once(request).chain(later) {
                    let line = line.map(|line| Line { custom_id: place.clone(), ..line });
                    each(Some(Wanted { identity, sources: sources.clone(), line, is_selected }))?;
                }
            }
            Ok(())
        })?;
        Ok(())
    }

    fn lengths(&self, _: Totals, bodies: &[Vec<u8>]) -> Result<Option<Lengths>> {
        let answers = bodies.iter().map(|body| Stored::read(body)).collect::<Result<Vec<_>>>()?;
        // A provider that reports no usage tells nothing.
        let has_usage = |answer: &Stored<'_>| answer.input_tokens + answer.output_tokens > 0;
        let answers: Vec<_> = answers.into_iter().filter(has_usage).collect();
        let sum = |part: fn(&Stored<'_>) -> f64| answers.iter().map(part).sum::<f64>();
        Ok(Some(match answers.len() {
            0 => Lengths {
                answer: self.query.likely_answer_tokens(),
                // The router's own guess counts the files.
                tokens_per_byte: (!self.has_attachments).then_some(0.25),
                is_measured: false,
            },
            count => Lengths {
                answer: sum(|answer| answer.output_tokens as f64) / count as f64,
                tokens_per_byte: Some(
                    sum(|answer| answer.input_tokens as f64)
                        / sum(|answer| answer.request_bytes as f64).max(1.0),
                ),
                is_measured: true,
            },
        }))
    }
}

/// The `first` request again, under a key of its own.
fn sample(first: &Request, number: u32) -> Request {
    let key = Key::of([b"sample", &first.identity.key.bytes()[..], &number.to_le_bytes()]);
    // The router's cache would give the first answer again.
    let line = first.line.clone().map(|line| Line { headers: "cache-control: no-store".into(), ..line });
    Request { identity: Identity { key, aliases: Vec::new(), variant: first.identity.variant }, line }
}
