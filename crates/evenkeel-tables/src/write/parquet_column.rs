//! One column of a Parquet file: its type, and its cells as values and levels.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::civil::{self, DateTime};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, FloatType};
use parquet::schema::types::{Type, TypePtr};

use crate::time::EPOCH;
use crate::{Cell, Column, Kind};

pub fn field(column: &Column) -> Result<TypePtr> {
    let (physical, logical) = match column.kind {
        Kind::Empty | Kind::Text | Kind::Mixed => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Integer | Kind::LargeInteger => (Physical::INT64, None),
        Kind::Number => (Physical::DOUBLE, None),
        Kind::Vector => (Physical::FLOAT, None),
        Kind::Boolean => (Physical::BOOLEAN, None),
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::DateTime => (Physical::INT64, Some(LogicalType::timestamp(false, TimeUnit::MICROS))),
        Kind::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
    };
    let is_list = column.is_list || column.kind == Kind::Vector;
    let value = Type::primitive_type_builder(if is_list { "element" } else { &column.name }, physical);
    let value = Arc::new(value.with_logical_type(logical).with_repetition(Repetition::OPTIONAL).build()?);
    if !is_list {
        return Ok(value);
    }
    let items = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![value])
        .build()?;
    let list = Type::group_type_builder(&column.name).with_logical_type(Some(LogicalType::List));
    Ok(Arc::new(list.with_repetition(Repetition::OPTIONAL).with_fields(vec![Arc::new(items)]).build()?))
}

/// Writes the cell at `index` of each row.
pub fn write(writer: &mut ColumnWriter<'_>, column: &Column, rows: &[Vec<Cell>], index: usize) -> Result<()> {
    if let ColumnWriter::FloatColumnWriter(writer) = writer {
        return rows.iter().try_for_each(|row| write_vector(writer, &row[index]));
    }
    for rows in rows.chunks(if column.is_list { 64 } else { 1024 }) {
        let lists: Vec<_> = rows.iter().filter(|_| column.is_list).map(|row| row[index].items()).collect();
        // A definition level counts the parts of a value's path that are there. Repetition level 0 starts a row.
        let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
        let is_there = |cell: &Cell| !matches!(cell, Cell::Empty | Cell::Absent);
        for list in &lists {
            let Some(items) = list.as_ref().filter(|items| !items.is_empty()) else {
                defined.push(i16::from(list.is_some()));
                repeated.push(0);
                continue;
            };
            defined.extend(items.iter().map(|item| 2 + i16::from(is_there(item))));
            repeated.extend((0..items.len()).map(|place| i16::from(place > 0)));
            values.extend(items.iter().filter(|item| is_there(item)));
        }
        if !column.is_list {
            defined.extend(rows.iter().map(|row| i16::from(is_there(&row[index]))));
            values.extend(rows.iter().map(|row| &row[index]).filter(|cell| is_there(cell)));
        }
        write_values(writer, &values, &defined, column.is_list.then_some(&repeated))?;
    }
    Ok(())
}

fn write_vector(writer: &mut ColumnWriterImpl<'_, FloatType>, cell: &Cell) -> Result<()> {
    match cell {
        Cell::Vector(numbers) if !numbers.is_empty() => {
            let mut repeated = vec![1; numbers.len()];
            repeated[0] = 0;
            writer.write_batch(numbers, Some(&vec![3; numbers.len()]), Some(&repeated))?
        }
        _ => writer.write_batch(&[], Some(&[0]), Some(&[0]))?,
    };
    Ok(())
}

fn write_values(
    writer: &mut ColumnWriter<'_>,
    cells: &[&Cell],
    defined: &[i16],
    repeated: Option<&[i16]>,
) -> Result<()> {
    fn all<T>(cells: &[&Cell], value: impl Fn(&Cell) -> Option<T>) -> Result<Vec<T>> {
        let values: Option<_> = cells.iter().map(|cell| value(cell)).collect();
        values.ok_or_else(|| anyhow::anyhow!("a value does not fit the type of its column"))
    }
    let defined = Some(defined);
    match writer {
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let text = |cell: &Cell| Some(ByteArray::from(cell.text().into_owned().into_bytes()));
            writer.write_batch(&all(cells, text)?, defined, repeated)?
        }
        ColumnWriter::BoolColumnWriter(writer) => {
            writer.write_batch(&all(cells, |cell| Some(*cell == Cell::Boolean(true)))?, defined, repeated)?
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            writer.write_batch(&all(cells, |cell| cell.text().parse().ok())?, defined, repeated)?
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&all(cells, integer)?, defined, repeated)?
        }
        ColumnWriter::Int32ColumnWriter(writer) => {
            let days = |cell: &Cell| i32::try_from(integer(cell)? / 86_400_000_000).ok();
            writer.write_batch(&all(cells, days)?, defined, repeated)?
        }
        _ => bail!("a column has a type that evenkeel does not write"),
    };
    Ok(())
}

/// Dates and times are counted in microseconds.
fn integer(cell: &Cell) -> Option<i64> {
    let micros = |moment: DateTime| i64::try_from(moment.duration_since(EPOCH).as_micros()).ok();
    match cell {
        Cell::Integer(number) => Some(*number),
        // JSON Schema counts `4.0` as an integer.
        Cell::Number(number) => number.parse::<f64>().ok().map(|number| number as i64),
        Cell::Date(date) => micros(date.to_datetime(civil::Time::midnight())),
        Cell::DateTime(moment) => micros(*moment),
        Cell::Time(time) => micros(EPOCH.date().to_datetime(*time)),
        _ => None,
    }
}
