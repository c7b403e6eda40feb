//! An empty answer is asked for again, unless it follows a tool's result. It is kept meanwhile, since it is better than a failure.

use parking_lot::Mutex;

use crate::ParsedRequest;
use crate::answer::ProviderResponse;
use evenkeel_core::error::{Culprit, blame};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::Purpose;
use evenkeel_providers::last_turn;

/// How many of a request's empty answers are followed by another attempt.
const MOST_REPEATS: u32 = 2;

/// The empty answers that one request has had.
#[derive(Default)]
pub(crate) struct EmptyAnswers(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    count: u32,
    latest: Option<Box<ProviderResponse>>,
}

impl EmptyAnswers {
    /// For an empty answer whose usage says so too: fails its attempt, unless the caller should have it now.
    /// It never wins a race, since the other attempt may give a real answer.
    #[cold]
    pub(crate) fn ask_again(
        parsed: &ParsedRequest,
        is_hedge: bool,
        answer: impl FnOnce() -> ProviderResponse,
    ) -> Result<(), Error> {
        let is_worth_it = parsed.is_replayable
            && parsed.endpoint.is_model_call()
            && !parsed.is_resumption
            && (parsed.endpoint.purpose == Purpose::Embed || last_turn::is_users(&parsed.body));
        let mut kept = parsed.empty_answers.0.lock();
        let is_last = kept.count >= MOST_REPEATS;
        if !is_worth_it || (is_last && !is_hedge) {
            return Ok(());
        }
        let error = Error::new(ErrorKind::InvalidResponse, "the model's answer is empty");
        if parsed.options.only_step.is_some() {
            return Err(error);
        }
        *kept = Kept { count: kept.count + 1, latest: Some(Box::new(answer())) };
        Err(blame(if is_last { error.forbidding_retry() } else { error }, Culprit::Model))
    }

    /// The latest, for a request that has had nothing better.
    pub(crate) fn take(&self) -> Option<ProviderResponse> {
        self.0.lock().latest.take().map(|answer| *answer)
    }
}
