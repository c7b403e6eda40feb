//! Writes a table as a Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type, TypePtr};

use super::{Layout, NewCells, parquet_column};
use crate::{Cell, Column, Kind, Table, WholeFile};

/// A row group is gathered in memory, so this bounds what a table of any length takes.
const GROUP_BYTES: usize = 16 << 20;

/// A vector's numbers do not repeat, so nothing is spent on packing them.
pub fn properties(columns: &[Column]) -> WriterPropertiesBuilder {
    let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    for column in columns.iter().filter(|column| column.kind == Kind::Vector) {
        let path = ColumnPath::new(vec![column.name.clone(), "list".into(), "element".into()]);
        properties = properties
            .set_column_dictionary_enabled(path.clone(), false)
            .set_column_statistics_enabled(path.clone(), EnabledStatistics::None)
            .set_column_compression(path, Compression::UNCOMPRESSED);
    }
    properties
}

pub fn begin<W: Write + Send>(
    file: W,
    fields: Vec<TypePtr>,
    properties: WriterPropertiesBuilder,
) -> Result<SerializedFileWriter<W>> {
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    Ok(SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?)
}

pub fn write(layout: &Layout, table: &Table, file: &mut WholeFile, new_cells: NewCells<'_>) -> Result<()> {
    let fields = layout.columns().map(parquet_column::field).collect::<Result<_>>()?;
    let mut writer = begin(file, fields, properties(&layout.new))?;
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
        bytes += row.cells.iter().map(Cell::size).sum::<usize>();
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
