//! Draws one fault: what goes wrong, to whom, and when. Each of the three is drawn with no regard to the others.

use std::ops::Range;

use super::dice::{Dice, count, span};
use super::draw::Route;
use super::draw_provider::{Demand, named_wait};
use crate::scenario::Fault::{self, *};

#[rustfmt::skip]
pub const FAULTS: [(u32, Fault); 26] = [
    (6, Overloaded), (6, ServerError), (3, BadGateway), (4, GatewayTimeout), (3, Unreachable), (3, Reset),
    (7, RateLimited), (4, Throttled), (3, Maintenance), (3, Unavailable),
    (2, NoCredit), (2, BadKey), (2, BadRequest), (1, NoModel),
    (9, Hang), (3, ConnectHang), (4, Stall), (6, Slow), (6, Crawl),
    (4, ErrorInside), (3, Empty), (2, WebPage), (2, Cut), (2, CutError), (2, CutReset), (4, Freeze),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Whom {
    Everyone,
    Share,
    Class,
    Model,
    Connections,
    IdleConnections,
    Inputs,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Blip,
    Minutes,
    Flapping,
    Ramp,
    Hour,
}

pub struct Trouble {
    what: Fault,
    pub whom: Whom,
    pub when: When,
    /// By position in the route.
    pub deployments: Range<usize>,
    /// In seconds.
    pub length: f64,
    is_from_cold: bool,
    leaves_it_fragile: bool,
}

impl Trouble {
    pub fn draw(dice: &mut Dice, route: Route) -> Self {
        let whom = dice.pick([
            (34, Whom::Everyone),
            (26, Whom::Share),
            (12, Whom::Class),
            (7, if route.takes_any_model { Whom::Model } else { Whom::Class }),
            (9, Whom::Connections),
            (4, Whom::IdleConnections),
            (8, Whom::Inputs),
        ]);
        let when = dice.pick([
            (26, When::Blip),
            (28, When::Minutes),
            (18, When::Flapping),
            (16, When::Ramp),
            (12, When::Hour),
        ]);
        let (first, any) = (dice.below(route.first_choices), dice.below(route.deployments));
        let (start, end) =
            dice.pick([(68, (first, first + 1)), (17, (any, any + 1)), (15, (0, route.deployments))]);
        Self {
            what: dice.pick(FAULTS),
            whom,
            when,
            deployments: start..end,
            length: match when {
                When::Blip => dice.scale(1.0, 15.0),
                When::Minutes | When::Flapping | When::Ramp => dice.scale(20.0, 900.0),
                When::Hour => dice.scale(40.0, 160.0) * 60.0,
            },
            is_from_cold: dice.chance(0.13),
            leaves_it_fragile: dice.chance(0.17),
        }
    }

    /// The keys of each of its phases. `classes` are the ones that it hits, if it picks by class or model.
    pub fn phases(&self, dice: &mut Dice, from: f64, classes: &[&str], demand: Demand) -> Vec<String> {
        let from = if self.is_from_cold { 0.0 } else { from };
        let (share, whom) = match self.whom {
            Whom::Everyone => (1.0, String::new()),
            Whom::Share => (dice.scale(0.03, 0.9), String::new()),
            Whom::Class | Whom::Model => (1.0, format!(", classes = {classes:?}")),
            Whom::Connections => (dice.between(0.1, 0.6), ", by_connection = true".into()),
            Whom::IdleConnections => (1.0, format!(", idle_over = {}", span(dice.scale(0.5, 10.0)))),
            Whom::Inputs => (dice.scale(0.02, 0.5), ", by_prompt = true".into()),
        };
        let (mut shape, mut spell) = (String::new(), self.length);
        match self.when {
            When::Flapping => {
                let period = self.length / dice.between(2.5, 8.0);
                spell = period * dice.between(0.2, 0.7);
                shape = format!(", flaps = {{ on = {}, off = {} }}", span(spell), span(period - spell));
            }
            When::Ramp => shape = ", ramp = true".into(),
            When::Blip | When::Minutes | When::Hour => {}
        }
        let detail = match self.what {
            Slow | Crawl => format!(", slowdown = {:.1}", dice.scale(2.0, 40.0)),
            RateLimited | Unavailable => named_wait(dice, spell),
            GatewayTimeout => format!(", fails_after = {}", span(dice.scale(2.0, 100.0))),
            Hang | ConnectHang | Stall | Cut | CutError | CutReset | Freeze | Throttled => String::new(),
            _ => format!(
                ", fails_after = {}",
                span(if dice.chance(0.8) { dice.scale(0.01, 0.3) } else { dice.scale(0.3, 15.0) })
            ),
        };
        // Whole seconds at the least, since long times are written to the second.
        let until = from + self.length + 1.0;
        let start = if self.is_from_cold { String::new() } else { format!(", from = {}", span(from)) };
        let mut phases = vec![format!(
            "faults.{} = {share:.2}{detail}{whom}{start}, until = {}{shape}",
            self.what.name(),
            span(until)
        )];
        if self.leaves_it_fragile {
            let bears = count(2.0 + demand.calls_at_once() * dice.between(2.0, 5.0));
            let (down_for, ends) = (span(dice.scale(2.0, 20.0)), span(until + dice.scale(30.0, 600.0)));
            let times = format!("from = {}, until = {ends}", span(until));
            phases.push(format!("fragile = {{ concurrency = {bears}, down_for = {down_for} }}, {times}"));
        }
        phases
    }

    pub fn describe(&self) -> String {
        let whom = match self.whom {
            Whom::Everyone => "everyone",
            Whom::Share => "a share",
            Whom::Class => "one class",
            Whom::Model => "one model",
            Whom::Connections => "some connections",
            Whom::IdleConnections => "idle connections",
            Whom::Inputs => "some inputs",
        };
        let when = match self.when {
            When::Blip => "in a blip",
            When::Minutes => "for a while",
            When::Flapping => "flapping",
            When::Ramp => "in a ramp",
            When::Hour => "for an hour",
        };
        let place = match self.deployments.len() {
            1 => format!("#{}", self.deployments.end),
            _ => "all".into(),
        };
        let cold = if self.is_from_cold { " from cold" } else { "" };
        let fragile = if self.leaves_it_fragile { ", then fragile" } else { "" };
        format!("{} at {place} to {whom} {when}{cold}{fragile}", self.what.name())
    }
}
