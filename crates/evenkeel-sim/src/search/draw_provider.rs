//! Draws what a provider is like before anything goes wrong: how quick it is, and how much it takes.

use super::dice::{Dice, count, span};

/// In seconds.
#[derive(Clone, Copy)]
pub struct Pace {
    pub latency: f64,
    pub latency_p99: f64,
    pub token_interval: f64,
}

/// What the whole load would ask of one provider.
#[derive(Clone, Copy)]
pub struct Demand {
    pub rate: f64,
    /// The means for one call.
    pub seconds: f64,
    pub tokens: f64,
    pub most_tokens: f64,
}

#[derive(Clone, Copy)]
pub enum Room {
    Roomy,
    Slow,
    Broken,
    FewCalls,
    FewRequests,
    FewTokens,
    /// It takes every call, and slows down.
    Shared,
}

impl Pace {
    pub fn draw(dice: &mut Dice) -> Self {
        let latency = dice.scale(0.15, 2.0);
        Self {
            latency,
            latency_p99: latency * dice.scale(1.3, 5.0),
            token_interval: dice.scale(0.002, 0.025),
        }
    }
}

impl Demand {
    pub fn calls_at_once(self) -> f64 {
        self.rate * self.seconds
    }
}

impl Room {
    pub fn draw(dice: &mut Dice, is_first_choice: bool) -> Self {
        use Room::*;
        // A broken first choice would have been noticed, but nobody has tried the backup.
        let (slow, broken) = if is_first_choice { (4, 2) } else { (10, 14) };
        dice.pick([
            (62, Roomy),
            (slow, Slow),
            (broken, Broken),
            (9, FewCalls),
            (9, FewRequests),
            (9, FewTokens),
            (4, Shared),
        ])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Roomy => "roomy",
            Self::Slow => "slow",
            Self::Broken => "broken",
            Self::FewCalls => "limited calls",
            Self::FewRequests => "limited requests",
            Self::FewTokens => "limited tokens",
            Self::Shared => "shared server",
        }
    }

    /// Its table in the scenario, with the keys of each of `phases`.
    pub fn provider(self, dice: &mut Dice, pace: Pace, demand: Demand, mut phases: Vec<String>) -> String {
        let (mut slowdown, mut quota) = (1.0, None);
        // The share of the demand that it can meet.
        let room = dice.scale(0.15, 2.5);
        let at_once = count(demand.calls_at_once() * room);
        match self {
            Self::Roomy => {}
            Self::Slow => slowdown = dice.scale(3.0, 10.0),
            Self::Broken => {
                let faults = [
                    "bad_request",
                    "no_model",
                    "bad_key",
                    "no_credit",
                    "unreachable",
                    "server_error",
                    "hang",
                ];
                phases.insert(0, format!("faults.{} = 1", faults[dice.below(faults.len())]));
            }
            Self::FewCalls => {
                phases.push(format!("limit.concurrency = {at_once}{}", named_wait(dice, demand.seconds)))
            }
            Self::FewRequests if dice.chance(0.5) => {
                let rate = demand.rate * room;
                phases.push(format!("limit.requests_per_second = {rate:.3}{}", named_wait(dice, 1.0 / rate)));
            }
            Self::FewRequests => quota = Some(("requests", demand.rate * 60.0 * room)),
            Self::FewTokens => {
                quota = Some(("tokens", demand.most_tokens.max(demand.rate * 60.0 * demand.tokens * room)))
            }
            Self::Shared => {
                let timeout = span(demand.seconds * dice.scale(4.0, 30.0));
                phases.push(format!("sharing = {{ slots = {at_once}, timeout = {timeout} }}"));
            }
        }
        let [latency, p99, interval] =
            [pace.latency, pace.latency_p99, pace.token_interval].map(|time| span(time * slowdown));
        let mut table = format!(
            "\n[[providers]]\nlatency = {latency}\nlatency_p99 = {p99}\ntoken_interval = {interval}\n"
        );
        if let Some((unit, allowance)) = quota {
            let (rosy, gloomy) = (dice.scale(2.0, 20.0), dice.scale(0.05, 0.5));
            let stated = dice.pick([(40, 1.0), (30, 0.0), (15, rosy), (15, gloomy)]);
            let (allowance, spent) = (count(allowance), dice.between(0.3, 1.0));
            table += &format!(
                "quota = {{ {unit}_per_minute = {allowance}, spent_at_start = {spent:.2}, stated = {stated:.2} }}\n"
            );
        }
        if !phases.is_empty() {
            let lines: String =
                phases.iter().map(|keys| format!("  {{ stacks = true, {keys} }},\n")).collect();
            table += &format!("phases = [\n{lines}]\n");
        }
        table
    }
}

/// The key for a wait that is about `truth`, or has nothing to do with it, or is left unsaid.
pub fn named_wait(dice: &mut Dice, truth: f64) -> String {
    let falsehood = dice.scale(0.1, 3600.0);
    let wait = dice.pick([(35, Some(truth)), (30, Some(falsehood)), (35, None)]);
    wait.map(|wait| format!(", retry_after = {}", span(wait))).unwrap_or_default()
}
