//! A Parquet value as a cell. What a number stands for is in the column's type, and in Arrow's description of it.

use jiff::tz::TimeZone;
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::Decimal;
use parquet::record::Field;
use parquet::schema::types::Type;
use polars_arrow_format::ipc;

use crate::{Cell, time};

const MICRO: i128 = 1000;
const MILLI: i128 = 1_000_000;

/// What Arrow knows of a column, and Parquet's types cannot say.
#[derive(Default)]
pub struct Meaning {
    zone: Option<TimeZone>,
    /// For a duration, the nanoseconds in its unit.
    duration_unit: Option<i128>,
    /// For pandas' periods.
    frequency: Option<String>,
    children: Vec<Meaning>,
}

static PLAIN: Meaning = Meaning { zone: None, duration_unit: None, frequency: None, children: Vec::new() };

impl Meaning {
    pub fn of(field: &ipc::Field) -> Self {
        let note = |key: &str| {
            field
                .custom_metadata
                .iter()
                .flatten()
                .find(|note| note.key.as_deref() == Some(key))?
                .value
                .as_deref()
        };
        let mut meaning =
            Self { children: field.children.iter().flatten().map(Self::of).collect(), ..Self::default() };
        match &field.type_ {
            Some(ipc::Type::Timestamp(kind)) => meaning.zone = kind.timezone.as_deref().and_then(time::zone),
            Some(ipc::Type::Duration(kind)) => {
                meaning.duration_unit = Some(match kind.unit {
                    ipc::TimeUnit::Second => time::SECOND,
                    ipc::TimeUnit::Millisecond => MILLI,
                    ipc::TimeUnit::Microsecond => MICRO,
                    ipc::TimeUnit::Nanosecond => 1,
                });
            }
            _ if note("ARROW:extension:name") == Some("pandas.period") => {
                let details = note("ARROW:extension:metadata").unwrap_or_default();
                let details: serde_json::Value = serde_json::from_str(details).unwrap_or_default();
                meaning.frequency = details["freq"].as_str().map(str::to_owned);
            }
            _ => {}
        }
        meaning
    }

    fn child(&self, index: usize) -> &Self {
        self.children.get(index).unwrap_or(&PLAIN)
    }
}

pub fn cell(field: &Field, column: &Type, meaning: &Meaning) -> Cell {
    let logical = column.get_basic_info().logical_type_ref();
    let moment = |count: &i64, unit: i128| {
        let is_local = matches!(logical, Some(LogicalType::Timestamp(kind)) if !kind.is_adjusted_to_u_t_c);
        let utc = TimeZone::UTC;
        time::moment(i128::from(*count) * unit, (!is_local).then(|| meaning.zone.as_ref().unwrap_or(&utc)))
    };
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
        Field::Long(count) => match (logical, meaning.duration_unit, &meaning.frequency) {
            (Some(LogicalType::Timestamp(kind)), ..) if kind.unit == TimeUnit::NANOS => moment(count, 1),
            (Some(LogicalType::Time(kind)), ..) if kind.unit == TimeUnit::NANOS => {
                time::time_of_day((*count).into())
            }
            (_, Some(unit), _) => Cell::Duration(time::duration(i128::from(*count) * unit)),
            (.., Some(frequency)) => time::period(*count, frequency).unwrap_or(Cell::Integer(*count)),
            _ => Cell::Integer(*count),
        },
        Field::Float16(number) => Cell::from_float(number.to_f32()),
        Field::Float(number) => Cell::from_float(*number),
        Field::Double(number) => Cell::from_float(*number),
        Field::Decimal(number) => Cell::Number(decimal(number)),
        Field::Str(text) => Cell::Text(text.clone()),
        Field::Bytes(bytes) if logical == Some(&LogicalType::Uuid) => Cell::Text(uuid(bytes.data())),
        Field::Bytes(bytes) if column.get_basic_info().converted_type() == ConvertedType::INTERVAL => {
            interval(bytes.data())
        }
        Field::Bytes(bytes) => Cell::from_bytes(bytes.data()),
        Field::Date(days) => time::date((*days).into()),
        Field::TimeMillis(count) => time::time_of_day(i128::from(*count) * MILLI),
        Field::TimeMicros(count) => time::time_of_day(i128::from(*count) * MICRO),
        Field::TimestampMillis(count) => moment(count, MILLI),
        Field::TimestampMicros(count) => moment(count, MICRO),
        Field::Group(members) => {
            let member = |(index, (name, value)): (usize, (&String, _))| {
                (name.clone(), cell(value, child(column, index), meaning.child(index)))
            };
            Cell::object(&Vec::from_iter(members.get_column_iter().enumerate().map(member)))
        }
        Field::ListInternal(list) => {
            let item = child(child(column, 0), 0);
            let item = if children(child(column, 0)) == 1 { item } else { child(column, 0) };
            Cell::list(&Vec::from_iter(
                list.elements().iter().map(|value| cell(value, item, meaning.child(0))),
            ))
        }
        Field::MapInternal(map) => {
            let part =
                |field, index| cell(field, child(child(column, 0), index), meaning.child(0).child(index));
            let entries =
                map.entries().iter().map(|(key, value)| (part(key, 0).text().into_owned(), part(value, 1)));
            Cell::object(&Vec::from_iter(entries))
        }
    }
}

/// Months, days and milliseconds, as DuckDB writes a duration.
fn interval(bytes: &[u8]) -> Cell {
    let &[months, days, millis] = bytes.as_chunks().0 else { return Cell::from_bytes(bytes) };
    let [months, days, millis] = [months, days, millis].map(|part| i128::from(u32::from_le_bytes(part)));
    let rest = Cell::Duration(time::duration((days * 86_400_000 + millis) * MILLI));
    if months == 0 { rest } else { Cell::Text(format!("{months}mo {}", rest.text())) }
}

fn children(column: &Type) -> usize {
    if column.is_group() { column.get_fields().len() } else { 0 }
}

/// The column itself if it has no such child, as in the older ways to write a list.
fn child(column: &Type, index: usize) -> &Type {
    if index < children(column) { &column.get_fields()[index] } else { column }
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
