//! Joins calls to money. An attempt that [`is_metered`] gets its [`Funds`] last in admission, and its guard has them
//! [`settle`]d once.

mod batches;
mod bounds;
mod price;

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::admission::Waiter;
use super::call::Notes;
use super::{Call, Outcome, RequestContext, Scope, Size};
use crate::spend::store::{UsageKey, UsageSums};
use crate::spend::{DAY, Ledger, Limits, Nanos, Quote, Reservation, unix_seconds};
use crate::{Error, ErrorKind, SpendLimit, Usage};
pub use bounds::Terms;
use bounds::{Bounds, Unsettled, densest};
pub(crate) use price::ScopeBilling;

/// The money side of one request to a router.
#[derive(Debug, Default)]
pub struct RequestBilling {
    /// That of the batch job that the request is a row of.
    pub(crate) job_limit: Option<SpendLimit>,
    /// Where each day's usage is recorded, if it is.
    pub usage_ledger: OnceLock<Ledger>,
    /// Set only if they are not the default.
    pub terms: OnceLock<Box<Terms>>,
    /// What the reply has shown a provider's batch to have used, which the attempt then accounts for.
    pub owed: Mutex<Vec<Bill>>,
    /// The cap that the last attempt to be answered was given, or zero.
    granted_cap: AtomicU32,
}

impl RequestBilling {
    pub fn of_job(job_limit: Option<SpendLimit>) -> Self {
        Self { job_limit, ..Self::default() }
    }

    pub fn is_of_job(&self) -> bool {
        self.job_limit.is_some()
    }

    /// Notes the grant of the attempt that has answered, before any of its answer is passed on.
    pub(super) fn note_grant(&self, grant: Option<SpendGrant>) {
        self.granted_cap.store(grant.and_then(|grant| grant.output_cap).map_or(0, NonZeroU32::get), Relaxed);
    }

    /// The cap that a spend limit put on the answer.
    pub fn granted_cap(&self) -> Option<u32> {
        Some(self.granted_cap.load(Relaxed)).filter(|&cap| cap > 0)
    }
}

/// What some calls to one model have used.
#[derive(Debug)]
pub struct Bill {
    pub model: Box<str>,
    pub calls: u64,
    pub usage: Usage,
    /// `None` if the price is not known.
    pub cost: Option<Nanos>,
}

impl Bill {
    pub fn add(&mut self, calls: u64, usage: Usage, cost: Option<Nanos>) {
        self.calls += calls;
        self.usage.input = self.usage.input.saturating_add(usage.input);
        self.usage.output = self.usage.output.saturating_add(usage.output);
        self.usage.cache_read = self.usage.cache_read.saturating_add(usage.cache_read);
        self.usage.cache_write = self.usage.cache_write.saturating_add(usage.cache_write);
        self.cost = cost.map(|cost| cost.saturating_add(self.cost.unwrap_or(0))).or(self.cost);
    }
}

/// What a spend limit asks of the attempt that it has let go.
#[derive(Clone, Copy, Debug)]
pub struct SpendGrant {
    /// For each of its answers, if it has no cap of its own and the money does not cover the largest.
    pub output_cap: Option<NonZeroU32>,
    /// On the runs of the provider's own tools, in the same way.
    pub run_cap: Option<NonZeroU32>,
}

/// What pays for one attempt. Dropping it frees the money.
#[derive(Debug)]
pub struct Funds {
    reservation: Reservation,
    pub(super) grant: Option<SpendGrant>,
    /// Set with `grant`.
    bounds: Option<Bounds>,
    /// The size of its reply, if that has come whole.
    pub reply_bytes: Option<usize>,
    /// What the limits count, if the provider has not said what it will bill.
    most_cost: Nanos,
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
    Ends(u128, Bill),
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
        return Ok(Some(Box::new(Funds::new(limits.without_reserving(), call.size.is_free, waiter.now))));
    }
    let (bounds, quote) = quote(scope, call)?;
    let reservation = limits.try_reserve(quote, scope.target.env.date()).await?;
    // A ledger that is slow has held the call as a queue would.
    if Instant::now() > waiter.now + Duration::from_millis(10) {
        waiter.woke();
    }
    Ok(reservation.map(|reservation| Funds::under_limit(reservation, scope, bounds, quote)))
}

/// Waits for money until the deadline. A lack of it is no reason to change the model, so the call does not spill.
pub(super) async fn reserve(waiter: &mut Waiter<'_>) -> Result<Box<Funds>, Error> {
    let (scope, call) = (waiter.scope, waiter.call);
    let (limits, (bounds, quote)) = (limits(scope, call), quote(scope, call)?);
    let reserved =
        timeout_at(call.deadline, limits.reserve(quote, call.turn.priority, || scope.target.env.date()))
            .await;
    waiter.woke();
    let late = |_| {
        let message = "the call reached its deadline while running calls had reserved what is left under the spend \
                       limit; a cap on their output would let more run at once";
        Error::new(ErrorKind::QueueFull, message).with_retry_after(Duration::from_secs(1))
    };
    Ok(Funds::under_limit(reserved.map_err(late)??, scope, bounds, quote))
}

fn quote(scope: &Scope, call: &Call<'_>) -> Result<(Bounds, Quote), Error> {
    scope.warn_of_guessed_price();
    let bounds = Bounds::of(scope, call.size, terms(call), call.context.is_some());
    Ok((bounds, bounds.quote(scope).ok_or_else(|| unpriced(scope))?))
}

impl Funds {
    fn new(reservation: Reservation, is_free: bool, granted: Instant) -> Self {
        Self {
            reservation,
            grant: None,
            bounds: None,
            reply_bytes: None,
            most_cost: 0,
            granted,
            is_free,
            job: None,
        }
    }

    fn under_limit(reservation: Reservation, scope: &Scope, mut bounds: Bounds, quote: Quote) -> Box<Self> {
        let grant = Some(bounds.fit(scope, quote, reservation.amount()));
        Box::new(Self { grant, bounds: Some(bounds), ..Self::new(reservation, false, Instant::now()) })
    }

    /// A limit assumes the worst of a call whose provider has given no final count. Reports keep to the estimate.
    fn assume_the_worst(&mut self, scope: &Scope, notes: Notes, was_cut: bool) {
        let is_stream = notes.first_token.is_some();
        let is_final =
            |usage: Usage| !usage.extras.is_estimate && (!was_cut || (!is_stream && usage.output > 0));
        let Some(bounds) = self.bounds.filter(|_| self.job.is_none() && !notes.usage.is_some_and(is_final))
        else {
            return;
        };
        let streamed = notes.usage.filter(|_| is_stream).map(|usage| densest(usage.output));
        let call = Unsettled {
            usage: notes.usage,
            most_seen: streamed.or(self.reply_bytes.map(|bytes| bytes as u64)),
            cut_after: was_cut.then(|| self.granted.elapsed()),
        };
        self.most_cost =
            scope.cost(bounds.most_used(scope, &call)).unwrap_or(0).min(self.reservation.amount());
    }

    pub fn is_under_limit(&self) -> bool {
        self.grant.is_some()
    }
}

/// The tokens that the provider will charge for, as far as they are known.
#[inline]
pub(super) fn billed(
    scope: &Scope,
    size: Size,
    notes: &Notes,
    outcome: Outcome<'_>,
    funds: Option<&mut Funds>,
) -> Usage {
    use ErrorKind::{InvalidResponse, Network, ServerError, Timeout};
    let mut usage = notes.usage.unwrap_or(Usage::new(size.input, 0));
    usage.extras.is_estimate = false;
    let was_cut = match outcome {
        _ if size.is_free => return Usage::default(),
        Outcome::Answered => false,
        Outcome::Cancelled => true,
        Outcome::Failed(_) if notes.first_token.is_some() => true,
        Outcome::Failed(error) if error.is_unsent() || matches!(error.status(), Some(400..500)) => {
            return Usage::default();
        }
        Outcome::Failed(error) => match error.kind() {
            Timeout if error.status().is_none() => true,
            ServerError | Timeout | Network | InvalidResponse => return usage,
            _ => return Usage::default(),
        },
    };
    let bounds = funds.as_ref().and_then(|funds| funds.bounds.as_ref());
    if notes.usage.is_none() && !was_cut {
        usage.output = size.typical().output.min(bounds.map_or(u64::MAX, Bounds::most_output));
    }
    // A program's own call that reports nothing has an answer that we cannot see the size of.
    if let Some(funds) = funds.filter(|funds| was_cut || notes.usage.is_some() || funds.reply_bytes.is_some())
    {
        funds.assume_the_worst(scope, *notes, was_cut);
    }
    usage
}

/// Charges an attempt that was billed for `usage`. Gives the usage and cost to report, and any job's model.
pub(super) fn settle(
    funds: Funds,
    scope: &Scope,
    context: Option<&RequestContext>,
    usage: Usage,
    outcome: Outcome<'_>,
) -> (Usage, Option<Nanos>, Option<Box<str>>) {
    let (now, is_used) = (scope.target.env.date(), matches!(outcome, Outcome::Answered));
    let record = |model: &str, calls, usage: Usage, cost| {
        let Some((context, ledger)) =
            context.and_then(|context| Some((context, context.billing.usage_ledger.get()?)))
        else {
            return;
        };
        if usage != Usage::default() {
            let client = context.client.as_ref().map(|client| client.name.clone());
            let (day, deployment) = (unix_seconds(now) / DAY, scope.target.name.clone());
            let key = UsageKey { day, client, deployment, model: model.into() };
            ledger.record_usage(key, sums(calls, usage, cost, is_used));
        }
    };
    let (job, owed) = match (funds.job, context) {
        (Some(JobPart::Starts(job)), _) => (Some(job), Vec::new()),
        (Some(JobPart::Ends(job, bill)), _) => (Some(job), vec![bill]),
        (None, Some(context)) if funds.is_free => (None, std::mem::take(&mut *context.billing.owed.lock())),
        (None, _) => (None, Vec::new()),
    };
    owed.iter().for_each(|bill| record(&bill.model, bill.calls, bill.usage, bill.cost));
    let sum = owed.into_iter().reduce(|mut sum, bill| {
        sum.add(bill.calls, bill.usage, bill.cost);
        sum
    });
    let (usage, cost, model) = match sum {
        Some(bill) => (bill.usage, bill.cost, Some(bill.model)),
        None => {
            let cost = if funds.is_free { None } else { scope.cost(usage) };
            record(&scope.model, 1, usage, cost);
            (usage, cost, None)
        }
    };
    funds.reservation.settle(cost.unwrap_or(0).max(funds.most_cost), job, now);
    (usage, cost, model)
}

fn sums(calls: u64, usage: Usage, cost: Option<Nanos>, is_used: bool) -> UsageSums {
    UsageSums {
        calls,
        input_tokens: usage.input,
        cached_tokens: usage.cache_read,
        output_tokens: usage.output,
        used: cost.filter(|_| is_used).unwrap_or(0),
        wasted: cost.filter(|_| !is_used).unwrap_or(0),
        unpriced_tokens: if cost.is_none() { usage.input.saturating_add(usage.output) } else { 0 },
    }
}
