//! A worksheet's value as a cell.

use calamine::{DataRef, ExcelDateTime};
use jiff::civil;

use super::number_format::{is_identifier, shown};
use crate::{Cell, time};

/// The day after 9999-12-31, as Excel counts days.
const END_OF_DATES: f64 = 2_958_466.0;

/// `format` is the cell's number format, which alone tells a date from a moment at midnight.
pub fn cell(value: &DataRef<'_>, format: Option<&str>) -> Cell {
    match value {
        DataRef::Empty => Cell::Empty,
        DataRef::Int(value) => Cell::Integer(*value),
        DataRef::Float(value) => {
            // The zeros and dashes of an identifier are a part of it, in an output too.
            let code = format.filter(|code| value.fract() == 0.0 && is_identifier(code));
            code.and_then(|code| shown(*value, code)).map_or_else(|| number(*value), Cell::Text)
        }
        DataRef::String(text) | DataRef::DurationIso(text) => Cell::Text(text.clone()),
        DataRef::SharedString(text) => Cell::Text((*text).to_owned()),
        DataRef::Bool(value) => Cell::Boolean(*value),
        DataRef::Error(error) => Cell::Text(error.to_string()),
        DataRef::DateTime(value) => moment(value, format).unwrap_or_else(|| number(value.as_f64())),
        DataRef::DateTimeIso(text) => match (text.trim_end_matches('Z').parse(), text.parse()) {
            (Ok(moment), _) => date_or_moment(moment, format),
            (_, Ok(time)) => Cell::Time(time),
            _ => Cell::Text(text.clone()),
        },
    }
}

/// A worksheet has only floats.
fn number(value: f64) -> Cell {
    let is_whole = value.fract() == 0.0 && value.abs() <= (1_u64 << 53) as f64;
    if is_whole { Cell::Integer(value as i64) } else { Cell::Number(format!("{value:?}")) }
}

/// `None` for a day that no calendar has.
fn moment(value: &ExcelDateTime, format: Option<&str>) -> Option<Cell> {
    if value.is_duration() {
        let millis = (value.as_f64() * 86_400_000.0).round() as i64;
        return Some(Cell::Duration(time::duration(i128::from(millis) * 1_000_000)));
    }
    if !(0.0..END_OF_DATES).contains(&value.as_f64()) {
        return None;
    }
    let (year, month, day, hour, minute, second, milli) = value.to_ymd_hms_milli();
    let time = civil::Time::new(hour as i8, minute as i8, second as i8, i32::from(milli) * 1_000_000).ok()?;
    if value.as_f64() < 1.0 {
        return Some(Cell::Time(time));
    }
    Some(date_or_moment(
        civil::Date::new(year as i16, month as i8, day as i8).ok()?.to_datetime(time),
        format,
    ))
}

fn date_or_moment(moment: civil::DateTime, format: Option<&str>) -> Cell {
    let has_time =
        moment.time() != civil::Time::midnight() || format.is_some_and(|format| format.contains(':'));
    if has_time { Cell::DateTime(moment) } else { Cell::Date(moment.date()) }
}
