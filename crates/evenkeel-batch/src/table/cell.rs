//! One value of a table, in terms that every format can be read into and written from.

use std::borrow::Cow;

use jiff::civil;
use serde_json::value::RawValue;

use crate::json::{compact, quoted};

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
    /// In UTC.
    Timestamp(civil::DateTime),
    Time(civil::Time),
    /// A list or an object, as compact JSON.
    Json(String),
}

impl Cell {
    pub fn from_json(json: &RawValue) -> Self {
        let json = json.get();
        match json.as_bytes().first() {
            // Half of a surrogate pair is valid JSON and not text, so it keeps its escape.
            Some(b'"') => serde_json::from_str(json).map_or_else(|_| Self::Json(json.into()), Self::Text),
            Some(b'[' | b'{') => Self::Json(compact(json)),
            Some(b't' | b'f') => Self::Boolean(json == "true"),
            Some(b'n') | None => Self::Empty,
            _ => json.parse().map_or_else(|_| Self::Number(json.into()), Self::Integer),
        }
    }

    /// The items, if this is a list.
    pub fn items(&self) -> Option<Vec<Self>> {
        let Self::Json(json) = self else { return None };
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        Some(items.into_iter().map(Self::from_json).collect())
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
            Self::Timestamp(moment) => format!("{moment}Z").into(),
            Self::Time(time) => time.to_string().into(),
        }
    }

    pub fn json(&self) -> Cow<'_, str> {
        match self {
            Self::Empty | Self::Absent => "null".into(),
            // JSON has no NaN and no infinity.
            Self::Number(number) if !number.ends_with(|c: char| c.is_ascii_digit()) => quoted(number).into(),
            Self::Integer(_) | Self::Number(_) | Self::Boolean(_) | Self::Json(_) => self.text(),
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
    fn a_number_is_a_float_only_if_it_fits_one() {
        let float = |text: &str| Cell::Number(text.into()).float();
        assert_eq!([float("19.90"), float("0.30000000000000004")], [Some(19.9), Some(0.1 + 0.2)]);
        assert_eq!(
            [float("18446744073709551615"), float("1e999"), Cell::Integer(i64::MAX).float()],
            [None; 3]
        );
    }
}
