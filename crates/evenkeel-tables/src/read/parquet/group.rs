//! Reads one row group in bounded memory.
//!
//! The parquet crate holds one whole page of each column, and writers make pages of any size: pyarrow puts 1,024
//! pictures into one. So the columns whose pages do not fit are read through [`SmallPages`].

use std::collections::BTreeSet;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::Compression;
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length, RowGroupReader, SerializedPageReader};
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;

use super::LARGEST_PIECE;
use super::small_pages::{SmallPages, StoredPage, can_split};
use super::unpack::{number, varint};
use crate::span::Span;

/// For the pages of all the columns together.
const MEMORY: u64 = 32 << 20;
/// For the rows that are decoded ahead. A value can be a whole document.
const BYTES_AT_ONCE: u64 = 1 << 20;
const MOST_ROWS_AT_ONCE: u64 = 256;

pub struct Group<'a> {
    file: &'a Span,
    metadata: &'a RowGroupMetaData,
    /// Where large pages are unpacked.
    folder: &'a Path,
    /// The columns whose pages are split.
    split: BTreeSet<usize>,
    /// About the size that they are split to.
    page_bytes: usize,
    pub rows_at_once: usize,
}

/// What it takes to read a column.
#[derive(Default)]
struct Need {
    column: usize,
    dictionary: u64,
    largest_page: u64,
    /// The mean size of a value, in the page where that is highest.
    value: u64,
    must_be_whole: bool,
}

impl<'a> Group<'a> {
    /// Only these `columns` may then be read. They are leaves of the schema.
    pub fn new(
        file: &'a Span,
        metadata: &'a RowGroupMetaData,
        columns: &[usize],
        folder: &'a Path,
    ) -> Result<Self> {
        Self::within(MEMORY, file, metadata, columns, folder)
    }

    pub(super) fn within(
        most_memory: u64,
        file: &'a Span,
        metadata: &'a RowGroupMetaData,
        columns: &[usize],
        folder: &'a Path,
    ) -> Result<Self> {
        let need = |&column: &usize| Need::of(file, metadata, column);
        let mut needs = columns.iter().map(need).collect::<Result<Vec<_>>>()?;
        needs.sort_by_key(|need| (!need.must_be_whole, need.memory()));
        let (mut memory, mut split) = (0, BTreeSet::new());
        for need in &needs {
            memory += need.memory();
            if memory > most_memory && !need.must_be_whole {
                split.insert(need.column);
            }
        }
        let mean_row = metadata.total_byte_size().unsigned_abs() / metadata.num_rows().unsigned_abs().max(1);
        let row = mean_row.max(needs.iter().map(|need| need.value).sum()).max(1);
        // A large page's mean says little about its longest values.
        let most_rows = if split.is_empty() { MOST_ROWS_AT_ONCE } else { 1 };
        let rows_at_once = (BYTES_AT_ONCE / row).clamp(1, most_rows) as usize;
        let page_bytes = most_memory as usize / 32 / split.len().max(1);
        Ok(Self { file, metadata, folder, split, page_bytes, rows_at_once })
    }
}

impl Need {
    fn of(file: &Span, group: &RowGroupMetaData, column: usize) -> Result<Self> {
        let (chunk, mut need) = (group.column(column), Self { column, ..Self::default() });
        for stored in stored_pages(file, chunk)? {
            let StoredPage { header, size, .. } = stored?;
            let largest = if header.is_data_page() { &mut need.largest_page } else { &mut need.dictionary };
            *largest = size.max(*largest);
            need.value = need.value.max(size / u64::from(header.num_values().max(1)));
            need.must_be_whole |= !can_split(chunk, &header);
        }
        let piece = if need.must_be_whole { need.largest_page.max(need.dictionary) } else { need.value };
        if piece > LARGEST_PIECE {
            return Err(ParquetError::General(format!(
                "the column {} has a value, or a page in a rare encoding, that unpacks to more than the limit of \
                 256 MiB. Leave that column out, or save the table again with pyarrow",
                chunk.column_path()
            )));
        }
        Ok(need)
    }

    fn memory(&self) -> u64 {
        self.dictionary + self.largest_page
    }
}

impl RowGroupReader for Group<'_> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.metadata
    }

    fn num_columns(&self) -> usize {
        self.metadata.num_columns()
    }

    fn get_column_page_reader(&self, column: usize) -> Result<Box<dyn PageReader>> {
        let chunk = self.metadata.column(column);
        if !self.split.contains(&column) {
            let rows = self.metadata.num_rows().try_into()?;
            return Ok(Box::new(SerializedPageReader::new(Arc::new(self.file.clone()), chunk, rows, None)?));
        }
        Ok(Box::new(SmallPages::new(stored_pages(self.file, chunk)?, chunk, self.page_bytes, self.folder)))
    }

    fn get_column_bloom_filter(&self, _: usize) -> Option<&Sbbf> {
        None
    }

    fn get_row_iter(&self, projection: Option<Type>) -> Result<RowIter<'_>> {
        RowIter::from_row_group(projection, self)
    }
}

/// Gives the crate a page's place in the file for its content, so that the crate reads only the headers.
struct Places(Span);

impl Length for Places {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Places {
    type T = BufReader<Span>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.0.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok([start.to_be_bytes(), (length as u64).to_be_bytes()].concat().into())
    }
}

fn stored_pages(
    file: &Span,
    chunk: &ColumnChunkMetaData,
) -> Result<impl Iterator<Item = Result<StoredPage>> + Send + use<>> {
    let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
    let headers = SerializedPageReader::new(Arc::new(Places(file.clone())), &as_stored, 0, None)?;
    let (file, mut header_start) = (file.clone(), chunk.byte_range().0);
    Ok(headers.map(move |header: Result<Page>| {
        let header = header?;
        let mut place = header.buffer().clone();
        let (start, length) = (place.get_u64(), place.get_u64());
        let size = unpacked_size(file.slice(header_start, 32))?;
        header_start = start + length;
        Ok(StoredPage { header, content: file.slice(start, length), size })
    }))
}

/// The second field of a page's header, which the crate keeps to itself. Each field is a tag and a zigzag number.
fn unpacked_size(header: Span) -> std::io::Result<u64> {
    let mut header = BufReader::with_capacity(32, header);
    number(&mut header, 1)?;
    varint(&mut header)?;
    number(&mut header, 1)?;
    Ok((varint(&mut header)? >> 1).min(i32::MAX as u64))
}
