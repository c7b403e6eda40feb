//! What tokens cost at a scope, and the most that a call can cost there.

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Terms;
use crate::pipeline::{Scope, Size};
use crate::spend::{Nanos, Quote, largest_answer};
use crate::{Price, Usage};

/// The lowest cap that is granted. OpenAI's Responses API takes none lower.
const SMALLEST_CAP: u64 = 16;
/// What a provider is taken to add to a prompt from what it stores, or from its own tools.
const HIDDEN_INPUT: u64 = 200_000;

/// What billing has learned of a scope.
#[derive(Debug, Default)]
pub struct ScopeBilling {
    price: OnceLock<Option<KnownPrice>>,
    has_warned: AtomicBool,
    /// It answers a Chat stream only if that does not ask for its usage.
    pub refuses_stream_options: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
struct KnownPrice {
    price: Price,
    is_guess: bool,
}

impl Scope {
    /// What `usage` costs here, if the price is known.
    pub fn cost(&self, usage: Usage) -> Option<Nanos> {
        let known = self.known_price()?;
        let price = known.price;
        #[cfg(feature = "prices")]
        if self.target.settings.price.is_none() && !known.is_guess {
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

    /// Whether the model is newer than the price table, and so is counted at the price of its dearest relatives.
    pub fn has_guessed_price(&self) -> bool {
        self.known_price().is_some_and(|known| known.is_guess)
    }

    pub(super) fn is_priced_at_zero(&self) -> bool {
        self.known_price().is_some_and(|known| known.price.is_free())
    }

    pub(super) fn warn_of_guessed_price(&self) {
        if self.has_guessed_price() && !self.billing.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                deployment = &*self.target.name,
                "the model {:?} is not in the price table, so it is counted at the highest price of its maker's \
                 models of that size; set `price` to count it exactly",
                self.model
            );
        }
    }

    fn known_price(&self) -> Option<&KnownPrice> {
        let set = || self.target.settings.price.map(|price| KnownPrice { price, is_guess: false });
        self.billing.price.get_or_init(|| set().or_else(|| self.listed_price())).as_ref()
    }

    #[cfg(feature = "prices")]
    fn listed_price(&self) -> Option<KnownPrice> {
        let now = self.target.env.date();
        match crate::spend::table::price(&self.model, self.target.base_url.as_deref(), now) {
            Some(price) => Some(KnownPrice { price, is_guess: false }),
            None => {
                crate::spend::guess::price(&self.model, now).map(|price| KnownPrice { price, is_guess: true })
            }
        }
    }

    #[cfg(not(feature = "prices"))]
    fn listed_price(&self) -> Option<KnownPrice> {
        None
    }
}

/// The range of what one call may cost.
pub(super) struct Bounds {
    pub(super) quote: Quote,
    /// In tokens, over all its answers.
    pub(super) most_output: u64,
    /// For a call that may be given a cap: the cost of its input, and that with the model's largest answers.
    uncapped: Option<(Nanos, Nanos)>,
    largest_answer: u64,
}

impl Bounds {
    /// `is_estimate` says that the input was only judged by its bytes. `None` if the price is not known.
    pub(super) fn of(scope: &Scope, size: Size, terms: &Terms, is_estimate: bool) -> Option<Self> {
        let cost = |input, output| {
            let usage = Usage { extras: terms.extras, ..Usage::new(input, output) };
            Some(scope.cost(usage)?.max(scope.cost(usage.with_cache_write(input))?))
        };
        // The estimate is a token for four bytes. Dense text has twice as many, and no text over one for each byte.
        let (dense, most) =
            if is_estimate { (size.input * 2, size.input * 4) } else { (size.input, size.input) };
        let most = most.saturating_add(if terms.has_hidden_input { HIDDEN_INPUT } else { 0 });
        let largest_answer = terms.largest_answer.unwrap_or_else(|| largest_answer(&scope.model));
        let each = size.output_cap.map_or(largest_answer, |cap| cap / terms.counted_choices);
        let output = each.saturating_mul(terms.choices);

        let mut quote = Quote { least: cost(dense, output)?, most: cost(most, output)? };
        let mut uncapped = None;
        if size.output_cap.is_none() && terms.takes_cap {
            uncapped = Some((cost(dense, 0)?, quote.least));
            quote.least = cost(dense, SMALLEST_CAP * terms.choices)?;
        }
        Some(Self { quote, most_output: output, uncapped, largest_answer })
    }

    /// The tokens of each answer that `amount` pays for, unless it pays for the largest.
    pub(super) fn cap_for(&self, amount: Nanos) -> Option<NonZeroU32> {
        let (input, whole) = self.uncapped.filter(|&(input, whole)| amount < whole && input < whole)?;
        let tokens = u128::from(amount.saturating_sub(input)) * u128::from(self.largest_answer)
            / u128::from(whole - input);
        NonZeroU32::new(tokens.max(SMALLEST_CAP.into()) as u32)
    }
}
