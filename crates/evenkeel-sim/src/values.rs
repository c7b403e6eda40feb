//! The values in a scenario file. Each checks its range as it is read, so that an error has a line.

use std::f64::consts::TAU;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

const MAX_SPAN: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_TOKENS: u32 = 2_000_000;
/// The 99th percentile of the standard normal distribution.
const Z_99: f64 = 2.326;

/// A draw with a median of 1, and this 99th percentile.
pub fn log_normal(p99: f64, rng: &mut fastrand::Rng) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    (p99.ln() / Z_99 * normal).exp()
}

/// A length of time with a unit, such as `"300ms"`.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Span(pub Duration);

impl Span {
    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(span) if span <= MAX_SPAN => Ok(Self(span)),
            Ok(_) => Err("must be at most 7 days".into()),
            Err(error) => Err(format!("{error}; write a duration like \"300ms\" or \"2m\"")),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("write a duration in quotes and with a unit, like \"300ms\""))?;
        Self::parse(&text).map_err(D::Error::custom)
    }
}

pub fn above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Span::deserialize(deserializer)?;
    if span.0.is_zero() { Err(D::Error::custom("must be above zero")) } else { Ok(span) }
}

/// A list of tables. Of `[providers]` in single brackets, serde would say only "expected a sequence".
pub fn tables<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Tables<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Tables<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(
                "a list; begin each provider with [[providers]], and each phase with [[providers.phases]]",
            )
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }
    deserializer.deserialize_seq(Tables(PhantomData))
}

/// A part of a whole, from 0 to 1.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&share).then_some(Self(share)).ok_or("must be from 0 to 1; write 17% as 0.17")
    }
}

/// How many times over.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Factor(pub f64);

impl Default for Factor {
    fn default() -> Self {
        Self(1.0)
    }
}

impl TryFrom<f64> for Factor {
    type Error = &'static str;

    fn try_from(factor: f64) -> Result<Self, Self::Error> {
        let is_within = factor == 0.0 || (0.001..=1000.0).contains(&factor);
        is_within.then_some(Self(factor)).ok_or("must be 0, or from 0.001 to 1000")
    }
}

/// Requests a second.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(pub f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (0.001..=10_000.0).contains(&rate).then_some(Self(rate)).ok_or("must be from 0.001 to 10000")
    }
}

/// A number of tokens, a range `[least, most]` to draw from evenly, or a long tail.
#[derive(Clone, Copy)]
pub struct Tokens {
    pub least: u32,
    pub most: u32,
    pub tail: Option<Tail>,
}

/// A log-normal distribution.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    median: u32,
    p99: u32,
    most: Option<u32>,
}

impl Tokens {
    pub const fn exactly(count: u32) -> Self {
        Self { least: count, most: count, tail: None }
    }

    pub fn draw(self, rng: &mut fastrand::Rng) -> u32 {
        let Some(Tail { median, p99, .. }) = self.tail else { return rng.u32(self.least..=self.most) };
        let count = f64::from(median) * log_normal(f64::from(p99) / f64::from(median), rng);
        (count.round() as u32).clamp(self.least, self.most)
    }

    fn checked<E: Error>(least: i64, most: i64) -> Result<Self, E> {
        match (u32::try_from(least), u32::try_from(most)) {
            (Ok(least @ 1..), Ok(most @ ..=MAX_TOKENS)) if least <= most => {
                Ok(Self { least, most, tail: None })
            }
            _ => Err(E::custom(format!(
                "must be from 1 to {MAX_TOKENS}, and in a range the smaller number comes first"
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Tokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CountOrRange)
    }
}

struct CountOrRange;

impl<'de> Visitor<'de> for CountOrRange {
    type Value = Tokens;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of tokens, a range like [100, 2000], or a tail like { median = 50, p99 = 800 }")
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Tokens, A::Error> {
        let tail = Tail::deserialize(MapAccessDeserializer::new(table))?;
        let most = tail.most.unwrap_or(tail.p99.saturating_mul(4).min(MAX_TOKENS));
        if ![1, tail.median, tail.p99, most, MAX_TOKENS].is_sorted() {
            return Err(Error::custom(format!(
                "`median`, `p99` and `most` must rise, from 1 to {MAX_TOKENS}"
            )));
        }
        Ok(Tokens { least: 1, most, tail: Some(tail) })
    }

    fn visit_i64<E: Error>(self, count: i64) -> Result<Tokens, E> {
        Tokens::checked(count, count)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut range: A) -> Result<Tokens, A::Error> {
        match (range.next_element()?, range.next_element()?, range.next_element::<i64>()?) {
            (Some(least), Some(most), None) => Tokens::checked(least, most),
            _ => Err(Error::custom("a range has two numbers, like [100, 2000]")),
        }
    }
}
