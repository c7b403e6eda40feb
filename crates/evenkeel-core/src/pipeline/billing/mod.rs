//! Joins calls to money. An attempt that [`is_metered`] gets its [`Funds`] last in admission, and its guard has them
//! [`settle`]d once.

mod price;

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::admission::Waiter;
use super::call::Notes;
use super::{Call, Outcome, RequestContext, Scope, Size};
use crate::spend::store::{UsageKey, UsageSums};
use crate::spend::{DAY, Ledger, Limits, Nanos, Reservation, unix_seconds};
use crate::usage::Extras;
use crate::{Error, ErrorKind, SpendLimit, Usage};
use price::Bounds;
pub(crate) use price::ScopeBilling;

/// How fast a model that says nothing is taken to be writing or reasoning, in tokens a second.
const UNSEEN_PACE: f64 = 200.0;

/// The money side of one request to a router.
#[derive(Debug, Default)]
pub struct RequestBilling {
    /// That of the batch job that the request is a row of.
    pub(crate) job_limit: Option<SpendLimit>,
    /// Where each day's usage is recorded, if it is.
    pub usage_ledger: OnceLock<Ledger>,
    /// Set only if they are not the default.
    pub terms: OnceLock<Box<Terms>>,
    /// The cap that the last attempt to be answered was given, or zero.
    granted_cap: AtomicU32,
}

impl RequestBilling {
    pub fn of_job(job_limit: Option<SpendLimit>) -> Self {
        Self { job_limit, ..Self::default() }
    }

    /// The cap that a spend limit put on the answer.
    pub fn granted_cap(&self) -> Option<u32> {
        Some(self.granted_cap.load(Relaxed)).filter(|&cap| cap > 0)
    }
}

/// What decides a request's highest cost, besides its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    /// How many answers it asks for.
    pub choices: u64,
    /// How many of those the request's size has multiplied its cap by.
    pub counted_choices: u64,
    /// In place of the model's, for what is not text.
    pub largest_answer: Option<u64>,
    /// Whether a cap can be put on it.
    pub takes_cap: bool,
    /// The provider adds to the prompt, from what it stores or from its own tools.
    pub has_hidden_input: bool,
    pub extras: Extras,
    /// It starts paid work whose size the request does not tell, as a provider's batch does.
    pub is_unbounded: bool,
    /// It may bring the bill of a background job, or leave one running.
    pub concerns_job: bool,
}

impl Terms {
    pub const PLAIN: Self = Self {
        choices: 1,
        counted_choices: 1,
        largest_answer: None,
        takes_cap: true,
        has_hidden_input: false,
        extras: Extras::NONE,
        is_unbounded: false,
        concerns_job: false,
    };
}

/// What a spend limit asks of the attempt that it has let go.
#[derive(Clone, Copy, Debug)]
pub struct SpendGrant {
    /// For each of its answers, if it has no cap of its own and the money does not cover the largest.
    pub output_cap: Option<NonZeroU32>,
}

/// What pays for one attempt. Dropping it frees the money.
#[derive(Debug)]
pub struct Funds {
    reservation: Reservation,
    pub(super) grant: Option<SpendGrant>,
    /// What an answer that states no usage cannot be above.
    most_output: u64,
    granted: Instant,
    is_free: bool,
    pub job: Option<JobPart>,
}

/// An attempt's part in a background job, by the hash of the job's id.
#[derive(Debug)]
pub enum JobPart {
    /// The job runs on, so the rest of the reservation stays.
    Starts(u128),
    /// The attempt is free in itself, but has found the job finished, and pays what is still owed.
    Ends { job: u128, model: Box<str>, usage: Usage, cost: Option<Nanos> },
}

/// Whether anything keeps count of what the call costs.
#[inline]
pub(super) fn is_metered(scope: &Scope, call: &Call<'_>) -> bool {
    scope.target.spend.is_some()
        || call.context.is_some_and(|context| {
            let billing = &context.billing;
            billing.job_limit.is_some()
                || billing.usage_ledger.get().is_some()
                || billing.terms.get().is_some_and(|terms| terms.concerns_job)
                || context.client.as_ref().is_some_and(|client| client.spend_limit().is_some())
        })
}

pub fn is_under_limit(scope: &Scope, context: &RequestContext) -> bool {
    scope.target.spend.is_some()
        || context.billing.job_limit.as_ref().is_some_and(SpendLimit::is_limited)
        || context.client.as_ref().is_some_and(|client| client.spend_limit().is_some())
}

fn limits(scope: &Scope, call: &Call<'_>) -> Limits {
    let job = call.context.and_then(|context| context.billing.job_limit.clone());
    let client = call.named_client().and_then(|client| client.spend_limit().cloned());
    Limits([job, client, scope.target.spend.clone()])
}

fn terms<'a>(call: &Call<'a>) -> &'a Terms {
    call.context.and_then(|context| context.billing.terms.get()).map_or(&Terms::PLAIN, |terms| terms)
}

/// A free call is allowed even when the spend limit is used up.
pub(super) fn costs_nothing(scope: &Scope, size: Size) -> bool {
    size.is_free || scope.is_priced_at_zero()
}

/// Refuses a call that a limit is known to have no room for, so that it does not queue in vain.
#[inline]
pub(super) fn check_spend(scope: &Scope, call: &Call<'_>) -> Result<(), Error> {
    if !is_metered(scope, call) {
        return Ok(());
    }
    let limits = limits(scope, call);
    if !limits.are_binding() {
        return Ok(());
    }
    if terms(call).is_unbounded && !is_free_deployment(scope) {
        let message = "this request starts paid work whose cost cannot be known beforehand, so it is refused \
                       under a spend limit; make it without the limit, or use `evenkeel batch`";
        return Err(Error::new(ErrorKind::BudgetExceeded, message));
    }
    check_limits(&limits, scope, call.size)
}

/// It starts no paid work either.
fn is_free_deployment(scope: &Scope) -> bool {
    scope.target.settings.price.is_some_and(|price| price.is_free())
}

pub(super) fn check_limits(limits: &Limits, scope: &Scope, size: Size) -> Result<(), Error> {
    if costs_nothing(scope, size) && (!size.may_spend || is_free_deployment(scope)) {
        return Ok(());
    }
    let needs = if size.is_free { 0 } else { scope.cost(size.declared()).ok_or_else(|| unpriced(scope))? };
    limits.check(needs, scope.target.env.date())
}

/// The request goes on to a deployment that has a price.
fn unpriced(scope: &Scope) -> Error {
    let message =
        format!("the model {:?} has no known price, and a spend limit is set; set its `price`", scope.model);
    Error::new(ErrorKind::BudgetExceeded, message).skipping_deployment()
}

/// `None` if the call must wait for running calls to settle.
pub(super) async fn try_reserve(waiter: &mut Waiter<'_>) -> Result<Option<Box<Funds>>, Error> {
    let (scope, call) = (waiter.scope, waiter.call);
    let limits = limits(scope, call);
    if costs_nothing(scope, call.size) || !limits.are_binding() {
        let (reservation, is_free) = (limits.without_reserving(), call.size.is_free);
        return Ok(Some(Box::new(Funds {
            reservation,
            grant: None,
            most_output: u64::MAX,
            granted: waiter.now,
            is_free,
            job: None,
        })));
    }
    let bounds = bounds(scope, call)?;
    let reservation = limits.try_reserve(bounds.quote, scope.target.env.date()).await?;
    // A ledger that is slow has held the call as a queue would.
    if Instant::now() > waiter.now + Duration::from_millis(10) {
        waiter.woke();
    }
    Ok(reservation.map(|reservation| Funds::new(reservation, &bounds)))
}

/// Waits for money until the deadline. A lack of it is no reason to change the model, so the call does not spill.
pub(super) async fn reserve(waiter: &mut Waiter<'_>) -> Result<Box<Funds>, Error> {
    let (scope, call) = (waiter.scope, waiter.call);
    let (limits, bounds) = (limits(scope, call), bounds(scope, call)?);
    let reserved = timeout_at(call.deadline, limits.reserve(bounds.quote, || scope.target.env.date())).await;
    waiter.woke();
    let late = |_| {
        let message = "the call reached its deadline while running calls had reserved what is left under the spend \
                       limit; a cap on their output would let more run at once";
        Error::new(ErrorKind::QueueFull, message).with_retry_after(Duration::from_secs(1))
    };
    Ok(Funds::new(reserved.map_err(late)??, &bounds))
}

fn bounds(scope: &Scope, call: &Call<'_>) -> Result<Bounds, Error> {
    scope.warn_of_guessed_price();
    Bounds::of(scope, call.size, terms(call), call.context.is_some()).ok_or_else(|| unpriced(scope))
}

impl Funds {
    fn new(reservation: Reservation, bounds: &Bounds) -> Box<Self> {
        let output_cap = bounds.cap_for(reservation.amount());
        let most_output = output_cap.map_or(bounds.most_output, |cap| cap.get().into());
        Box::new(Self {
            reservation,
            grant: Some(SpendGrant { output_cap }),
            most_output,
            granted: Instant::now(),
            is_free: false,
            job: None,
        })
    }

    /// A provider bills what it wrote before it was hung up on, and never says how much. A limit assumes the worst.
    fn with_unseen_output(&self, usage: Usage, first_token: Option<Instant>) -> Usage {
        if self.grant.is_none() || (first_token.is_none() && usage.output > 0) {
            return usage;
        }
        let silence = first_token.unwrap_or_else(Instant::now) - self.granted;
        let unseen = ((silence.as_secs_f64() * UNSEEN_PACE) as u64).min(self.most_output);
        Usage { output: usage.output.max(unseen), ..usage }
    }

    pub fn is_under_limit(&self) -> bool {
        self.grant.is_some()
    }
}

/// The tokens that the provider will charge for.
pub(super) fn billed(size: Size, notes: Notes, outcome: Outcome<'_>, funds: Option<&Funds>) -> Usage {
    use ErrorKind::{InvalidResponse, Network, ServerError, Timeout};
    let read = notes.usage.unwrap_or(Usage::new(size.input, 0));
    let abandoned = || funds.map_or(read, |funds| funds.with_unseen_output(read, notes.first_token));
    match outcome {
        _ if size.is_free => Usage::default(),
        Outcome::Answered => notes.usage.unwrap_or_else(|| {
            Usage::new(
                size.input,
                size.typical().output.min(funds.map_or(u64::MAX, |funds| funds.most_output)),
            )
        }),
        Outcome::Cancelled => abandoned(),
        Outcome::Failed(error) => {
            let was_read = matches!(error.kind(), ServerError | Timeout | Network | InvalidResponse)
                && !error.is_unsent()
                && !matches!(error.status(), Some(400..500));
            let was_read = was_read || notes.first_token.is_some();
            match was_read {
                true if error.kind() == Timeout && error.status().is_none() => abandoned(),
                true => read,
                false => Usage::default(),
            }
        }
    }
}

/// Charges an attempt that was billed for `usage`. Gives the usage and cost to report, and any job's model.
pub(super) fn settle(
    funds: Funds,
    scope: &Scope,
    context: Option<&RequestContext>,
    usage: Usage,
    outcome: Outcome<'_>,
) -> (Usage, Option<Nanos>, Option<Box<str>>) {
    let own_cost = if funds.is_free { None } else { scope.cost(usage) };
    let (job, usage, cost, model) = match funds.job {
        None => (None, usage, own_cost, None),
        Some(JobPart::Starts(job)) => (Some(job), usage, own_cost, None),
        Some(JobPart::Ends { job, model, usage, cost }) => (Some(job), usage, cost, Some(model)),
    };
    let now = scope.target.env.date();
    if let Some(context) = context {
        let is_used = matches!(outcome, Outcome::Answered);
        if is_used {
            let cap = funds.grant.and_then(|grant| grant.output_cap);
            context.billing.granted_cap.store(cap.map_or(0, NonZeroU32::get), Relaxed);
        }
        if let Some(ledger) = context.billing.usage_ledger.get().filter(|_| usage != Usage::default()) {
            let key = UsageKey {
                day: unix_seconds(now) / DAY,
                client: context.client.as_ref().map(|client| client.name.clone()),
                deployment: scope.target.name.clone(),
                model: model.as_ref().unwrap_or(&scope.model).clone(),
            };
            ledger
                .record_usage(key, UsageSums { calls: model.is_none().into(), ..sums(usage, cost, is_used) });
        }
    }
    funds.reservation.settle(cost.unwrap_or(0), job, now);
    (usage, cost, model)
}

fn sums(usage: Usage, cost: Option<Nanos>, is_used: bool) -> UsageSums {
    UsageSums {
        calls: 1,
        input_tokens: usage.input,
        cached_tokens: usage.cache_read,
        output_tokens: usage.output,
        used: cost.filter(|_| is_used).unwrap_or(0),
        wasted: cost.filter(|_| !is_used).unwrap_or(0),
        unpriced_tokens: if cost.is_none() { usage.input.saturating_add(usage.output) } else { 0 },
    }
}
