//! Adds columns to a Parquet table. Its own columns never become cells, so each keeps its exact type.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::{ColumnCloseResult, get_column_writer};
use parquet::data_type::DataType;
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::reader::RowGroupReader;
use parquet::file::writer::{
    SerializedColumnWriter, SerializedFileWriter, SerializedPageWriter, SerializedRowGroupWriter,
    TrackedWrite,
};

use super::parquet::{begin, properties};
use super::{Layout, NewCells, arrow_schema, parquet_column};
use crate::read::parquet::{Dataset, Group, Part};
use crate::{Cell, Column, Kind, WholeFile};

const ROWS_AT_ONCE: usize = 256;

/// Fails if the output could not describe the table's columns, as when one has a type that is newer than this program.
/// Rows that repeat are copied value by value, so those must be within the limits too.
pub fn check(layout: &Layout, dataset: &Dataset) -> Result<()> {
    for part in dataset.parts.iter().filter(|_| layout.repeats > 1) {
        for group in part.metadata()?.row_groups().iter().filter(|group| group.num_rows() > 0) {
            Group::new(&part.content, group, &Vec::from_iter(0..group.num_columns()), &dataset.folder)?;
        }
    }
    let closing = open(layout, dataset, io::sink()).and_then(|writer| Ok(writer.close()?));
    closing
        .map(drop)
        .context("one of its columns cannot be copied to Parquet. Choose another format for the output")
}

/// The columns that the files do not hold: those that the table implies, and the new ones.
fn added(layout: &Layout, dataset: &Dataset) -> Vec<Column> {
    // pandas can describe its index as a range only while no row is repeated.
    let index = dataset
        .index
        .iter()
        .filter(|_| layout.repeats > 1)
        .map(|index| Column::new(&index.name, Kind::Integer));
    dataset.partitions.iter().cloned().chain(index).chain(layout.new.iter().cloned()).collect()
}

fn open<W: io::Write + Send>(layout: &Layout, dataset: &Dataset, file: W) -> Result<SerializedFileWriter<W>> {
    let (added, first) =
        (added(layout, dataset), dataset.parts.first().context("it has no files")?.metadata()?);
    let old = first.file_metadata();
    let mut fields = old.schema().get_fields().to_vec();
    fields.extend(added.iter().map(parquet_column::field).collect::<Result<Vec<_>>>()?);
    let notes =
        old.key_value_metadata().map(|notes| notes.iter().filter_map(|note| carry(note, &added)).collect());
    let mut properties = properties(&added).set_key_value_metadata(notes);
    // A dictionary would keep each page that one of its values came from.
    for column in old.schema_descr().columns() {
        properties = properties.set_column_dictionary_enabled(column.path().clone(), false);
    }
    begin(file, fields, properties)
}

pub fn extend(
    layout: &Layout,
    dataset: &Dataset,
    file: &mut WholeFile,
    new_cells: NewCells<'_>,
) -> Result<()> {
    let (added, folder) = (added(layout, dataset), file.folder().to_owned());
    let mut writer = open(layout, dataset, file)?;
    let leaves = writer.schema_descr().columns();
    let leaves = leaves[leaves.len() - added.len()..].to_vec();
    let index = dataset.index.as_ref().filter(|_| layout.repeats > 1);
    let mut written = 0;
    for part in &dataset.parts {
        let partition = dataset.partition_cells(part);
        let mut next_row = || {
            let mut cells = partition.clone();
            cells.extend(index.map(|index| index.cell((written / layout.repeats) as i64)));
            cells.extend(new_cells()?);
            written += 1;
            anyhow::Ok(cells)
        };
        for group in part.metadata()?.row_groups().iter().filter(|group| group.num_rows() > 0) {
            // The input's groups can be of any size, so each added column waits in a file of its own.
            let spools =
                added.iter().map(|_| tempfile::tempfile_in(&folder)).collect::<Result<Vec<_>, _>>()?;
            let mut sinks: Vec<_> = spools.iter().map(TrackedWrite::new).collect();
            let mut chunks = Vec::new();
            for (leaf, sink) in leaves.iter().zip(&mut sinks) {
                let pages = Box::new(SerializedPageWriter::new(sink));
                chunks.push(get_column_writer(leaf.clone(), writer.properties().clone(), pages));
            }
            let mut left = usize::try_from(group.num_rows())? * layout.repeats;
            while left > 0 {
                let rows =
                    (0..left.min(ROWS_AT_ONCE)).map(|_| next_row()).collect::<Result<Vec<Vec<Cell>>>>()?;
                left -= rows.len();
                for (index, (chunk, column)) in chunks.iter_mut().zip(&added).enumerate() {
                    parquet_column::write(chunk, column, &rows, index)?;
                }
            }
            let closed = chunks.into_iter().map(|chunk| chunk.close()).collect::<Result<Vec<_>, _>>()?;

            let mut output = writer.next_row_group()?;
            match layout.repeats {
                1 => copy_bytes(part, group, &mut output)?,
                times => copy_values(part, group, times, &folder, &mut output)?,
            }
            for (sink, chunk) in sinks.into_iter().zip(closed) {
                output.append_column(sink.into_inner()?, chunk)?;
            }
            output.close()?;
        }
    }
    Ok(writer.close().map(drop)?)
}

type GroupWriter<'a, 'f> = SerializedRowGroupWriter<'a, &'f mut WholeFile>;

fn copy_bytes(part: &Part, group: &RowGroupMetaData, output: &mut GroupWriter<'_, '_>) -> Result<()> {
    for chunk in group.columns() {
        let copy = ColumnCloseResult {
            bytes_written: chunk.compressed_size().try_into()?,
            rows_written: group.num_rows().try_into()?,
            metadata: chunk.clone(),
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        output.append_column(&part.content, copy)?;
    }
    Ok(())
}

/// Writes each row so many `times`.
fn copy_values(
    part: &Part,
    group: &RowGroupMetaData,
    times: usize,
    folder: &Path,
    output: &mut GroupWriter<'_, '_>,
) -> Result<()> {
    for column in 0..group.num_columns() {
        let Some(mut writer) = output.next_column()? else { bail!("the schema lacks a column") };
        match Group::new(&part.content, group, &[column], folder)?.get_column_reader(column)? {
            ColumnReader::BoolColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::Int32ColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::Int64ColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::Int96ColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::FloatColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::DoubleColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::ByteArrayColumnReader(reader) => repeat(reader, &mut writer, times)?,
            ColumnReader::FixedLenByteArrayColumnReader(reader) => repeat(reader, &mut writer, times)?,
        }
        writer.close()?;
    }
    Ok(())
}

fn repeat<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    writer: &mut SerializedColumnWriter<'_>,
    times: usize,
) -> Result<()> {
    let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while reader.read_records(1, Some(&mut defined), Some(&mut repeated), &mut values)?.2 > 0 {
        let [defined_levels, repeated_levels] =
            [&defined, &repeated].map(|levels| Some(&levels[..]).filter(|levels| !levels.is_empty()));
        for _ in 0..times {
            writer.typed::<T>().write_batch(&values, defined_levels, repeated_levels)?;
        }
        defined.clear();
        repeated.clear();
        values.clear();
    }
    Ok(())
}

/// Spark and others keep a list of the columns here too, and would not see the new ones.
fn carry(note: &KeyValue, added: &[Column]) -> Option<KeyValue> {
    if note.key == arrow_schema::KEY {
        return Some(KeyValue::new(note.key.clone(), arrow_schema::extend(note.value.as_ref()?, added)?));
    }
    (!note.key.ends_with("schema") && note.key != "org.apache.spark.sql.parquet.row.metadata")
        .then(|| note.clone())
}
