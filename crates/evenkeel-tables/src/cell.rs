//! One value of a table, in terms that every format can be read into and written from. Only here does a value become text.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::Offset;
use jiff::{SignedDuration, civil};
use serde_json::value::RawValue;

use crate::json::{object, quoted, readable};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Empty,
    /// A key that a JSONL row does not have, as against one that is null.
    Absent,
    Text(String),
    Integer(i64),
    /// As it was spelt, so that no digit is lost on the way to a format that can hold them all.
    Number(String),
    Boolean(bool),
    Date(civil::Date),
    DateTime(civil::DateTime),
    /// The local date and time, and how far they are from UTC.
    Timestamp(civil::DateTime, Offset),
    Duration(SignedDuration),
    Time(civil::Time),
    /// A list or an object, as compact JSON.
    Json(String),
    /// A value with bytes in it that are not text. They are in base64, which no model can read.
    Binary(Box<Cell>),
    /// An embedding.
    Vector(Vec<f32>),
}

impl Cell {
    pub fn from_json(json: &RawValue) -> Self {
        let json = json.get();
        match json.as_bytes().first() {
            // Half of a surrogate pair is valid JSON and not text, so it keeps its escape.
            Some(b'"') => serde_json::from_str(json).map_or_else(|_| Self::Json(json.into()), Self::Text),
            Some(b'[' | b'{') => Self::Json(readable(json)),
            Some(b't' | b'f') => Self::Boolean(json == "true"),
            Some(b'n') | None => Self::Empty,
            _ => json.parse().map_or_else(|_| Self::Number(json.into()), Self::Integer),
        }
    }

    /// With the fewest digits that tell it from any other float of its width. Data frames use NaN for a missing value.
    pub fn from_float(number: impl Into<f64> + std::fmt::Debug + Copy) -> Self {
        if number.into().is_nan() { Self::Empty } else { Self::Number(format!("{number:?}")) }
    }

    /// Not every writer marks its text as text.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text.to_owned()),
            _ => Self::Binary(Self::Text(BASE64_STANDARD.encode(bytes)).into()),
        }
    }

    pub fn list(items: &[Self]) -> Self {
        let json: Vec<_> = items.iter().map(Self::json).collect();
        Self::nesting(format!("[{}]", json.join(",")), items.iter())
    }

    pub fn object(members: &[(String, Self)]) -> Self {
        let json = object(members.iter().map(|(name, value)| (&**name, value.json())));
        Self::nesting(json, members.iter().map(|(_, value)| value))
    }

    fn nesting<'a>(json: String, mut parts: impl Iterator<Item = &'a Self>) -> Self {
        let has_binary = parts.any(|part| matches!(part, Self::Binary(_)));
        if has_binary { Self::Binary(Self::Json(json).into()) } else { Self::Json(json) }
    }

    /// Whether it is an image or another file, as bytes or in one of the usual disguises.
    pub fn is_file(&self) -> bool {
        /// PNG, JPEG, GIF, WebP and WAV, and PDF.
        const IN_BASE64: [&str; 5] = ["iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR", "JVBERi0"];
        match self {
            Self::Binary(_) => true,
            // An image or a sound in a Hugging Face data set.
            Self::Json(json) => {
                json.trim_start_matches('[').starts_with(r#"{"bytes":"#) && json.contains(r#","path":"#)
            }
            Self::Text(text) => {
                let is_data_url =
                    text.starts_with("data:") && !text.starts_with("data:text/") && text.contains(";base64,");
                let is_encoded = text.len() > 64 && IN_BASE64.iter().any(|magic| text.starts_with(magic));
                (is_data_url || is_encoded) && !text.contains(' ')
            }
            _ => false,
        }
    }

    /// The items, if this is a list.
    pub fn items(&self) -> Option<Vec<Self>> {
        let Self::Json(json) = self else { return None };
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        Some(items.into_iter().map(Self::from_json).collect())
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + if let Self::Vector(numbers) = self { size_of_val(&numbers[..]) } else { self.text().len() }
    }

    pub fn is_blank(&self) -> bool {
        match self {
            Self::Empty | Self::Absent => true,
            Self::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    /// As it goes into a prompt or a CSV file. Dates and times are in ISO 8601.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Empty | Self::Absent => "".into(),
            Self::Text(text) | Self::Number(text) | Self::Json(text) => text.into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Boolean(value) => value.to_string().into(),
            Self::Date(date) => date.to_string().into(),
            Self::DateTime(moment) => moment.to_string().into(),
            Self::Timestamp(moment, Offset::UTC) => format!("{moment}Z").into(),
            Self::Timestamp(moment, offset) => {
                // An offset leaves out minutes that are zero.
                let minutes = if offset.seconds() % 3600 == 0 { ":00" } else { "" };
                format!("{moment}{offset}{minutes}").into()
            }
            Self::Duration(duration) => in_words(*duration).into(),
            Self::Binary(encoded) => encoded.text(),
            Self::Time(time) => time.to_string().into(),
            Self::Vector(numbers) => serde_json::to_string(numbers).unwrap_or_default().into(),
        }
    }

    pub fn json(&self) -> Cow<'_, str> {
        match self {
            Self::Empty | Self::Absent => "null".into(),
            // JSON has no NaN and no infinity.
            Self::Number(number) if !number.ends_with(|c: char| c.is_ascii_digit()) => quoted(number).into(),
            Self::Integer(_) | Self::Number(_) | Self::Boolean(_) | Self::Json(_) | Self::Vector(_) => {
                self.text()
            }
            Self::Binary(encoded) => encoded.json(),
            _ => quoted(&self.text()).into(),
        }
    }

    /// The value as a float, if that loses none of its digits.
    pub fn float(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => (number.unsigned_abs() <= 1 << 53).then_some(*number as f64),
            Self::Number(number) => {
                let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
                let digits =
                    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
                // A float is printed with up to 17 digits, and holds any 15.
                let most = if number.contains(['.', 'e', 'E']) { 17 } else { 15 };
                let float = number.parse().ok().filter(|_| digits <= most);
                float.filter(|float: &f64| digits == 0 || (float.is_finite() && *float != 0.0))
            }
            _ => None,
        }
    }
}

/// Such as `2d 1h 30m 0.5s`, which pandas reads back.
fn in_words(duration: SignedDuration) -> String {
    let length = duration.unsigned_abs();
    let (seconds, fraction) = (length.as_secs(), format!(".{:09}", length.subsec_nanos()));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let larger = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m")];
    let mut parts: Vec<_> =
        larger.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if parts.is_empty() || seconds % 60 > 0 || !fraction.is_empty() {
        parts.push(format!("{}{fraction}s", seconds % 60));
    }
    format!("{}{}", if duration.is_negative() { "-" } else { "" }, parts.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_comes_back_as_it_was_spelt() {
        for json in
            ["1.50", "1e5", "-7", "123456789012345678901", "true", "null", r#""007""#, r#"{"z":[1.0],"a":2}"#]
        {
            assert_eq!(Cell::from_json(serde_json::from_str(json).unwrap()).json(), json);
        }
    }

    #[test]
    fn a_list_has_letters_and_not_their_escapes() {
        let json = r#"{"K\u00f6ln": ["\u6771\u4eac", "a\/b \"\\u0041\" \ud83d\ude00", "\ud83d"]}"#;
        let cell = Cell::from_json(serde_json::from_str(json).unwrap());
        assert_eq!(cell.text(), r#"{"Köln":["東京","a/b \"\\u0041\" 😀","\ud83d"]}"#);
    }

    #[test]
    fn a_duration_has_its_units() {
        for (millis, text) in
            [(5_400_000, "1h 30m"), (0, "0s"), (-90_000_250, "-1d 1h 0.25s"), (10_000, "10s")]
        {
            assert_eq!(Cell::Duration(SignedDuration::from_millis(millis)).text(), text);
        }
    }

    #[test]
    fn a_number_is_a_float_only_if_it_fits_one() {
        let float = |text: &str| Cell::Number(text.into()).float();
        assert_eq!([float("19.90"), float("0.30000000000000004")], [Some(19.9), Some(0.1 + 0.2)]);
        assert_eq!(
            [float("18446744073709551615"), float("1e999"), Cell::Integer(i64::MAX).float()],
            [None; 3]
        );
    }
}
