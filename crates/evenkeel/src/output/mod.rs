//! Turns a model's reply into a checked `T`, and asks again when it is wrong.
//!
//! ```
//! use evenkeel::output::{InvalidOutput, Validator};
//!
//! #[derive(Debug, serde::Deserialize)]
//! struct Review {
//!     stars: u8,
//! }
//!
//! let validator = Validator::new().require("stars must be 1 to 5", |r: &Review| (1..=5).contains(&r.stars));
//! assert_eq!(validator.parse("Sure!\n```json\n{\"stars\": 4}\n```")?.stars, 4);
//!
//! let error = validator.parse(r#"{"stars": 9}"#).unwrap_err();
//! assert_eq!(InvalidOutput::of(&error).unwrap().problems(), ["stars must be 1 to 5"]);
//! # Ok::<(), evenkeel::Error>(())
//! ```

mod extract;
mod invalid;

use std::fmt;

use futures_util::TryFutureExt;
pub use invalid::InvalidOutput;
use serde::de::DeserializeOwned;

use crate::{Attempt, ConfigError, Error, Fallback, Pipeline};

type Check<'a, T> = Box<dyn Fn(&T) -> Result<(), String> + Send + Sync + 'a>;

/// Reads a `T` from the JSON in a reply, and runs the caller's checks on it.
///
/// Code fences, prose around the JSON and a leading `<think>` block are passed over. The JSON itself is never
/// mended: a reply that is cut short, malformed, or holds two different `T`s is refused, as is one above
/// 16 MiB.
pub struct Validator<'a, T> {
    checks: Vec<Check<'a, T>>,
    rules: Vec<String>,
    max_attempts: u32,
}

impl<'a, T: DeserializeOwned> Validator<'a, T> {
    /// Accepts any `T`.
    pub fn new() -> Self {
        Self { checks: Vec::new(), rules: Vec::new(), max_attempts: 3 }
    }

    /// Adds a rule that must hold. `rule` is what the model is told when it does not, and the error's message
    /// repeats it.
    #[must_use]
    pub fn require(mut self, rule: impl Into<String>, holds: impl Fn(&T) -> bool + Send + Sync + 'a) -> Self {
        let rule = rule.into();
        self.rules.push(rule.clone());
        self.check(move |value| if holds(value) { Ok(()) } else { Err(rule.clone()) })
    }

    /// Adds a check that returns its own message, such as "the lines add up to 90, not 100".
    #[must_use]
    pub fn check(mut self, check: impl Fn(&T) -> Result<(), String> + Send + Sync + 'a) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// The most times that [`ask`](Self::ask) calls the model, the first included: 3 by default. With 0,
    /// nothing is called and the result is an error.
    #[must_use]
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// Reads and checks one reply.
    ///
    /// The error's kind is [`InvalidResponse`](crate::ErrorKind::InvalidResponse), and
    /// [`InvalidOutput::of`] gives its raw text and every check that failed.
    pub fn parse(&self, reply: &str) -> Result<T, Error> {
        Ok(self.validate(reply)?)
    }

    /// Calls `model` until its reply is valid. Each call after the first is given the reply that was refused,
    /// whose [`feedback`](InvalidOutput::feedback) tells the model what to put right.
    ///
    /// An error from `model` ends it at once, so put [`retry`](crate::retry) or a pipeline inside.
    ///
    /// ```
    /// # use evenkeel::{Error, output::Validator, retry};
    /// # async fn complete(messages: &[String]) -> Result<String, Error> {
    /// #     Ok(if messages.len() == 1 { "[]" } else { "[2, 3]" }.into())
    /// # }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Error> {
    /// let primes = Validator::<Vec<u32>>::new()
    ///     .require("the list must not be empty", |primes| !primes.is_empty())
    ///     .ask(|refused| async move {
    ///         let mut messages = vec!["List two primes as JSON.".to_owned()];
    ///         if let Some(refused) = refused {
    ///             messages.extend([refused.raw().to_owned(), refused.feedback()]);
    ///         }
    ///         retry(|| complete(&messages)).await
    ///     })
    ///     .await?;
    /// # assert_eq!(primes, [2, 3]);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn ask<F, Fut>(&self, mut model: F) -> Result<T, Error>
    where
        F: FnMut(Option<InvalidOutput>) -> Fut,
        Fut: Future<Output = Result<String, Error>>,
    {
        let mut refused = None;
        for _ in 0..self.max_attempts {
            let reply = model(refused.take()).await?;
            match self.validate(&reply) {
                Ok(value) => return Ok(value),
                Err(invalid) => refused = Some(invalid),
            }
        }
        Err(match refused {
            Some(invalid) => Error::from(invalid).with_attempts(self.max_attempts),
            None => ConfigError::no_attempts().into(),
        })
    }

    /// As [`ask`](Self::ask), but falls back: when one pipeline fails, or has given
    /// [`max_attempts`](Self::max_attempts) replies that were refused, the next is asked from the start.
    ///
    /// A refused reply is a successful call to its pipeline, so it opens no breaker. `model` is given the
    /// [`Attempt`], which names the pipeline, and that pipeline's last refused reply.
    ///
    /// ```
    /// use evenkeel::output::{InvalidOutput, Validator};
    /// use evenkeel::{Error, Pipeline};
    ///
    /// # async fn complete(model: &str, _: &str, _: Option<&InvalidOutput>) -> Result<String, Error> {
    /// #     Ok(if model == "small" { "two and three" } else { "[2, 3]" }.into())
    /// # }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Error> {
    /// let (small, large) = (Pipeline::builder("small").build()?, Pipeline::builder("large").build()?);
    /// let prompt = String::from("List two primes as JSON.");
    /// let primes = Validator::<Vec<u32>>::new()
    ///     .ask_with_fallback([&small, &large], async |attempt, refused| {
    ///         complete(attempt.pipeline(), &prompt, refused.as_ref()).await
    ///     })
    ///     .await?;
    /// # assert_eq!(primes, [2, 3]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn ask_with_fallback<'p, F, Fut>(
        &self,
        pipelines: impl IntoIterator<Item = &'p Pipeline>,
        model: F,
    ) -> impl Future<Output = Result<T, Error>>
    where
        F: FnMut(Attempt, Option<InvalidOutput>) -> Fut,
        Fut: Future<Output = Result<String, Error>>,
    {
        self.ask_in_turn(pipelines.into_iter().cloned().collect(), model)
    }

    async fn ask_in_turn<F, Fut>(&self, mut left: Vec<Pipeline>, mut model: F) -> Result<T, Error>
    where
        F: FnMut(Attempt, Option<InvalidOutput>) -> Fut,
        Fut: Future<Output = Result<String, Error>>,
    {
        if self.max_attempts == 0 {
            return Err(ConfigError::no_attempts().into());
        }
        // The last refused reply, and how many the first of `left` has given.
        let (mut refused, mut refusals, mut replies) = (None::<InvalidOutput>, 0, 0);
        while let Some((first, others)) = left.split_first() {
            let chain = others.iter().fold(Fallback::new(first), Fallback::or);
            let call = |attempt: Attempt| {
                let place =
                    left.iter().position(|pipeline| pipeline.name() == attempt.pipeline()).unwrap_or(0);
                let own = refused.clone().filter(|_| place == 0 && refusals > 0);
                model(attempt, own).map_ok(move |reply| (place, reply))
            };
            let (place, reply) = chain.call(call).await?;
            match self.validate(&reply) {
                Ok(value) => return Ok(value),
                Err(invalid) => refused = Some(invalid),
            }
            replies += 1;
            refusals = if place == 0 { refusals + 1 } else { 1 };
            left.drain(..place);
            if refusals == self.max_attempts {
                left.remove(0);
                refusals = 0;
            }
        }
        Err(match refused {
            Some(invalid) => Error::from(invalid).with_attempts(replies),
            None => Error::other("`ask_with_fallback` was given no pipeline"),
        })
    }

    fn validate(&self, reply: &str) -> Result<T, InvalidOutput> {
        let value = extract::read(reply).map_err(|why| InvalidOutput::unreadable(reply, why))?;
        let problems: Vec<_> = self.checks.iter().filter_map(|check| check(&value).err()).collect();
        if problems.is_empty() {
            return Ok(value);
        }
        let broken_rules = problems.iter().filter(|problem| self.rules.contains(problem)).cloned().collect();
        Err(InvalidOutput::failing(reply, problems, broken_rules))
    }
}

impl<T: DeserializeOwned> Default for Validator<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Validator<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validator")
            .field("checks", &self.checks.len())
            .field("max_attempts", &self.max_attempts)
            .finish()
    }
}
