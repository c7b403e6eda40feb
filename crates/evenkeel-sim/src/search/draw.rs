//! Draws an incident. It is written as a scenario file and played from that, so the file cannot differ from the run.

use std::fmt::Write;

use super::dice::{Dice, count, span};
use super::draw_fault::{Trouble, When, Whom};
use super::draw_provider::{Demand, Pace, Room};
use crate::Scenario;
use crate::call_plan::mix;
use crate::simulation::arrivals;

/// A high rate is paired with a short incident, so that each has about this many requests at most.
const MOST_REQUESTS: f64 = 1500.0;
const SLOWEST_RATE: f64 = 1.0 / 60.0;
const FASTEST_RATE: f64 = 50.0;
/// The longest fault takes up at most this much of a run, so that the time before and after it is played too.
const MOST_OF_RUN: f64 = 0.55;

/// What the generator must know of a route.
#[derive(Clone, Copy)]
pub struct Route {
    pub deployments: usize,
    pub first_choices: usize,
    pub takes_any_model: bool,
}

/// A class of requests, and how long one takes when all is well.
struct Class {
    name: &'static str,
    weight: f64,
    keys: String,
    input: (f64, f64),
    /// The median. The 99th percentile is four times as long, and the cap six times.
    output: f64,
    /// Seconds of thinking and pausing.
    quiet: f64,
}

/// The text of the incident for `seed`. With no route given, the config is drawn too.
pub fn draw(seed: u64, given: Option<Route>) -> anyhow::Result<String> {
    let dice = &mut Dice::new(mix(seed, u64::MAX));
    let (route, setup) = given.map_or_else(|| draw_config(dice), |route| (route, String::new()));
    let faults = dice.pick([(12, 0), (45, 1), (28, 2), (15, 3)]);
    let mut troubles: Vec<_> = (0..faults).map(|_| Trouble::draw(dice, route)).collect();
    let (rate, duration) = draw_size(dice, &mut troubles);

    let paces: Vec<_> = (0..route.deployments).map(|_| Pace::draw(dice)).collect();
    let needs_two_models = troubles.iter().any(|trouble| trouble.whom == Whom::Model);
    let needs_two = needs_two_models || troubles.iter().any(|trouble| trouble.whom == Whom::Class);
    let classes = draw_classes(dice, if needs_two { 2 } else { 1 });
    let (traffic, traffic_keys) = draw_traffic(dice, rate * duration);
    let mut load =
        format!("[load]\nduration = {}\nrequests_per_second = {rate:.3}\n{traffic_keys}", span(duration));
    load += "classes = [\n";
    let has_two_models = route.takes_any_model && (needs_two_models || dice.chance(0.15));
    let first_model = if has_two_models { classes.len().div_ceil(2) } else { classes.len() };
    for (position, class) in classes.iter().enumerate() {
        let model = if position < first_model { "" } else { r#", model = "gpt-4o-mini""# };
        writeln!(load, "  {{ {}{model}, {} }},", class.keys, draw_caller(dice, class, paces[0]))?;
    }
    load += "]\n";

    // The first fault begins just before a request, or a blip would pass unseen between two rare ones.
    let arrivals = arrivals(&Scenario::parse("the drawn load", &load)?.load, seed);
    let first_hit = arrivals[(arrivals.len() as f64 * dice.between(0.15, 0.35)) as usize];
    let onset = (first_hit.at().as_secs_f64().floor() - 0.5).max(1.0);
    let overlap = troubles.first().map_or(0.0, |trouble| trouble.length * 0.7);
    let demand = |pace: Pace| demand(&classes, rate, pace);
    let names: Vec<_> = classes.iter().map(|class| class.name).collect();
    let mut phases = vec![Vec::new(); route.deployments];
    for (position, trouble) in troubles.iter().enumerate() {
        let from = onset + if position == 0 { 0.0 } else { dice.between(0.0, overlap) };
        let victims = match trouble.whom {
            Whom::Model if dice.chance(0.5) => &names[..first_model],
            Whom::Model => &names[first_model..],
            _ => std::slice::from_ref(&names[dice.below(names.len())]),
        };
        let drawn = trouble.phases(dice, from, victims, demand(paces[trouble.deployments.start]));
        phases[trouble.deployments.clone()].iter_mut().for_each(|phases| phases.extend(drawn.clone()));
    }

    let (mut providers, mut rooms) = (String::new(), Vec::new());
    for (position, phases) in phases.into_iter().enumerate() {
        let (room, pace) = (Room::draw(dice, position < route.first_choices), paces[position]);
        providers += &room.provider(dice, pace, demand(pace), phases);
        rooms.push(room.name());
    }
    let (first, backups) = rooms.split_at(route.first_choices);
    let steps = [first.join(" + ")].into_iter().chain(backups.iter().map(|&room| room.to_owned()));
    let troubles: Vec<_> = troubles.iter().map(Trouble::describe).collect();
    let description = format!(
        "{traffic} at {rate:.2}/s; {}; {}",
        steps.collect::<Vec<_>>().join(", then "),
        if troubles.is_empty() { "no fault".into() } else { troubles.join("; ") }
    );
    Ok(format!(
        "version = 1\ndescription = \"{description}\"\njudge = true\nseed = {seed}\n{setup}\n{load}{providers}"
    ))
}

/// A route on default settings, and the keys that hold it.
fn draw_config(dice: &mut Dice) -> (Route, String) {
    let (first_choices, backups) =
        dice.pick([(32, (1, 0)), (32, (1, 1)), (10, (1, 2)), (9, (2, 0)), (9, (3, 0)), (8, (2, 1))]);
    let names = &["a", "b", "c"][..first_choices + backups];
    let api =
        dice.pick([(50, "chat"), (25, "messages"), (12, "responses"), (9, "gemini"), (4, "embeddings")]);
    let deployment = |name| {
        format!("deployments.{name} = {{ base_url = \"http://{name}.invalid/v1\", api_key_env = \"KEY\" }}\n")
    };
    let (pool, backups) = names.split_at(first_choices);
    let first = if first_choices == 1 { format!("{:?}", pool[0]) } else { format!("{pool:?}") };
    let steps: Vec<_> = [first].into_iter().chain(backups.iter().map(|name| format!("{name:?}"))).collect();
    let keys = format!(
        "api = \"{api}\"\nconfig = '''\n{}routes.\"*\".deployments = [{}]'''\n",
        names.iter().map(deployment).collect::<String>(),
        steps.join(", ")
    );
    (Route { deployments: names.len(), first_choices, takes_any_model: true }, keys)
}

/// The rate, and the length of the run in seconds. It shortens the faults that would need too many requests.
fn draw_size(dice: &mut Dice, troubles: &mut [Trouble]) -> (f64, f64) {
    let hours = troubles.iter().filter(|trouble| trouble.when == When::Hour).map(|trouble| trouble.length);
    let fastest = FASTEST_RATE.min(MOST_REQUESTS * MOST_OF_RUN / hours.fold(1.0, f64::max));
    // Most traffic is busy enough for calls to overlap.
    let slowest = if fastest > 1.0 && dice.chance(0.5) { 1.0 } else { SLOWEST_RATE };
    let rate = dice.scale(slowest, fastest);
    let mut duration = dice.between(150.0, 800.0) / rate;
    for trouble in troubles {
        trouble.length = trouble.length.min(MOST_REQUESTS * MOST_OF_RUN / rate);
        duration = duration.max(trouble.length / MOST_OF_RUN);
    }
    (rate, duration.max(20.0))
}

/// The name of the traffic's shape, and its keys.
fn draw_traffic(dice: &mut Dice, requests: f64) -> (&'static str, String) {
    let name = dice.pick([(15, "even"), (35, "random"), (22, "bursty"), (22, "sessions"), (6, "sequential")]);
    let keys = match name {
        "bursty" => format!("arrivals = \"random\"\nburst = {}\n", count(dice.scale(3.0, requests / 8.0))),
        "sessions" => {
            let (turns, between) = (count(dice.scale(2.0, 12.0)), span(dice.scale(0.2, 20.0)));
            format!("arrivals = \"random\"\nturns = {turns}\nbetween_turns = {between}\n")
        }
        _ => format!("arrivals = \"{name}\"\n"),
    };
    (name, keys)
}

fn draw_classes(dice: &mut Dice, fewest: usize) -> Vec<Class> {
    let wanted = dice.pick([(40, 1), (30, 2), (20, 3), (10, 4)]).max(fewest);
    let mut classes: Vec<Class> = Vec::new();
    while classes.len() < wanted {
        let name = dice.pick([
            (40, "chat"),
            (15, "label"),
            (15, "tools"),
            (10, "essay"),
            (10, "document"),
            (10, "reasoning"),
        ]);
        if classes.iter().any(|class| class.name == name) {
            continue;
        }
        let (input, output, quiet, keys) = match name {
            "label" => ((100.0, 400.0), 4.0, 0.0, ""),
            "tools" => ((4000.0, 20_000.0), 100.0, dice.scale(0.3, 8.0), ", tools = true, pause"),
            "essay" => ((200.0, 1500.0), 500.0, 0.0, ""),
            "document" => ((30_000.0, 120_000.0), 100.0, dice.scale(1.0, 8.0), ", thinking"),
            "reasoning" => ((500.0, 3000.0), 200.0, dice.scale(4.0, 100.0), ", high_effort = true, thinking"),
            _ => ((100.0, 1500.0), 60.0, 0.0, ""),
        };
        let quiet_key = if keys.is_empty() { String::new() } else { format!("{keys} = {}", span(quiet)) };
        let (weight, stream) = (count(dice.scale(1.0, 10.0)), dice.chance(0.5));
        let keys = format!(
            "name = \"{name}\", weight = {weight}, stream = {stream}{quiet_key}, input_tokens = [{}, {}], \
             output_tokens = {{ median = {output}, p99 = {}, most = {} }}",
            input.0,
            input.1,
            output * 4.0,
            output * 6.0
        );
        classes.push(Class { name, weight: weight as f64, keys, input, output, quiet });
    }
    classes
}

/// The keys of a class's callers, who set their limits by what a slow but healthy answer takes.
fn draw_caller(dice: &mut Dice, class: &Class, pace: Pace) -> String {
    let slow = pace.latency_p99 + class.quiet * 1.5 + class.output * 4.0 * pace.token_interval;
    let patience = match dice.pick([(12, "short"), (55, "a person's"), (33, "a job's")]) {
        "short" => slow * dice.between(0.4, 2.0),
        "a person's" => slow * 2.0 + dice.scale(8.0, 90.0),
        _ => dice.scale(600.0, 2000.0),
    };
    let timeout = if dice.chance(0.35) { 1.0 + slow * dice.scale(1.0, 4.0) } else { 600.0 };
    let retries = dice.pick([(82, 2), (10, 0), (8, 5)]);
    let release = if dice.chance(0.75) { r#", longest_wait = "60s""# } else { "" };
    format!(
        "patience = {}, sdk = {{ retries = {retries}, timeout = {}{release} }}",
        span(patience),
        span(timeout)
    )
}

fn demand(classes: &[Class], rate: f64, pace: Pace) -> Demand {
    let weights: f64 = classes.iter().map(|class| class.weight).sum();
    let mean = |of: &dyn Fn(&Class) -> f64| {
        classes.iter().map(|class| class.weight * of(class)).sum::<f64>() / weights
    };
    Demand {
        rate,
        seconds: mean(&|class| class.quiet + 1.2 * (pace.latency + class.output * pace.token_interval)),
        tokens: mean(&|class| (class.input.0 + class.input.1) / 2.0 + class.output),
        most_tokens: classes.iter().map(|class| class.input.1 + class.output * 6.0).fold(0.0, f64::max),
    }
}
