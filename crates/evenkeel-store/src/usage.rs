//! Who spent what: a question to the ledger's usage, and the rows that answer it.
#![allow(missing_docs, reason = "only the binary uses this module")]

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::civil::Date;
use serde::ser::{Serialize, SerializeMap, Serializer};

use evenkeel_core::spend::store::{Days, USAGE_DAYS, UsageSums};
use evenkeel_core::spend::{DAY, dollars};

/// Enough for each day of 1,000 clients, for as long as days are kept.
const MOST_ROWS: usize = 500_000;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// The names of a row's sums, in the order of [`UsageSums::columns`].
pub const SUMS: [&str; 7] = [
    "calls",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "used_dollars",
    "wasted_dollars",
    "unpriced_tokens",
];

/// What rows are told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Day,
    Client,
    Deployment,
    Model,
}

impl By {
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Client => "client",
            Self::Deployment => "deployment",
            Self::Model => "model",
        }
    }

    fn parse(name: &str) -> Result<Self, String> {
        let found =
            [Self::Day, Self::Client, Self::Deployment, Self::Model].into_iter().find(|by| by.name() == name);
        found.ok_or_else(|| {
            format!("`by` has {name:?}, but takes only day, client, deployment and model, with commas")
        })
    }
}

/// A question as it is typed, on the command line or in a query.
#[derive(Debug, Default)]
pub struct Options {
    pub month: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub by: Option<String>,
}

#[derive(Debug)]
pub struct Query {
    /// In UTC, from 1 January 1970, and both included.
    days: RangeInclusive<u64>,
    today: u64,
    pub by: Vec<By>,
    /// Only this client's rows. An empty name stands for the calls with no named client.
    pub client: Option<String>,
}

impl Query {
    /// `now` is in Unix seconds. The error names the option and its value.
    pub fn new(options: &Options, now: u64) -> Result<Self, String> {
        let today = now / DAY;
        let day = |name: &str, text: &Option<String>| {
            let wrong = |text| format!("`{name}` is {text:?}, but must be a day such as 2027-01-31");
            text.as_ref().map(|text| day_of(text).ok_or_else(|| wrong(text))).transpose()
        };
        let days = match (&options.month, day("from", &options.from)?, day("to", &options.to)?) {
            (Some(month), None, None) => {
                let wrong = || format!("`month` is {month:?}, but must be a month such as 2027-01");
                Days::month_of(day_of(&format!("{month}-01")).ok_or_else(wrong)?).range()
            }
            (Some(_), ..) => return Err("give either `month`, or `from` and `to`".into()),
            (None, None, None) => Days::month_of(today).range(),
            (None, Some(from), to) => from..=to.unwrap_or(today.max(from)),
            (None, None, Some(to)) => Days::month_of(to).first..=to,
        };
        if days.is_empty() {
            return Err(format!(
                "`from` is {}, which is after `to`, {}",
                date(*days.start()),
                date(*days.end())
            ));
        }
        let mut by = Vec::new();
        for name in options.by.as_deref().unwrap_or("client,model").split(',') {
            by.extend(Some(By::parse(name.trim())?).filter(|one| !by.contains(one)));
        }
        Ok(Self { days, today, by, client: None })
    }

    /// The stored totals that add up to the time asked for. A whole month is read in one, unless its days are wanted.
    pub fn parts(&self) -> Vec<Days> {
        let kept =
            Days::month_of(self.today.saturating_sub(USAGE_DAYS)).first..=Days::month_of(self.today + 1).last;
        let (mut day, last) = (*self.days.start().max(kept.start()), *self.days.end().min(kept.end()));
        let mut parts = Vec::new();
        while day <= last {
            let month = Days::month_of(day);
            let is_whole = month.first == day && month.last <= last && !self.by.contains(&By::Day);
            let part = if is_whole { month } else { Days::one(day) };
            parts.push(part);
            day = part.last + 1;
        }
        parts
    }
}

fn day_of(text: &str) -> Option<u64> {
    let date = Date::strptime("%Y-%m-%d", text).ok()?;
    u64::try_from(date.since(EPOCH).ok()?.get_days()).ok()
}

fn date(day: u64) -> Date {
    EPOCH.saturating_add(std::time::Duration::from_secs(day * DAY))
}

/// The answer to a [`Query`], which a store fills.
#[derive(Debug)]
pub struct UsageReport {
    pub query: Query,
    /// By the values of `query.by`, in that order.
    rows: BTreeMap<Vec<String>, UsageSums>,
}

/// The client, deployment and model of a stored total.
#[derive(Clone, Copy, Debug, Default)]
pub struct Names<'a> {
    pub client: &'a str,
    pub deployment: &'a str,
    pub model: &'a str,
}

impl UsageReport {
    pub fn new(query: Query) -> Self {
        Self { query, rows: BTreeMap::new() }
    }

    /// False if that makes too many rows, which [`check_size`](Self::check_size) explains.
    pub fn add(&mut self, day: u64, names: Names<'_>, columns: [u64; 7]) -> bool {
        let value = |by: &By| match by {
            By::Day => date(day).to_string(),
            By::Client => names.client.into(),
            By::Deployment => names.deployment.into(),
            By::Model => names.model.into(),
        };
        let key = self.query.by.iter().map(value).collect();
        self.rows.entry(key).or_default().add(UsageSums::from_columns(columns));
        self.rows.len() <= MOST_ROWS
    }

    pub fn check_size(&self) -> Result<(), String> {
        if self.rows.len() > MOST_ROWS {
            return Err(format!(
                "the report has over {MOST_ROWS} rows; ask for fewer days, or for less in `by`"
            ));
        }
        Ok(())
    }

    /// The first and the last day.
    pub fn dates(&self) -> [String; 2] {
        [self.query.days.start(), self.query.days.end()].map(|&day| date(day).to_string())
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(values, &sums)| Row { by: &self.query.by, values, sums })
    }

    pub fn total(&self) -> Row<'_> {
        let mut sums = UsageSums::default();
        self.rows.values().for_each(|&more| sums.add(more));
        Row { by: &[], values: &[], sums }
    }
}

#[derive(Debug)]
pub struct Row<'a> {
    by: &'a [By],
    /// One for each of `by`. A call with no named client has an empty one.
    pub values: &'a [String],
    sums: UsageSums,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(untagged)]
pub enum Sum {
    Count(u64),
    Dollars(f64),
}

impl Row<'_> {
    /// In the order of [`SUMS`].
    pub fn sums(&self) -> [Sum; 7] {
        let columns = self.sums.columns();
        std::array::from_fn(|place| match SUMS[place].ends_with("dollars") {
            true => Sum::Dollars(dollars(columns[place])),
            false => Sum::Count(columns[place]),
        })
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut row = out.serialize_map(None)?;
        for (by, value) in self.by.iter().zip(self.values) {
            row.serialize_entry(
                by.name(),
                &Some(value).filter(|name| *by != By::Client || !name.is_empty()),
            )?;
        }
        for (name, sum) in SUMS.iter().zip(self.sums()) {
            row.serialize_entry(name, &sum)?;
        }
        row.end()
    }
}

impl Serialize for UsageReport {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut report, [from, to]) = (out.serialize_map(None)?, self.dates());
        report.serialize_entry("from", &from)?;
        report.serialize_entry("to", &to)?;
        report.serialize_entry("by", &Vec::from_iter(self.query.by.iter().map(|by| by.name())))?;
        report.serialize_entry("rows", &Vec::from_iter(self.rows()))?;
        report.serialize_entry("total", &self.total())?;
        report.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On 10 March 2028.
    fn query([month, from, to, by]: [&str; 4]) -> Result<Query, String> {
        let [month, from, to, by] =
            [month, from, to, by].map(|text| Some(text.into()).filter(|_| !text.is_empty()));
        Query::new(&Options { month, from, to, by }, day_of("2028-03-10").unwrap() * DAY)
    }

    #[test]
    fn the_parts_cover_the_time_once_and_whole_months_in_one() {
        for (options, first, last, count) in [
            (["", "", "", ""], "2028-03-01", "2028-03-31", 1),
            (["2028-02", "", "", "day"], "2028-02-01", "2028-02-29", 29),
            (["", "2027-12-30", "", ""], "2027-12-30", "2028-03-10", 2 + 2 + 10),
            (["", "", "2028-02-03", ""], "2028-02-01", "2028-02-03", 3),
            (["", "1970-01-01", "9999-12-31", ""], "2027-02-01", "2028-03-31", 14),
        ] {
            let parts = query(options).unwrap().parts();
            let days: Vec<_> = parts.iter().flat_map(|part| part.range()).collect();
            assert_eq!(
                (days, parts.len()),
                ((day_of(first).unwrap()..=day_of(last).unwrap()).collect(), count)
            );
        }
    }

    #[test]
    fn a_bad_option_is_named() {
        for (options, words) in [
            (["2027-13", "", "", ""], "`month` is \"2027-13\""),
            (["2027-01-05", "", "", ""], "`month` is"),
            (["2027-01", "2027-01-05", "", ""], "either"),
            (["", "2027-02-30", "", ""], "`from` is \"2027-02-30\""),
            (["", "2027-02-03", "2027-02-02", ""], "after `to`"),
            (["", "", "", "day,team"], "\"team\""),
        ] {
            assert!(query(options).unwrap_err().contains(words), "{options:?}");
        }
    }
}
