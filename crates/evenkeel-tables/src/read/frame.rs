//! A data frame's value, as the Python package hands it over: JSON in which every object names a type.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Cell, time};

const MAX_DEPTH: usize = 64;

/// Times are in nanoseconds.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Typed<'a> {
    /// JSON has no infinity.
    Float64(String),
    Float32(String),
    Decimal(String),
    /// In base64.
    Bytes(String),
    /// An object that has no text of its own, such as a picture.
    Opaque(String),
    /// Days since 1970.
    Date(i64),
    /// Since 1970, and the seconds by which its zone is ahead of UTC.
    Moment(i128, Option<i32>),
    Time(i128),
    Duration(i128),
    Period(i64, String),
    #[serde(borrow)]
    Map(Vec<(&'a RawValue, &'a RawValue)>),
}

/// `None` if it is damaged, or nested too deeply.
pub fn cell(json: &RawValue) -> Option<Cell> {
    nested(json, 0)
}

fn nested(json: &RawValue, depth: usize) -> Option<Cell> {
    let (text, inner) = (json.get(), |json| nested(json, depth + 1));
    if depth > MAX_DEPTH {
        return None;
    }
    if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
        return Some(Cell::list(&items.into_iter().map(inner).collect::<Option<Vec<_>>>()?));
    }
    if !text.starts_with('{') {
        return Some(Cell::from_json(json));
    }
    Some(match serde_json::from_str(text).ok()? {
        Typed::Float64(number) => Cell::from_float(number.parse::<f64>().ok()?),
        Typed::Float32(number) => Cell::from_float(number.parse::<f32>().ok()?),
        Typed::Decimal(number) => Cell::Number(number),
        Typed::Bytes(encoded) => Cell::from_bytes(&BASE64_STANDARD.decode(encoded).ok()?),
        Typed::Opaque(name) => Cell::Binary(Cell::Text(name).into()),
        Typed::Date(days) => time::date(days.into()),
        Typed::Moment(nanos, offset) => {
            let zone = offset.map(Offset::from_seconds).transpose().ok()?.map(TimeZone::fixed);
            time::moment(nanos, zone.as_ref())
        }
        Typed::Time(nanos) => time::time_of_day(nanos),
        Typed::Duration(nanos) => Cell::Duration(time::duration(nanos)),
        Typed::Period(ordinal, frequency) => time::period(ordinal, &frequency)?,
        Typed::Map(entries) => {
            let entry = |(key, value)| Some((inner(key)?.text().into_owned(), inner(value)?));
            Cell::object(&entries.into_iter().map(entry).collect::<Option<Vec<_>>>()?)
        }
    })
}
