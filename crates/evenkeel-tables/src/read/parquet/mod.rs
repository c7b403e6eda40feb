//! Reads the rows of a Parquet file, or of a folder of them.

mod cell;
mod group;
mod range_index;
mod small_pages;
#[cfg(test)]
mod tests;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use parquet::basic::{Compression, ConvertedType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::record::reader::TreeBuilder;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::Each;
use crate::span::Span;
use crate::write::arrow_schema;
use crate::{Cell, Column, MAX_ROWS, Row, header};
use cell::{Meaning, cell};
pub use group::Group;
use range_index::RangeIndex;

const MAX_DEPTH: usize = 64;
/// Of what has to be held whole: one value, or a page that cannot be split.
const LARGEST_PIECE: u64 = 256 << 20;

/// One file of the table.
pub struct Part {
    pub path: PathBuf,
    pub content: Span,
    /// The values that the names of its folders give, as in `year=2026/`.
    pub partition: Vec<(String, Cell)>,
}

pub struct Dataset {
    pub parts: Vec<Part>,
    /// The columns that the files hold. They come first.
    stored: Vec<String>,
    pub partitions: Vec<Column>,
    /// It comes last.
    pub index: Option<RangeIndex>,
    /// Whether all the files have the same columns, of the same types.
    pub is_uniform: bool,
    /// For temporary files.
    pub folder: PathBuf,
}

impl Part {
    pub fn metadata(&self) -> Result<ParquetMetaData> {
        self.metadata_with(&ParquetMetaDataOptions::new())
    }

    /// Statistics only help others to search the file, so they are left out if they cannot be read.
    fn metadata_with(&self, options: &ParquetMetaDataOptions) -> Result<ParquetMetaData> {
        let read = |statistics: ParquetStatisticsPolicy| {
            let options = options
                .clone()
                .with_column_stats_policy(statistics.clone())
                .with_encoding_stats_policy(statistics.clone())
                .with_size_stats_policy(statistics);
            ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(&self.content)
        };
        read(ParquetStatisticsPolicy::KeepAll).or_else(|_| read(ParquetStatisticsPolicy::SkipAll)).map_err(
            |error| {
                anyhow!("{} is not a Parquet file, or is damaged or encrypted ({error})", self.path.display())
            },
        )
    }

    fn check(&self, metadata: &ParquetMetaData) -> Result<()> {
        let (path, columns) = (self.path.display(), metadata.file_metadata().schema_descr().columns());
        ensure!(
            columns.iter().all(|column| column.path().parts().len() <= MAX_DEPTH),
            "{path} has a column that is nested more than {MAX_DEPTH} levels deep"
        );
        let mut chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
        ensure!(
            chunks.all(|chunk| chunk.compression() != Compression::LZO),
            "{path} is compressed with LZO. Save it with snappy, zstd, gzip, Brotli or lz4"
        );
        Ok(())
    }

    fn damaged(&self, error: ParquetError) -> anyhow::Error {
        // The crate would list every byte of a text that is not UTF-8.
        let cause = error.to_string();
        let cause = cause.split(" Bytes: [").next().unwrap_or_default();
        anyhow!("{}: {cause}", crate::damaged(&self.path))
    }
}

impl Dataset {
    /// `path` is the table's, and `folder` is for temporary files.
    pub fn open(path: &Path, parts: Vec<Part>, folder: &Path) -> Result<Self> {
        let (mut stored, mut partitions) = (Vec::<String>::new(), Vec::<Column>::new());
        let (mut first, mut is_uniform, mut index, mut rows) = (None, true, None, 0_i64);
        for part in &parts {
            let metadata = part.metadata()?;
            part.check(&metadata)?;
            rows =
                metadata.row_groups().iter().fold(rows, |rows, group| rows.saturating_add(group.num_rows()));
            let fields = metadata.file_metadata().schema().get_fields();
            let names = fields.iter().map(|field| field.name().to_owned());
            if first.is_none() {
                stored.extend(names);
                first = Some(fields.to_vec());
            } else if first.as_deref() != Some(fields) {
                let more: Vec<_> = names.filter(|name| !stored.contains(name)).collect();
                stored.extend(more);
                is_uniform = false;
            }
            for (name, value) in &part.partition {
                if partitions.iter().all(|column| column.name != *name) {
                    partitions.push(Column { name: name.clone(), ..Column::default() });
                }
                partitions
                    .iter_mut()
                    .filter(|column| column.name == *name)
                    .for_each(|column| column.admit(value));
            }
            if part.path == path {
                index = note(&metadata, "pandas").and_then(|pandas| RangeIndex::of(&metadata, pandas));
            }
        }
        ensure!(
            rows <= MAX_ROWS,
            "{} has more than {MAX_ROWS} rows. Split it into smaller tables",
            path.display()
        );
        partitions.retain(|column| !stored.contains(&column.name));
        if let Some(index) = &mut index {
            index.name = header::free_name(&index.name, &stored);
        }
        Ok(Self { parts, stored, partitions, index, is_uniform, folder: folder.into() })
    }

    pub fn names(&self) -> Vec<String> {
        let partitions = self.partitions.iter().map(|column| &column.name);
        self.stored
            .iter()
            .chain(partitions)
            .chain(self.index.iter().map(|index| &index.name))
            .cloned()
            .collect()
    }

    /// A cell for each of the partition columns.
    pub fn partition_cells(&self, part: &Part) -> Vec<Cell> {
        let cell = |column: &Column| part.partition.iter().find(|(name, _)| *name == column.name).cloned();
        self.partitions.iter().map(|column| cell(column).unwrap_or_default().1).collect()
    }

    pub fn for_each(&self, only: Option<&[usize]>, each: Each<'_>) -> Result<()> {
        let mut number = 0;
        for part in &self.parts {
            let partition = self.partition_cells(part);
            self.read(part, only, |mut cells| {
                cells.extend_from_slice(&partition);
                cells.extend(self.index.as_ref().map(|index| index.cell(number)));
                number += 1;
                each(Row { number: number.unsigned_abs(), cells, ..Row::default() })
            })?;
        }
        Ok(())
    }

    /// Hands over a cell for each of the stored columns.
    fn read(
        &self,
        part: &Part,
        only: Option<&[usize]>,
        mut each: impl FnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let (metadata, damaged) = (part.metadata()?, |error| part.damaged(error));
        let schema = metadata.file_metadata().schema_descr();
        let fields = schema.root_schema().get_fields();
        let described = note(&metadata, arrow_schema::KEY).and_then(arrow_schema::fields);
        let described = described.filter(|described| described.len() == fields.len()).unwrap_or_default();
        let mut meanings: Vec<_> = described.iter().map(Meaning::of).collect();
        meanings.resize_with(fields.len(), Meaning::default);

        let place = |field: usize| match self.is_uniform {
            true => field,
            false => self.stored.iter().position(|name| name == fields[field].name()).unwrap_or(field),
        };
        let places: Vec<_> = (0..fields.len()).map(place).collect();
        let chosen: Vec<_> = (0..fields.len())
            .filter(|&field| only.is_none_or(|only| only.contains(&places[field])))
            .collect();
        let is_chosen = |leaf: &usize| chosen.binary_search(&schema.get_column_root_idx(*leaf)).is_ok();
        let leaves: Vec<_> = (0..schema.num_columns()).filter(is_chosen).collect();
        let readable = without_intervals(&schema.root_schema_ptr()).map_err(damaged)?;
        let projection = Type::group_type_builder(schema.name())
            .with_fields(chosen.iter().map(|&field| readable.get_fields()[field].clone()).collect());
        let projection = Arc::new(SchemaDescriptor::new(Arc::new(projection.build().map_err(damaged)?)));
        let readable = ParquetMetaDataOptions::new().with_schema(Arc::new(SchemaDescriptor::new(readable)));

        for group in part.metadata_with(&readable)?.row_groups().iter().filter(|group| group.num_rows() > 0) {
            let group = Group::new(&part.content, group, &leaves, &self.folder).map_err(damaged)?;
            let records = TreeBuilder::new().with_batch_size(group.rows_at_once);
            for record in records.as_iter(projection.clone(), &group).map_err(damaged)? {
                let mut cells = vec![Cell::Empty; self.stored.len()];
                for (&field, (_, value)) in chosen.iter().zip(record.map_err(damaged)?.get_column_iter()) {
                    cells[places[field]] = cell(value, &fields[field], &meanings[field]);
                }
                each(cells)?;
            }
        }
        Ok(())
    }
}

/// The crate's rows cannot hold an interval, so it is read as the bytes that it is.
fn without_intervals(column: &TypePtr) -> Result<TypePtr, ParquetError> {
    Ok(match &**column {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(without_intervals).collect::<Result<_, _>>()?,
        }),
        Type::PrimitiveType { basic_info, physical_type, type_length, .. }
            if basic_info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes = Type::primitive_type_builder(column.name(), *physical_type);
            Arc::new(bytes.with_length(*type_length).with_repetition(basic_info.repetition()).build()?)
        }
        Type::PrimitiveType { .. } => column.clone(),
    })
}

fn note<'a>(file: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    file.file_metadata().key_value_metadata()?.iter().find(|note| note.key == key)?.value.as_deref()
}
