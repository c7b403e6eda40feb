//! A line chart over the scenario's time, as inline SVG.

use std::fmt;

use super::page::Text;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// The page's style sheet has this many colours, `.s0` to `.s5`.
const COLOURS: usize = 6;

pub struct Chart<'a> {
    pub title: &'a str,
    pub note: &'a str,
    pub unit: &'a str,
    /// The seconds that each value covers, and those that the axis does.
    pub step: f64,
    pub span: f64,
    pub first_colour: usize,
    /// `None` is a step with nothing to show.
    pub series: Vec<(&'a str, Vec<Option<f64>>)>,
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self.series.iter().flat_map(|(_, values)| values.iter().flatten());
        let highest = values.fold(0.01, |highest: f64, &value| highest.max(value));
        let gap = round_step(highest / 5.0);
        let lines = (highest / gap - 1e-9).ceil() as u32;
        let x = |seconds: f64| LEFT + (RIGHT - LEFT) * seconds / self.span;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (gap * f64::from(lines));
        let colour = |index: usize| (self.first_colour + index) % COLOURS;

        let Self { title, note, unit, .. } = self;
        writeln!(f, "<figure><figcaption><h2>{title}</h2><p>{note}</p></figcaption>")?;
        writeln!(f, r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">"#)?;
        for value in (0..=lines).map(|line| gap * f64::from(line)) {
            let (x, y, label) = (LEFT - 8.0, y(value), tidy(value));
            writeln!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            writeln!(f, r#"<text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{label}{unit}</text>"#)?;
        }
        let (length, name) = match self.span {
            ..300.0 => (1.0, "s"),
            ..18_000.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        let tick = round_step(self.span / length / 7.0);
        for count in (0..).map(|n| tick * f64::from(n)).take_while(|count| count * length <= self.span) {
            let (x, y, label) = (x(count * length), HEIGHT - 6.0, tidy(count));
            writeln!(f, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label} {name}</text>"#)?;
        }
        // The first series is drawn last, so that it lies on top.
        for (index, (_, values)) in self.series.iter().enumerate().rev() {
            write!(f, r#"<path class="line s{}" d=""#, colour(index))?;
            let points = values.iter().zip(0..).filter_map(|(value, n)| Some((f64::from(n), (*value)?)));
            for (drawn, (n, value)) in points.enumerate() {
                let (from, to) = (x(n * self.step), x((n + 1.0) * self.step));
                write!(f, "{}{from:.1} {:.1}H{to:.1}", if drawn == 0 { 'M' } else { 'L' }, y(value))?;
            }
            writeln!(f, r#""/>"#)?;
        }
        f.write_str("</svg><ul>")?;
        for (index, (name, _)) in self.series.iter().enumerate() {
            write!(f, r#"<li><i class="s{}"></i>{}</li>"#, colour(index), Text(name))?;
        }
        writeln!(f, "</ul></figure>")
    }
}

/// The least of 1, 2 or 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|times| times * power >= rough).unwrap_or(10.0)
}

fn tidy(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
