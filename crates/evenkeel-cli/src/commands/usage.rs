//! `evenkeel usage`: prints who spent what, from the state file or the fleet's Redis.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Error;
use evenkeel_config::Config;
use evenkeel_core::spend::unix_seconds;
use evenkeel_core::time::wall_clock;
use evenkeel_display::{count, harmless, money};
use evenkeel_store::usage::{Options, Query, Row, SUMS, Sum, UsageReport};

const EXAMPLES: &str = "\
Examples:
  evenkeel usage --config evenkeel.toml                            this month, by client and model
  evenkeel usage --config evenkeel.toml --month 2027-01 --csv > january.csv
  evenkeel usage --config evenkeel.toml --from 2027-01-04 --to 2027-01-10 --by day,deployment

Usage is kept for 400 days, if the config has [spend] or a named client. It can be read while gateways
run. Run this as the gateway's user, with the same config path, unless `[spend] file` or [fleet] is set.";

const HEADINGS: [&str; 7] = ["calls", "input", "cached", "output", "used", "wasted", "unpriced"];

/// Show what each client has spent on each model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The month, in UTC [default: this month]
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["from", "to"])]
    month: Option<String>,
    /// The first day, in UTC [default: the first of the last day's month]
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<String>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<String>,
    /// Any of day, client, deployment and model, with commas [default: client,model]
    #[arg(long, value_name = "KEYS")]
    by: Option<String>,
    /// Print the rows as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = Options { month: self.month, from: self.from, to: self.to, by: self.by };
        let mut report =
            UsageReport::new(Query::new(&options, unix_seconds(wall_clock())).map_err(Error::msg)?);
        let source = Config::load(&self.config)?.usage_source()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(source.read(&mut report)).and_then(|()| report.check_size()).map_err(Error::msg)?;

        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else if self.csv {
            write_csv(&report, &mut out)?;
        } else if report.rows().next().is_none() {
            let [from, to] = report.dates();
            writeln!(out, "No usage from {from} to {to} is in {}.", source.name())?;
        } else {
            write_table(&report, &mut out)?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn write_csv(report: &UsageReport, out: impl Write) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(report.query.by.iter().map(|by| by.name()).chain(SUMS))?;
    for row in report.rows() {
        let sums = row.sums().map(|sum| match sum {
            Sum::Count(number) => number.to_string(),
            Sum::Dollars(dollars) => dollars.to_string(),
        });
        csv.write_record(row.values.iter().map(|name| as_text(name)).chain(sums))?;
    }
    csv.flush()
}

/// A spreadsheet would run a name that starts like a formula, and callers choose the names of models.
fn as_text(name: &str) -> String {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']) || name.starts_with(['\t', '\r']);
    if is_formula { format!("'{name}") } else { name.into() }
}

fn write_table(report: &UsageReport, mut out: impl Write) -> io::Result<()> {
    let keys = report.query.by.len();
    let cells = |row: Row<'_>| -> Vec<String> {
        let names = (0..keys).map(|place| match row.values.get(place) {
            Some(name) if name.is_empty() => "-".into(),
            Some(name) => harmless(name),
            None if place == 0 => "total".into(),
            None => String::new(),
        });
        let sums = row.sums().map(|sum| match sum {
            Sum::Count(number) => count(number as i64),
            Sum::Dollars(dollars) => money(dollars),
        });
        names.chain(sums).collect()
    };
    let mut lines =
        vec![report.query.by.iter().map(|by| by.name()).chain(HEADINGS).map(String::from).collect()];
    lines.extend(report.rows().chain([report.total()]).map(cells));
    let widest = |place: usize| lines.iter().map(|line| line[place].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..keys + HEADINGS.len()).map(widest).collect();

    let [from, to] = report.dates();
    writeln!(out, "From {from} to {to}, in UTC. Input, cached, output and unpriced are tokens.\n")?;
    for line in &lines {
        for (place, (cell, &width)) in line.iter().zip(&widths).enumerate() {
            if place < keys { write!(out, "{cell:width$}  ") } else { write!(out, "  {cell:>width$}") }?;
        }
        writeln!(out)?;
    }
    Ok(())
}
