//! What the live tests came to, as a table and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use evenkeel::{Error, ErrorKind};
use evenkeel_display::{counted, harmless, money};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::plan::{Subject, Untried};
use super::requests::Test;

pub struct Report {
    pub(super) rows: Vec<Row>,
    pub(super) bill: Bill,
}

pub(super) struct Row {
    pub subject: Subject,
    pub results: Vec<TestResult>,
}

#[derive(Clone, Default)]
pub(super) struct Bill {
    pub calls: i64,
    pub dollars: f64,
    /// The deployments whose calls are not in `dollars`.
    pub unpriced: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) struct TestResult {
    test: Test,
    /// `None` if it was not run.
    pub ok: Option<bool>,
    error: Option<String>,
    /// The fix for a failure, or what was not tried and why.
    pub note: Option<&'static str>,
    /// The fields that were left out of its requests, or repaired.
    pub changes: BTreeSet<String>,
}

impl TestResult {
    pub fn new(test: Test) -> Self {
        Self { test, ok: None, error: None, note: None, changes: BTreeSet::new() }
    }

    /// The router has already blanked any key that the provider quoted.
    pub fn fail(&mut self, error: &Error, earlier: &[Self]) {
        let status = error.status().map(|status| format!(" (HTTP {status})")).unwrap_or_default();
        self.ok = Some(false);
        self.error = Some(harmless(&format!("{}{status}: {}", error.kind(), error.message())));
        // A feature is to blame only where a plain call is answered.
        let is_feature = matches!(self.test, Test::Tools | Test::Json)
            && earlier.iter().any(|result| result.test == Test::Text && result.ok == Some(true));
        self.note = Some(fix(error.kind(), is_feature));
    }

    pub fn fail_for_lack_of_api(&mut self, subject: &Subject) {
        self.ok = Some(false);
        self.error =
            Some(format!("it does not serve the {} API, so it is no fallback there", subject.api.as_str()));
        self.note = Some("Add that API to its `apis`, or set `translate_to`.");
    }

    pub fn skip(&mut self, why: Untried) {
        self.note = Some(match why {
            Untried::ForwardsKey => "Not tested, because it has no key of its own (`forward_key`).",
            _ => "Not tested, because the route is a pattern. Name one of its models with --model.",
        });
    }

    /// What there is to say of it besides its mark.
    fn remarks(&self) -> Vec<String> {
        let changes = Vec::from_iter(self.changes.iter().map(String::as_str)).join(", ");
        let changes = (!changes.is_empty()).then(|| format!("Left out or repaired: {changes}"));
        let note =
            self.note.map(|note| if self.error.is_some() { format!("Fix: {note}") } else { note.into() });
        [self.error.clone(), note, changes].into_iter().flatten().collect()
    }
}

fn fix(kind: ErrorKind, is_feature: bool) -> &'static str {
    use ErrorKind::*;
    match kind {
        Auth => "Give it a valid key or cloud credentials, with the right to call this model.",
        ModelNotFound => "Set `model` to one that it serves today, and check `base_url`.",
        QuotaExhausted => "Add credit or quota to the provider's account.",
        RateLimited | QueueFull => "Try again shortly, or raise the limit.",
        BudgetExceeded => "Set `price` if the model has none, or raise the spend limit.",
        Network => "Check `base_url`, and any proxy or firewall on the way.",
        Timeout => "Try again. A test waits for a minute, or for the config's timeout if that is shorter.",
        Overloaded | ServerError | CircuitOpen => {
            "The provider is failing. Try again, and look at its status."
        }
        InvalidResponse => "Check that `base_url`, `apis` and `translate_to` fit the server.",
        ContextLength | RequestTooLarge => "Give the model a larger context, or raise the limit.",
        _ if is_feature => "If your callers use this feature, choose a model that has it.",
        _ => "Check that `base_url`, `apis`, `translate_to` and `model` fit the server.",
    }
}

impl Report {
    pub fn has_failures(&self) -> bool {
        self.count(Some(false)) > 0
    }

    fn count(&self, ok: Option<bool>) -> usize {
        self.rows.iter().flat_map(|row| &row.results).filter(|result| result.ok == ok).count()
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = ["Route", "Deployment", "Model", "API"].into_iter().chain(Test::ALL.map(Test::name));
        let mut table = vec![head.map(str::to_owned).collect::<Vec<_>>()];
        for Row { subject, results } in &self.rows {
            let translation =
                subject.translated_to.map(|api| format!("->{}", api.as_str())).unwrap_or_default();
            let model = subject.model.as_deref().unwrap_or("-");
            let api = format!("{}{translation}", subject.api.as_str());
            let about = [&subject.route, &*subject.deployment, model, &api].map(harmless);
            let marks = results.iter().map(|result| match result.ok {
                Some(true) => "ok".to_owned(),
                Some(false) => "FAILED".to_owned(),
                None => "-".to_owned(),
            });
            table.push(about.into_iter().chain(marks).collect());
        }
        let width =
            |column: usize| table.iter().filter_map(|cells| Some(cells.get(column)?.chars().count())).max();
        let widths: Vec<_> = (0..).map_while(width).collect();
        for cells in &table {
            let line: String =
                cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// One wrong key fails many tests, so each deployment's tests are grouped by what is said of them.
    fn write_remarks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
        for Row { subject, results } in &self.rows {
            for result in results.iter().filter(|result| !result.remarks().is_empty()) {
                let (apis, tests) = groups.entry((&subject.deployment, result.remarks())).or_default();
                apis.insert(subject.api.as_str());
                tests.insert(result.test);
            }
        }
        for ((deployment, remarks), (apis, tests)) in groups {
            let tests: Vec<_> = tests.into_iter().map(Test::name).collect();
            writeln!(f, "\n{deployment} in {} ({})", Vec::from_iter(apis).join(", "), tests.join(", "))?;
            remarks.iter().try_for_each(|remark| writeln!(f, "  {remark}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_table(f)?;
        self.write_remarks(f)?;
        write!(f, "\n{} passed, {} failed", self.count(Some(true)), self.count(Some(false)))?;
        if self.count(None) > 0 {
            write!(f, ", {} not tested", self.count(None))?;
        }
        write!(f, ". {} cost {}", counted(self.bill.calls, "call"), money(self.bill.dollars))?;
        if !self.bill.unpriced.is_empty() {
            let names = Vec::from_iter(self.bill.unpriced.iter().map(String::as_str)).join(", ");
            write!(f, ", without those that have no price ({names})")?;
        }
        write!(f, ".")
    }
}

/// One object for each test.
impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows.iter().flat_map(|Row { subject, results }| {
            results.iter().map(move |result| {
                json!({
                    "route": subject.route,
                    "deployment": *subject.deployment,
                    "model": subject.model,
                    "api": subject.api.as_str(),
                    "test": result.test.name(),
                    "ok": result.ok,
                    "error": result.error,
                    "note": result.note,
                    "dropped": result.changes,
                })
            })
        }))
    }
}
