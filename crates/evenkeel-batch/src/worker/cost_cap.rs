//! `--max-cost`: sets money aside for each call before it starts. All sums are in nanodollars.

use evenkeel::internal::estimate;
use evenkeel::router::Router;

use super::request;
use crate::store::{Line, Spent};

/// The answer that money is set aside for when a request has no token limit.
const LONG_ANSWER: f64 = 4096.0;
/// Taken for the longest answer until there has been one.
const FIRST_GUESS: f64 = 128.0;
/// Until one call's real cost is known, the estimates may be this many times too low.
const FIRST_MARGIN: f64 = 10.0;

pub struct CostCap {
    limit: f64,
    /// The sum of the open calls' quotes. It is priced afresh each time, by what has been learned since they began.
    open: Quote,
    /// The most that a call has cost, as a multiple of its quote.
    overrun: f64,
    /// In tokens.
    longest_answer: Option<f64>,
    /// What an earlier run expected of the next call.
    remembered: f64,
}

/// What a call will cost, as far as its request tells.
#[derive(Clone, Copy, Default)]
pub struct Quote {
    /// The input, and an answer that reaches the token limit if there is one.
    fixed: f64,
    /// For each token of an answer that has no limit.
    per_token: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Reservation(Quote);

impl Quote {
    pub fn of(router: &Router, line: &Line) -> Self {
        let Ok(call) = request(line).and_then(|request| estimate(router, request)) else {
            return Self::default();
        };
        let (fixed, typical) =
            (call.declared_cost.unwrap_or(0.0) * 1e9, call.typical_cost.unwrap_or(0.0) * 1e9);
        let per_token = (typical - fixed).max(0.0) / call.typical.output.max(1) as f64;
        Self { fixed: fixed.round(), per_token: if call.output_cap.is_none() { per_token } else { 0.0 } }
    }

    pub fn has_no_limit(self) -> bool {
        self.per_token > 0.0
    }

    fn add(&mut self, other: Self, times: f64) {
        self.fixed += other.fixed * times;
        self.per_token += other.per_token * times;
    }

    fn at(self, tokens: f64) -> f64 {
        self.fixed + self.per_token * tokens
    }
}

impl CostCap {
    pub fn new(dollars: f64, remembered: i64) -> Self {
        let (limit, remembered) = ((dollars * 1e9).round(), remembered as f64);
        Self { limit, open: Quote::default(), overrun: 1.0, longest_answer: None, remembered }
    }

    /// The error is what the call was expected to cost. A call that would be the only one open needs less, so that
    /// a job can come close to its cap.
    pub(super) fn reserve(&mut self, quote: Quote, spent: i64, is_alone: bool) -> Result<Reservation, i64> {
        let is_first = self.longest_answer.is_none();
        let long = 2.0 * self.longest_answer.unwrap_or(FIRST_GUESS);
        let floor = if is_first { self.remembered } else { 0.0 };
        let likely = (quote.at(long) * self.overrun).max(floor).round();
        let mut open = self.open;
        open.add(quote, 1.0);
        let most = (open.at(long.max(LONG_ANSWER)) * self.overrun).max(likely).round();
        let margin = if is_first { FIRST_MARGIN * (floor / quote.at(long).max(1.0)).max(1.0) } else { 1.0 };
        let needed = if is_alone { likely } else { most * margin };
        if spent as f64 + needed > self.limit {
            return Err(likely as i64);
        }
        self.open = open;
        Ok(Reservation(quote))
    }

    pub(super) fn settle(&mut self, Reservation(quote): Reservation, spent: Spent) {
        self.open.add(quote, -1.0);
        let (tokens, cost) = (spent.output_tokens as f64, spent.nanodollars as f64);
        if cost > 0.0 && quote.at(tokens) > 0.0 {
            self.overrun = self.overrun.max(cost / quote.at(tokens));
        }
        if spent.input_tokens > 0 || spent.output_tokens > 0 {
            self.longest_answer = Some(self.longest_answer.unwrap_or(0.0).max(tokens));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts as many calls as it may, and ends the oldest, until none can start. Gives the total and the next cost.
    fn run(mut cap: CostCap, quote: Quote, mut total: i64, each: Spent) -> (i64, i64) {
        let mut open = std::collections::VecDeque::new();
        loop {
            match (cap.reserve(quote, total, open.is_empty()), open.is_empty()) {
                (Ok(reservation), _) => open.push_back(reservation),
                (Err(next), true) => return (total, next),
                (Err(_), false) => {
                    cap.settle(open.pop_front().unwrap(), each);
                    total += each.nanodollars;
                }
            }
        }
    }

    #[test]
    fn the_total_comes_close_and_stays_under_even_if_the_estimate_is_low_or_the_job_resumes() {
        let each = Spent { input_tokens: 1, output_tokens: 100, nanodollars: 100_000_000 };
        for (fixed, per_token, calls) in [(1e8, 0.0, 10), (2e7, 0.0, 10), (0.0, 1e6, 9)] {
            let quote = Quote { fixed, per_token };
            let (total, next) = run(CostCap::new(1.05, 0), quote, 0, each);
            assert_eq!(total, calls * each.nanodollars);
            assert_eq!(run(CostCap::new(1.05, next), quote, total, each).0, total);
        }
    }
}
