//! Reads the rows of a Parquet file.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::Type;

use super::Each;
use super::parquet_cell::cell;
use crate::table::{Cell, MAX_ROWS, Row};
use crate::text::Source;

const MAX_DEPTH: usize = 64;
/// Few, because a value can be a whole document.
const VALUES_AT_ONCE: usize = 256;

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
    Ok(schema.root_schema().get_fields().iter().map(|field| field.name().to_owned()).collect())
}

pub fn for_each(source: &Source, only: Option<&[usize]>, each: Each<'_>) -> Result<()> {
    let reader = open(source)?;
    let damaged = |error: ParquetError| {
        // The crate would list every byte of a text that is not UTF-8.
        let cause = error.to_string();
        let cause = cause.split(" Bytes: [").next().unwrap_or_default();
        anyhow!("{}: {cause}", crate::table::damaged(source))
    };
    let schema = reader.metadata().file_metadata().schema();
    let all = schema.get_fields();
    let chosen: Vec<_> =
        (0..all.len()).filter(|index| only.is_none_or(|only| only.contains(index))).collect();
    let fields = chosen.iter().map(|&index| Arc::clone(&all[index])).collect();
    let projection = Type::group_type_builder(schema.name()).with_fields(fields).build().map_err(damaged)?;
    let records = reader.get_row_iter(only.and(Some(projection))).map_err(damaged)?;
    for (number, record) in (1..).zip(records.with_batch_size(VALUES_AT_ONCE)) {
        let mut cells = vec![Cell::Empty; all.len()];
        for (&index, (_, field)) in chosen.iter().zip(record.map_err(damaged)?.get_column_iter()) {
            cells[index] = cell(field, &all[index]);
        }
        each(Row { number, cells, ..Row::default() })?;
    }
    Ok(())
}
