//! Writes a table as a Parquet file.

use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::Compression;
use parquet::column::writer::{ColumnCloseResult, get_column_writer};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::FileReader;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{Type, TypePtr};

use super::{Layout, NewCells, arrow_schema, parquet_column};
use crate::WholeFile;
use crate::{Cell, Table, read};

/// A row group is gathered in memory, so this bounds what a table of any length takes.
const GROUP_BYTES: usize = 16 << 20;
const ROWS_AT_ONCE: usize = 256;

type Writer<'a> = SerializedFileWriter<&'a mut WholeFile>;

fn begin(file: &mut WholeFile, fields: Vec<TypePtr>, notes: Option<Vec<KeyValue>>) -> Result<Writer<'_>> {
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_key_value_metadata(notes);
    Ok(SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?)
}

/// From a table in another format.
pub fn write(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    let mut writer = begin(file, layout.columns().map(parquet_column::field).collect::<Result<_>>()?, None)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    let mut flush = |rows: Vec<Vec<Cell>>| {
        let mut group = writer.next_row_group()?;
        for (index, column) in layout.columns().enumerate() {
            let mut chunk = group.next_column()?.context("the schema lacks a column")?;
            parquet_column::write(chunk.untyped(), column, &rows, index)?;
            chunk.close()?;
        }
        anyhow::Ok(group.close().map(drop)?)
    };
    layout.for_each(table, new_cells, |mut row| {
        row.cells.shrink_to_fit();
        bytes += row.cells.iter().map(|cell| size_of::<Cell>() + cell.text().len()).sum::<usize>();
        rows.push(row.cells);
        if bytes >= GROUP_BYTES {
            bytes = 0;
            flush(std::mem::take(&mut rows))?;
        }
        Ok(())
    })?;
    if !rows.is_empty() {
        flush(rows)?;
    }
    Ok(writer.close().map(drop)?)
}

/// From another Parquet file, whose columns are copied byte for byte, so that each keeps its exact type.
pub fn extend(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    let (reader, input, folder) =
        (read::parquet::open(&table.source)?, table.source.bytes()?, file.folder().to_owned());
    let old = reader.metadata().file_metadata();
    let mut fields = old.schema().get_fields().to_vec();
    fields.extend(layout.new.iter().map(parquet_column::field).collect::<Result<Vec<_>>>()?);
    let notes =
        old.key_value_metadata().map(|notes| notes.iter().filter_map(|note| carry(note, layout)).collect());
    let mut writer = begin(file, fields, notes)?;
    let added = writer.schema_descr().columns()[old.schema_descr().num_columns()..].to_vec();

    for group in reader.metadata().row_groups().iter().filter(|group| group.num_rows() > 0) {
        // The input's groups can be of any size, so each new column waits in a file of its own.
        let spools = added.iter().map(|_| tempfile::tempfile_in(&folder)).collect::<Result<Vec<_>, _>>()?;
        let mut sinks: Vec<_> = spools.iter().map(TrackedWrite::new).collect();
        let mut chunks = Vec::new();
        for (column, sink) in added.iter().zip(&mut sinks) {
            let pages = Box::new(SerializedPageWriter::new(sink));
            chunks.push(get_column_writer(column.clone(), writer.properties().clone(), pages));
        }
        let mut left = usize::try_from(group.num_rows())?;
        while left > 0 {
            let rows = (0..left.min(ROWS_AT_ONCE)).map(|_| new_cells()).collect::<Result<Vec<_>>>()?;
            left -= rows.len();
            for (index, (chunk, column)) in chunks.iter_mut().zip(&layout.new).enumerate() {
                parquet_column::write(chunk, column, &rows, index)?;
            }
        }
        let closed = chunks.into_iter().map(|chunk| chunk.close()).collect::<Result<Vec<_>, _>>()?;

        let mut output = writer.next_row_group()?;
        for chunk in group.columns() {
            let copy = ColumnCloseResult {
                bytes_written: chunk.compressed_size().try_into()?,
                rows_written: group.num_rows().try_into()?,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            output.append_column(&input, copy)?;
        }
        for (sink, chunk) in sinks.into_iter().zip(closed) {
            output.append_column(sink.into_inner()?, chunk)?;
        }
        output.close()?;
    }
    Ok(writer.close().map(drop)?)
}

/// Spark and others keep a list of the columns here too, and would not see the new ones.
fn carry(note: &KeyValue, layout: &Layout) -> Option<KeyValue> {
    if note.key == arrow_schema::KEY {
        return Some(KeyValue::new(
            note.key.clone(),
            arrow_schema::extend(note.value.as_ref()?, &layout.new)?,
        ));
    }
    (!note.key.ends_with("schema") && note.key != "org.apache.spark.sql.parquet.row.metadata")
        .then(|| note.clone())
}
