//! Results as a CSV file for a spreadsheet.

use std::borrow::Cow;
use std::io::Write;

use anyhow::Result;

use super::WholeFile;
use crate::batch::answer::Answer;
use crate::batch::store::Settled;

pub struct Sheet(csv::Writer<WholeFile>);

impl Sheet {
    pub fn begin(mut file: WholeFile) -> Result<Self> {
        // Without the mark, Excel reads UTF-8 as the system's legacy encoding.
        file.write_all("\u{feff}".as_bytes())?;
        // Everything is quoted, so that no cell splits where the separator is a semicolon.
        let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(file);
        writer.write_record(["custom_id", "answer", "flaw", "error"])?;
        Ok(Self(writer))
    }

    pub fn write(&mut self, settled: &Settled) -> Result<()> {
        let outcome = &settled.outcome;
        let (answer, error) = match outcome.is_answer() {
            true => (Answer::read(&outcome.body).text(), String::new()),
            false => ("".into(), format!("{}: {}", outcome.kind, outcome.message)),
        };
        let cells = [&*settled.custom_id, &answer, &outcome.flaw, &error].map(inert);
        Ok(self.0.write_record(cells.iter().map(|cell| cell.as_bytes()))?)
    }

    pub fn finish(self) -> Result<()> {
        self.0.into_inner().map_err(|failure| failure.into_error())?.finish()
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_negative_number = text.starts_with('-') && text.parse().is_ok_and(f64::is_finite);
    if is_formula && !is_negative_number { format!("'{text}").into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_never_run_as_a_formula() {
        for text in ["=1+1", "+1", "-1+1", "- a list", "@SUM(A1)", "\t=1", "\r\n=1", "-inf"] {
            assert_eq!(inert(text), format!("'{text}"));
        }
        for text in ["-0.5", "a=b", "", "7"] {
            assert_eq!(inert(text), text);
        }
    }
}
