//! A Parquet value as a cell. The record reader drops time zones and nanoseconds, so the column's type is asked too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use num_bigint::BigInt;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::data_type::Decimal;
use parquet::record::Field;
use parquet::schema::types::Type;

use crate::json::object;
use crate::table::Cell;

pub const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

pub fn cell(field: &Field, column: &Type) -> Cell {
    let logical = column.get_basic_info().logical_type_ref();
    // A moment past the year 9999 stays the number that it was stored as.
    let moment = |count: i64, since: SignedDuration, is_utc: bool| match EPOCH.checked_add(since) {
        Ok(moment) if is_utc => Cell::Timestamp(moment),
        Ok(moment) => Cell::DateTime(moment),
        Err(_) => Cell::Integer(count),
    };
    let is_utc = match logical {
        Some(LogicalType::Timestamp(kind)) => kind.is_adjusted_to_u_t_c,
        _ => true,
    };
    let time = |since| Cell::Time(civil::Time::midnight().wrapping_add(since));
    match field {
        Field::Null => Cell::Empty,
        Field::Bool(value) => Cell::Boolean(*value),
        Field::Byte(number) => Cell::Integer((*number).into()),
        Field::Short(number) => Cell::Integer((*number).into()),
        Field::Int(number) => Cell::Integer((*number).into()),
        Field::UByte(number) => Cell::Integer((*number).into()),
        Field::UShort(number) => Cell::Integer((*number).into()),
        Field::UInt(number) => Cell::Integer((*number).into()),
        Field::ULong(number) => {
            i64::try_from(*number).map_or_else(|_| Cell::Number(number.to_string()), Cell::Integer)
        }
        Field::Long(count) => match logical {
            Some(LogicalType::Timestamp(kind)) if kind.unit == TimeUnit::NANOS => {
                moment(*count, SignedDuration::from_nanos(*count), is_utc)
            }
            Some(LogicalType::Time(kind)) if kind.unit == TimeUnit::NANOS => {
                time(SignedDuration::from_nanos(*count))
            }
            _ => Cell::Integer(*count),
        },
        Field::Float16(number) => float(format!("{:?}", number.to_f32())),
        Field::Float(number) => float(format!("{number:?}")),
        Field::Double(number) => float(format!("{number:?}")),
        Field::Decimal(number) => Cell::Number(decimal(number)),
        Field::Str(text) => Cell::Text(text.clone()),
        Field::Bytes(bytes) if logical == Some(&LogicalType::Uuid) => Cell::Text(uuid(bytes.data())),
        // Older writers do not mark their text as text.
        Field::Bytes(bytes) => Cell::Text(match str::from_utf8(bytes.data()) {
            Ok(text) if !text.contains('\0') => text.to_owned(),
            _ => BASE64_STANDARD.encode(bytes.data()),
        }),
        Field::Date(days) => match EPOCH.checked_add(SignedDuration::from_hours(i64::from(*days) * 24)) {
            Ok(moment) => Cell::Date(moment.date()),
            Err(_) => Cell::Integer((*days).into()),
        },
        Field::TimeMillis(count) => time(SignedDuration::from_millis((*count).into())),
        Field::TimeMicros(count) => time(SignedDuration::from_micros(*count)),
        Field::TimestampMillis(count) => moment(*count, SignedDuration::from_millis(*count), is_utc),
        Field::TimestampMicros(count) => moment(*count, SignedDuration::from_micros(*count), is_utc),
        Field::Group(members) => {
            let members = members.get_column_iter().enumerate();
            Cell::Json(object(
                members.map(|(index, (name, value))| (&**name, json(value, child(column, index)))),
            ))
        }
        Field::ListInternal(list) => {
            let item = child(child(column, 0), 0);
            let item = if children(child(column, 0)) == 1 { item } else { child(column, 0) };
            let items: Vec<_> = list.elements().iter().map(|value| json(value, item)).collect();
            Cell::Json(format!("[{}]", items.join(",")))
        }
        Field::MapInternal(map) => {
            let (keys, values) = (child(child(column, 0), 0), child(child(column, 0), 1));
            let entries = map.entries().iter();
            let entries: Vec<_> = entries
                .map(|(key, value)| (cell(key, keys).text().into_owned(), json(value, values)))
                .collect();
            Cell::Json(object(entries.iter().map(|(key, value)| (&**key, value))))
        }
    }
}

fn json(field: &Field, column: &Type) -> String {
    cell(field, column).json().into_owned()
}

fn children(column: &Type) -> usize {
    if column.is_group() { column.get_fields().len() } else { 0 }
}

/// The column itself if it has no such child, as in the older ways to write a list.
fn child(column: &Type, index: usize) -> &Type {
    if index < children(column) { &column.get_fields()[index] } else { column }
}

/// Data frames use NaN for a missing value.
fn float(text: String) -> Cell {
    if text == "NaN" { Cell::Empty } else { Cell::Number(text) }
}

fn decimal(number: &Decimal) -> String {
    let whole = BigInt::from_signed_bytes_be(number.data()).to_string();
    let (sign, digits) = whole.strip_prefix('-').map_or(("", &*whole), |digits| ("-", digits));
    let scale = usize::try_from(number.scale()).unwrap_or(0);
    let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + digits;
    let (before, after) = digits.split_at(digits.len() - scale);
    format!("{sign}{before}{}{after}", if scale > 0 { "." } else { "" })
}

fn uuid(bytes: &[u8]) -> String {
    let digits = bytes.iter().enumerate();
    digits
        .map(|(index, byte)| format!("{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_every_digit() {
        for (unscaled, scale, text) in [(1990, 2, "19.90"), (-5, 3, "-0.005"), (7, 0, "7")] {
            assert_eq!(decimal(&Decimal::from_i64(unscaled, 10, scale)), text);
        }
    }
}
