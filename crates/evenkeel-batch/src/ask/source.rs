//! A table's rows as requests.

use std::sync::Arc;

use anyhow::Result;
use evenkeel_queue::sources::Sources;
use evenkeel_queue::store::{Identity, Line, Totals, Wanted};
use evenkeel_tables::Table;

use super::survey::Selection;
use super::{Query, Stored};
use crate::forecast::Lengths;
use crate::pipeline::Source;

pub struct TableSource {
    pub table: Arc<Table>,
    pub query: Arc<dyn Query>,
    pub selection: Selection,
    pub sources: Arc<Sources>,
}

impl Source for TableSource {
    fn for_each(&self, each: &mut dyn FnMut(Option<Wanted>) -> Result<()>) -> Result<()> {
        let mut index = 0;
        self.table.for_each_wanted(|row| {
            let wanted = self.table.wanted_cells(&row)?.map(|cells| {
                let is_selected = self.selection.has(index, &cells);
                index += 1;
                let (key, line) = self.query.line(&cells, is_selected);
                Wanted {
                    identity: Identity { key, aliases: Vec::new(), variant: self.query.token_limit() },
                    sources: self.sources.clone(),
                    line: line.map(|line| Line { custom_id: self.table.place(row.number), ..line }),
                    is_selected,
                }
            });
            // A cell can be a whole document.
            drop(row);
            each(wanted)
        })?;
        Ok(())
    }

    fn lengths(&self, _: Totals, bodies: &[Vec<u8>]) -> Result<Option<Lengths>> {
        let answers = bodies.iter().map(|body| Stored::read(body)).collect::<Result<Vec<_>>>()?;
        // A provider that reports no usage tells nothing.
        let answers: Vec<_> =
            answers.into_iter().filter(|answer| answer.input_tokens + answer.output_tokens > 0).collect();
        let sum = |part: fn(&Stored<'_>) -> u64| answers.iter().map(part).sum::<u64>() as f64;
        Ok(Some(match answers.len() {
            0 => Lengths {
                answer: self.query.likely_answer_tokens(),
                tokens_per_byte: Some(0.25),
                is_measured: false,
            },
            count => Lengths {
                answer: sum(|answer| answer.output_tokens) / count as f64,
                tokens_per_byte: Some(
                    sum(|answer| answer.input_tokens) / sum(|answer| answer.request_bytes).max(1.0),
                ),
                is_measured: true,
            },
        }))
    }
}
