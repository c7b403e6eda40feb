//! What an attempt is billed for, what that costs, and whether the spend limit has room for it.

use super::call::Notes;
use super::{Call, Outcome, Scope, Size};
use crate::spend::{Hold, Nanos};
use crate::{Error, ErrorKind, Price, SpendLimit, Usage};

/// The cost of a background job, which falls to the poll that finds it finished.
#[derive(Debug)]
#[cfg_attr(not(feature = "router"), allow(dead_code))]
pub(crate) struct JobBill {
    pub(super) model: Box<str>,
    pub(super) usage: Usage,
    pub(super) cost: Option<Nanos>,
}

impl Scope {
    /// What `usage` costs here, if the price is known.
    pub(crate) fn cost(&self, usage: Usage) -> Option<Nanos> {
        let price = self.flat_price()?;
        #[cfg(feature = "prices")]
        if self.target.settings.price.is_none() {
            use crate::spend::table::{FLAT_UP_TO, nanos};
            let is_flat = !price.varies && usage.input <= FLAT_UP_TO && usage.extras == Default::default();
            // A call that used nothing was refused, and so pays no fee either.
            if !is_flat && usage != Usage::default() {
                let exact =
                    nanos(&self.model, self.target.base_url.as_deref(), usage, self.target.env.date());
                return exact.or(Some(price.nanos(usage)));
            }
        }
        Some(price.nanos(usage))
    }

    /// What a background job that has used `usage` still owes, after its first call was `billed`.
    #[cfg(feature = "router")]
    pub(crate) fn rest_of_bill(&self, usage: Usage, billed: Usage) -> JobBill {
        let (input, output) =
            (usage.input.saturating_sub(billed.input), usage.output.saturating_sub(billed.output));
        JobBill {
            model: (*self.model).into(),
            usage: Usage { input, output, ..usage },
            cost: self.cost(usage).zip(self.cost(billed)).map(|(all, paid)| all.saturating_sub(paid)),
        }
    }

    fn flat_price(&self) -> Option<&Price> {
        self.price.get_or_init(|| self.target.settings.price.or_else(|| self.listed_price())).as_ref()
    }

    fn listed_price(&self) -> Option<Price> {
        #[cfg(feature = "prices")]
        return crate::spend::table::price(
            &self.model,
            self.target.base_url.as_deref(),
            self.target.env.date(),
        );
        #[cfg(not(feature = "prices"))]
        None
    }
}

/// The tokens that the provider will charge for.
pub(super) fn billed(size: Size, notes: Notes, outcome: Outcome<'_>) -> Usage {
    use ErrorKind::{InvalidResponse, Network, ServerError, Timeout};
    let read = Usage::new(size.input, 0);
    match outcome {
        _ if size.is_free => Usage::default(),
        Outcome::Answered => notes.usage.unwrap_or(size.typical()),
        Outcome::Cancelled => notes.usage.unwrap_or(read),
        Outcome::Failed(error) => {
            let was_read = matches!(error.kind(), ServerError | Timeout | Network | InvalidResponse)
                && !error.is_unsent()
                && !matches!(error.status(), Some(400..500));
            let was_read = was_read || notes.first_token.is_some();
            if was_read { notes.usage.unwrap_or(read) } else { Usage::default() }
        }
    }
}

/// What a call is known to be able to cost, and what to set aside for it.
pub(super) fn priced(scope: &Scope, size: Size) -> Result<(Nanos, Nanos), Error> {
    if size.is_free {
        return Ok((0, 0));
    }
    scope.cost(size.declared()).zip(scope.cost(size.generous())).ok_or_else(|| {
        let message = format!(
            "the model {:?} has no known price, and a spend limit is set; set its `price`",
            scope.model
        );
        Error::new(ErrorKind::BudgetExceeded, message)
    })
}

/// A free call is allowed even when the spend limit is used up.
pub(super) fn costs_nothing(scope: &Scope, size: Size) -> bool {
    size.is_free || scope.flat_price().is_some_and(|price| price.is_free())
}

/// Refuses a call that the overall spend limit, or its client's, has no room for.
#[inline]
pub(super) fn check_spend(scope: &Scope, call: &Call<'_>) -> Result<(), Error> {
    if let Some(budget) = call.named_client().and_then(|client| client.budget.as_ref()) {
        budget.check(scope, call.size)?;
    }
    scope.target.spend.as_ref().map_or(Ok(()), |limit| check_limit(limit, scope, call.size))
}

pub(super) fn check_limit(limit: &SpendLimit, scope: &Scope, size: Size) -> Result<(), Error> {
    // A deployment whose price is zero starts no paid work either.
    let is_priced_at_zero = || scope.target.settings.price.is_some_and(|price| price.is_free());
    if costs_nothing(scope, size) && (!size.may_spend || is_priced_at_zero()) {
        return Ok(());
    }
    limit.check(priced(scope, size)?.0, scope.target.env.date())
}

#[inline]
pub(super) fn set_aside(scope: &Scope, size: Size) -> Result<Option<Hold>, Error> {
    scope.target.spend.as_ref().map_or(Ok(None), |limit| reserve(limit, scope, size))
}

pub(super) fn reserve(limit: &SpendLimit, scope: &Scope, size: Size) -> Result<Option<Hold>, Error> {
    if costs_nothing(scope, size) {
        return Ok(None);
    }
    let (known, likely) = priced(scope, size)?;
    limit.reserve(known, likely, scope.target.env.date()).map(Some)
}
