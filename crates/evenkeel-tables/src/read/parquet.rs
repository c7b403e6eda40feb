//! Reads the rows of a Parquet file.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type;
use serde_json::Value;

use super::Each;
use super::parquet_cell::{Meaning, cell};
use crate::text::Source;
use crate::write::arrow_schema;
use crate::{Cell, MAX_ROWS, Row, header};

const MAX_DEPTH: usize = 64;
const MOST_ROWS_AT_ONCE: i64 = 256;
/// A value can be a whole document.
const BYTES_AT_ONCE: i64 = 1 << 20;

/// An index of evenly spaced numbers, which pandas keeps only in the file's metadata.
struct RangeIndex {
    name: String,
    start: i64,
    step: i64,
}

impl RangeIndex {
    /// `None` also for the index that only counts the rows.
    fn of(file: &ParquetMetaData) -> Option<Self> {
        let pandas: Value = serde_json::from_str(note(file, "pandas")?).ok()?;
        let index = pandas["index_columns"].as_array()?.iter().find(|index| index["kind"] == "range")?;
        let (start, stop, step) =
            (index["start"].as_i64()?, index["stop"].as_i64()?, index["step"].as_i64()?);
        // A tool that drops rows may leave the metadata as it was.
        let last = i128::from(start) + i128::from(step) * i128::from(file.file_metadata().num_rows() - 1);
        let fits =
            (1..=i128::from(step).abs()).contains(&((i128::from(stop) - last) * i128::from(step.signum())));
        let name = match &index["name"] {
            Value::Null if (start, step) == (0, 1) => return None,
            Value::Null => "index".to_owned(),
            Value::String(name) => name.clone(),
            name => name.to_string(),
        };
        fits.then_some(Self { name, start, step })
    }
}

fn note<'a>(file: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    file.file_metadata().key_value_metadata()?.iter().find(|note| note.key == key)?.value.as_deref()
}

pub fn open(source: &Source) -> Result<SerializedFileReader<File>> {
    SerializedFileReader::new(source.bytes()?).map_err(|error| {
        anyhow!("{} is not a Parquet file, or is damaged or encrypted ({error})", source.path.display())
    })
}

pub fn names(source: &Source) -> Result<Vec<String>> {
    let (reader, path) = (open(source)?, source.path.display());
    let (groups, schema) = (reader.metadata().row_groups(), reader.metadata().file_metadata().schema_descr());
    let rows = groups.iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
    ensure!(rows <= MAX_ROWS, "{path} has more than {MAX_ROWS} rows. Split it into smaller tables");
    ensure!(
        schema.columns().iter().all(|column| column.path().parts().len() <= MAX_DEPTH),
        "{path} has a column that is nested more than {MAX_DEPTH} levels deep"
    );
    let mut chunks = groups.iter().flat_map(|group| group.columns());
    if chunks.any(|chunk| matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO)) {
        bail!("{path} is compressed with Brotli or LZO. Save it with snappy, zstd, gzip or lz4");
    }
    let mut names: Vec<_> =
        schema.root_schema().get_fields().iter().map(|field| field.name().to_owned()).collect();
    if let Some(index) = RangeIndex::of(reader.metadata()) {
        names.push(header::free_name(&index.name, &names));
    }
    Ok(names)
}

pub fn for_each(source: &Source, only: Option<&[usize]>, each: Each<'_>) -> Result<()> {
    let reader = open(source)?;
    let damaged = |error: ParquetError| {
        // The crate would list every byte of a text that is not UTF-8.
        let cause = error.to_string();
        let cause = cause.split(" Bytes: [").next().unwrap_or_default();
        anyhow!("{}: {cause}", crate::damaged(source))
    };
    let schema = reader.metadata().file_metadata().schema();
    let all = schema.get_fields();
    let described = note(reader.metadata(), arrow_schema::KEY).and_then(arrow_schema::fields);
    let described = described.filter(|fields| fields.len() == all.len()).unwrap_or_default();
    let mut meanings: Vec<_> = described.iter().map(Meaning::of).collect();
    meanings.resize_with(all.len(), Meaning::default);
    let range_index = RangeIndex::of(reader.metadata());
    let row_bytes =
        reader.metadata().row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
    let rows_at_once = (BYTES_AT_ONCE / row_bytes.max().unwrap_or(0).max(1)).clamp(1, MOST_ROWS_AT_ONCE);
    let mut chosen: Vec<_> =
        (0..all.len()).filter(|index| only.is_none_or(|only| only.contains(index))).collect();
    if chosen.is_empty() && !all.is_empty() {
        // Only the index is wanted, and the rows must still be counted.
        chosen.push(0);
    }
    let fields = chosen.iter().map(|&index| Arc::clone(&all[index])).collect();
    let projection = Type::group_type_builder(schema.name()).with_fields(fields).build().map_err(damaged)?;
    let records = reader.get_row_iter(only.and(Some(projection))).map_err(damaged)?;
    for (number, record) in (1..).zip(records.with_batch_size(rows_at_once as usize)) {
        let mut cells = vec![Cell::Empty; all.len()];
        for (&index, (_, field)) in chosen.iter().zip(record.map_err(damaged)?.get_column_iter()) {
            cells[index] = cell(field, &all[index], &meanings[index]);
        }
        if let Some(RangeIndex { start, step, .. }) = range_index {
            cells.push(Cell::Integer(start.wrapping_add(step.wrapping_mul(number as i64 - 1))));
        }
        each(Row { number, cells, ..Row::default() })?;
    }
    Ok(())
}
