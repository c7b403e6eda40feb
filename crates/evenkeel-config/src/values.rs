//! How durations, sizes and choices are written in the config file.

use std::time::Duration;

pub use evenkeel::router::Api;
use serde::de::Error;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Deserializer};

const LONGEST_SPAN: Duration = Duration::from_secs(366 * 86_400);
const UNITS: [(&str, u64); 7] = [
    ("B", 1),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
];

/// A length of time with a unit, such as `"30s"`.
#[derive(Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

impl Span {
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok()) {
            Some(span) if span <= LONGEST_SPAN => Ok(Self(span)),
            Some(_) => Err(Error::custom("must be at most a year")),
            None => {
                Err(Error::custom(r#"write a duration in quotes and with a unit, like "500ms" or "30s""#))
            }
        }
    }
}

/// A length of time, or `"off"`.
#[derive(Clone, Copy, PartialEq)]
pub struct SpanOrOff(pub Option<Span>);

impl<'de> Deserialize<'de> for SpanOrOff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer).unwrap_or_default().as_str() {
            "off" => Ok(Self(None)),
            text => Span::deserialize(StrDeserializer::<D::Error>::new(text))
                .map(|span| Self(Some(span)))
                .map_err(|_| {
                    Error::custom(r#"write "off", or a duration of at most a year with a unit, like "5s""#)
                }),
        }
    }
}

/// A number of bytes with a unit, such as `"64MiB"`.
#[derive(Clone, Copy, PartialEq)]
pub struct Size(pub u64);

impl Size {
    fn parse(text: &str) -> Option<Self> {
        let (count, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let (_, factor) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        let bytes = count.trim().parse::<f64>().ok()? * *factor as f64;
        (1.0..=1e15).contains(&bytes).then_some(Self(bytes as u64))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let size = String::deserialize(deserializer).ok().and_then(|text| Self::parse(&text));
        size.ok_or_else(|| {
            Error::custom(r#"write a size above zero in quotes and with a unit, like "64MiB""#)
        })
    }
}

/// Declares an enum as the file spells it, with its conversion to the library's enum of the same variants.
macro_rules! choice {
    ($name:ident => $library:ty { $($(#[$attribute:meta])* $variant:ident),+ }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$attribute])* $variant),+ }

        impl From<$name> for $library {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}

choice!(Preset => evenkeel::Preset { #[default] Patient, Interactive });
choice!(Commit => evenkeel::router::Commit { Headers, #[default] FirstToken, End });
choice!(Priority => evenkeel::Priority { #[default] Normal, Low });
choice!(Cloud => evenkeel_router::Cloud { #[default] Bedrock, Vertex, Azure });
choice!(ResumeWith => evenkeel_router::ResumeWith { #[default] ContinueFinalMessage, Prefix, AssistantMessage });
choice!(Period => evenkeel::Period {
    #[serde(rename = "1h")] Hour,
    #[default] #[serde(rename = "1d")] Day,
    #[serde(rename = "1w")] Week,
    Month
});

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Growth {
    Constant,
    Linear,
    Exponential,
}
