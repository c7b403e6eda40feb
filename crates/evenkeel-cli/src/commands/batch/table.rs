//! The flags that name a table to read, and the job that answers it.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::ask::JobOptions;
use evenkeel_tables::{Encoding, TableOptions, TextOptions, encoding};

#[derive(clap::Args)]
pub struct TableArgs {
    /// A .csv, .tsv, .xlsx, .parquet, .json or .jsonl file, which may be gzipped, or a folder of images and PDFs or of Parquet files
    #[arg(value_name = "TABLE")]
    table: PathBuf,
    /// The worksheet to read [default: the one that has the columns]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The encoding of a table that is not Unicode, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Read quotes as ordinary text, for a table whose cells are never quoted
    #[arg(long)]
    no_quotes: bool,
    /// Follow the quotes even where they join lines that each look like a row
    #[arg(long, conflicts_with = "no_quotes")]
    quotes: bool,
}

impl TableArgs {
    pub fn options(self) -> TableOptions {
        let Self { table, sheet, encoding, no_quotes, quotes } = self;
        TableOptions { table, sheet, text: TextOptions { encoding, no_quotes, quotes } }
    }
}

#[derive(clap::Args)]
pub struct JobArgs {
    #[command(flatten)]
    table: TableArgs,
    /// Where to write the table with its new columns: .csv, .tsv, .xlsx, .parquet or .jsonl
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Goes before the name of each new column, so that one step can follow another
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
    /// Add the columns answered_by, input_tokens, output_tokens and cost
    #[arg(long)]
    details: bool,
    /// The name of the last column, which says why a row has no answer
    #[arg(long, value_name = "NAME", default_value = "error", value_parser = NonEmptyStringValueParser::new())]
    error_column: String,
    /// Ask only the first N rows; 0 just writes the answers so far
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    limit: Option<i64>,
    /// Ask only a random N rows, the same ones each time
    #[arg(long, value_name = "N", conflicts_with = "limit", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// The most calls at once [default: as many as the provider takes, up to 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Go on even if the first twenty rows all fail in the same way
    #[arg(long)]
    keep_going: bool,
    /// A name for the job, which then uses no other job's answers [default: the output's path]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// For a caller whose table and output are temporary files
    #[arg(long, hide = true)]
    temporary_output: bool,
}

impl JobArgs {
    pub fn options(self) -> JobOptions {
        JobOptions {
            table: self.table.options(),
            output: self.output,
            samples: 1,
            prefix: self.prefix,
            details: self.details,
            error_column: self.error_column,
            concurrency: self.concurrency.map(usize::from),
            limit: self.limit,
            sample: self.sample,
            keep_going: self.keep_going,
            job: self.job,
            is_temporary: self.temporary_output,
        }
    }
}
