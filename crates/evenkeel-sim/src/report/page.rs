//! The report as one HTML file, with no script and nothing loaded from elsewhere.

use std::fmt::{self, Write};

use super::chart::Chart;
use super::{MEASURES, Report};
use crate::simulation::TimelinePoint;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

impl Report {
    pub fn page(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let (name, style) = (Text(&self.scenario), include_str!("page.css"));
            writeln!(f, "{HEAD}\n<title>{name} · evenkeel simulate</title>\n<style>\n{style}</style>")?;
            writeln!(f, "<header><p>evenkeel simulate</p><h1>{name}</h1>")?;
            writeln!(
                f,
                "<p class=\"lead\">{}</p><p>{}</p><p>{}</p></header>",
                Text(&self.verdict),
                Text(&self.description),
                Text(&self.setting())
            )?;
            self.write_table(f)?;
            writeln!(f, "<main>")?;
            self.charts().iter().try_for_each(|chart| write!(f, "{chart}"))?;
            writeln!(f, "</main>\n</html>")
        })
    }

    fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<section><table><tr><td></td>")?;
        for (index, (name, _)) in self.policies().iter().enumerate() {
            write!(f, r#"<th scope="col"><i class="s{index}"></i>{name}</th>"#)?;
        }
        for (heading, cell) in MEASURES {
            let [a, b, c] = self.policies().map(|(_, score)| cell(score));
            write!(f, "</tr>\n<tr><th scope=\"row\">{heading}</th><td>{a}</td><td>{b}</td><td>{c}</td>")?;
        }
        writeln!(f, "</tr></table>")?;
        for detail in self.details() {
            writeln!(f, "<p>{}</p>", Text(&detail))?;
        }
        writeln!(
            f,
            "<p>The two baselines call the first deployment directly, and get the same faults.</p></section>"
        )
    }

    fn charts(&self) -> [Chart<'_>; 4] {
        let step = self.step.as_secs_f64();
        let steps = self.policies().iter().map(|(_, score)| score.timeline.len()).max().unwrap_or(1);
        let span = step * steps as f64;
        let by_policy = |title, note, unit, value: fn(&TimelinePoint) -> Option<f64>| {
            let series =
                self.policies().map(|(name, score)| (name, score.timeline.iter().map(value).collect()));
            Chart { title, note, unit, step, span, first_colour: 0, series: series.into() }
        };
        let by_deployment = self.deployments.iter().enumerate().map(|(index, name)| {
            let calls = self.config.timeline.iter().map(|moment| moment.calls_per_second.get(index).copied());
            (name.as_str(), calls.collect())
        });
        [
            by_policy("Requests answered", "By when they arrived.", "%", |moment| {
                Some(moment.success_rate? * 100.0)
            }),
            by_policy(
                "Latency, 99th percentile",
                "The time until the caller got an answer or an error.",
                " s",
                |moment| Some(moment.latency?.p99),
            ),
            by_policy("Calls a second", "The load on the providers.", "", |moment| {
                Some(moment.calls_per_second.iter().sum())
            }),
            Chart {
                title: "Calls a second to each deployment",
                note: "With this config.",
                unit: "",
                step,
                span,
                first_colour: 3,
                series: by_deployment.collect(),
            },
        ]
    }
}

/// A user's text, shown between tags.
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            _ => f.write_char(character),
        })
    }
}
