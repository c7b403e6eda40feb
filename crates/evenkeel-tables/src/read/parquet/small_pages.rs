//! Hands a column's large pages over as small plain ones. Each large page waits in a temporary file.

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::Length;
use parquet::schema::types::ColumnDescPtr;

use super::unpack::{self, damaged, number, unpack, varint};
use crate::span::Span;

/// A page as the file has it.
pub struct StoredPage {
    /// It has no content.
    pub header: Page,
    pub content: Span,
    /// Once it is unpacked.
    pub size: u64,
}

pub struct SmallPages<I> {
    stored: I,
    column: ColumnDescPtr,
    compression: Compression,
    folder: PathBuf,
    page_bytes: usize,
    dictionary: Option<Dictionary>,
    open: Option<OpenPage>,
}

struct Dictionary {
    content: Span,
    /// Where each value starts, and where the last ends.
    bounds: Vec<u32>,
}

/// What is left of a large page.
struct OpenPage {
    /// Of levels: there is one for each value or null.
    left: u32,
    repetition: Option<Runs>,
    definition: Option<Runs>,
    values: Values,
}

enum Values {
    Plain(BufReader<Span>),
    InDictionary(Runs),
}

pub fn can_split(chunk: &ColumnChunkMetaData, page: &Page) -> bool {
    let column = chunk.column_descr();
    let has_runs = match page {
        Page::DataPage { def_level_encoding, rep_level_encoding, .. } => {
            (column.max_def_level() == 0 || *def_level_encoding == Encoding::RLE)
                && (column.max_rep_level() == 0 || *rep_level_encoding == Encoding::RLE)
        }
        _ => true,
    };
    has_runs
        && matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
        && column.physical_type() != Type::BOOLEAN
        && unpack::is_supported(chunk.compression())
}

impl<I: Iterator<Item = Result<StoredPage>>> SmallPages<I> {
    pub fn new(stored: I, chunk: &ColumnChunkMetaData, page_bytes: usize, folder: &Path) -> Self {
        let (column, compression) = (chunk.column_descr_ptr(), chunk.compression());
        Self { stored, column, compression, folder: folder.into(), page_bytes, dictionary: None, open: None }
    }

    /// Opens pages until one has something left. Says whether one has.
    fn advance(&mut self) -> Result<bool> {
        while self.open.as_ref().is_none_or(|page| page.left == 0) {
            let Some(stored) = self.stored.next().transpose()? else { return Ok(false) };
            match stored.header {
                Page::DictionaryPage { num_values, .. } => {
                    let content = self.unpacked(self.compression, stored.content, stored.size)?;
                    self.dictionary = Some(Dictionary::index(content, num_values, &self.column)?);
                }
                _ => self.open = Some(self.open(stored)?),
            }
        }
        Ok(true)
    }

    fn unpacked(&self, compression: Compression, content: Span, size: u64) -> io::Result<Span> {
        if compression == Compression::UNCOMPRESSED {
            return Ok(content);
        }
        let mut file = tempfile::tempfile_in(&self.folder)?;
        unpack(compression, content, size, &mut file)?;
        Span::of(file)
    }

    fn open(&self, StoredPage { header, mut content, size }: StoredPage) -> io::Result<OpenPage> {
        let highest = [self.column.max_rep_level(), self.column.max_def_level()];
        let mut levels = Vec::new();
        if let Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, is_compressed, .. } = header {
            let lengths = [rep_levels_byte_len, def_levels_byte_len].map(u64::from);
            levels.extend(lengths.map(|length| content.split_to(length)));
            let compression = if is_compressed { self.compression } else { Compression::UNCOMPRESSED };
            content = self.unpacked(compression, content, size.saturating_sub(lengths.iter().sum()))?;
        } else {
            content = self.unpacked(self.compression, content, size)?;
            for level in highest {
                let length = if level > 0 { number(&mut content, 4)? } else { 0 };
                levels.push(content.split_to(length));
            }
        }
        let runs = |index: usize| {
            let width = i16::BITS - highest[index].leading_zeros();
            (width > 0).then(|| Runs::new(levels[index].clone(), width))
        };
        // A page of nulls may have no values at all.
        let values = if header.encoding() == Encoding::PLAIN || content.len() == 0 {
            Values::Plain(BufReader::new(content))
        } else {
            let width = number(&mut content, 1)?.min(32) as u32;
            Values::InDictionary(Runs::new(content, width))
        };
        Ok(OpenPage { left: header.num_values(), repetition: runs(0), definition: runs(1), values })
    }
}

impl OpenPage {
    /// The next values, until they take `page_bytes`.
    fn take(
        &mut self,
        column: &ColumnDescPtr,
        dictionary: Option<&Dictionary>,
        page_bytes: usize,
    ) -> io::Result<Page> {
        let (mut repetition, mut definition, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let before = self.left;
        while self.left > 0 && repetition.len() + definition.len() + values.len() <= page_bytes {
            self.left -= 1;
            if let Some(levels) = &mut self.repetition {
                push_level(&mut repetition, levels.read()?);
            }
            if let Some(levels) = &mut self.definition {
                let level = levels.read()?;
                push_level(&mut definition, level);
                if level < column.max_def_level().unsigned_abs().into() {
                    continue;
                }
            }
            match &mut self.values {
                Values::Plain(content) => copy_value(content, column, &mut values)?,
                Values::InDictionary(indices) => {
                    dictionary.ok_or_else(damaged)?.copy(indices.read()?, &mut values)?
                }
            }
        }
        let mut content = Vec::new();
        for levels in [repetition, definition].iter().filter(|levels| !levels.is_empty()) {
            content.extend((levels.len() as u32).to_le_bytes());
            content.extend(levels);
        }
        values.splice(..0, content);
        Ok(Page::DataPage {
            buf: values.into(),
            num_values: before - self.left,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}

/// `None` if each value has its length before it.
fn width(column: &ColumnDescPtr) -> Option<u64> {
    match column.physical_type() {
        Type::BYTE_ARRAY | Type::BOOLEAN => None,
        Type::INT32 | Type::FLOAT => Some(4),
        Type::INT64 | Type::DOUBLE => Some(8),
        Type::INT96 => Some(12),
        Type::FIXED_LEN_BYTE_ARRAY => Some(column.type_length().unsigned_abs().into()),
    }
}

fn copy_value(content: &mut impl Read, column: &ColumnDescPtr, output: &mut Vec<u8>) -> io::Result<()> {
    let length = match width(column) {
        Some(width) => width,
        None => {
            let length = number(content, 4)?;
            output.extend((length as u32).to_le_bytes());
            length
        }
    };
    copy_exactly(content, length, output)
}

fn copy_exactly(content: &mut impl Read, length: u64, output: &mut Vec<u8>) -> io::Result<()> {
    if length > super::LARGEST_PIECE {
        return Err(io::Error::other("a value is larger than the limit of 256 MiB"));
    }
    let start = output.len();
    output.resize(start + length as usize, 0);
    content.read_exact(&mut output[start..])
}

impl Dictionary {
    fn index(content: Span, count: u32, column: &ColumnDescPtr) -> io::Result<Self> {
        let (mut reader, mut bounds, mut end) = (BufReader::new(content.clone()), vec![0], 0);
        for _ in 0..count {
            end += match width(column) {
                Some(width) => width.max(1),
                None => {
                    let length = number(&mut reader, 4)?;
                    io::copy(&mut reader.by_ref().take(length), &mut io::sink())?;
                    4 + length
                }
            };
            if end > content.len() {
                return Err(damaged());
            }
            bounds.push(end as u32);
        }
        Ok(Self { content, bounds })
    }

    fn copy(&self, index: u32, output: &mut Vec<u8>) -> io::Result<()> {
        let Some(&[start, end, ..]) = self.bounds.get(index as usize..) else { return Err(damaged()) };
        let length = u64::from(end - start);
        copy_exactly(&mut self.content.slice(start.into(), length), length, output)
    }
}

/// Small numbers as Parquet writes them: in runs that either repeat one number, or pack the bits of several.
struct Runs {
    content: BufReader<Span>,
    /// Of a number, in bits.
    width: u32,
    left_in_run: u64,
    repeated: Option<u32>,
    /// Those that have been read and not used.
    bits: u64,
    bit_count: u32,
}

impl Runs {
    fn new(content: Span, width: u32) -> Self {
        let content = BufReader::with_capacity(1024, content);
        Self { content, width, left_in_run: 0, repeated: None, bits: 0, bit_count: 0 }
    }

    fn read(&mut self) -> io::Result<u32> {
        while self.left_in_run == 0 {
            let header = varint(&mut self.content)?;
            if header & 1 == 1 {
                self.left_in_run = (header >> 1).saturating_mul(8);
                self.repeated = None;
            } else {
                self.left_in_run = header >> 1;
                self.repeated = Some(number(&mut self.content, self.width.div_ceil(8) as usize)? as u32);
            }
        }
        self.left_in_run -= 1;
        if let Some(value) = self.repeated {
            return Ok(value);
        }
        while self.bit_count < self.width {
            self.bits |= number(&mut self.content, 1)? << self.bit_count;
            self.bit_count += 8;
        }
        let value = self.bits & ((1 << self.width) - 1);
        self.bits >>= self.width;
        self.bit_count -= self.width;
        Ok(value as u32)
    }
}

/// Adds to runs of two bytes each: twice the count, and the level. The limit on nesting keeps a level within a byte.
fn push_level(runs: &mut Vec<u8>, level: u32) {
    match &mut runs[..] {
        [.., header, last] if u32::from(*last) == level && *header < 126 => *header += 2,
        _ => runs.extend([2, level as u8]),
    }
}

impl<I: Iterator<Item = Result<StoredPage>> + Send> PageReader for SmallPages<I> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let has_more = self.advance()?;
        let Some(page) = self.open.as_mut().filter(|_| has_more) else { return Ok(None) };
        Ok(Some(page.take(&self.column, self.dictionary.as_ref(), self.page_bytes)?))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.advance()?.then_some(PageMetadata { num_rows: None, num_levels: None, is_dict: false }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl<I: Iterator<Item = Result<StoredPage>> + Send> Iterator for SmallPages<I> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
