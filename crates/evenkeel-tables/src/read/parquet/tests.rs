//! Pages that are split must read as they do whole, which the crate's own reader shows.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::Group;
use crate::span::Span;

const ROWS: usize = 300;

/// One column of texts with nulls, and one of lists of up to three numbers.
fn file(properties: WriterProperties) -> Span {
    let schema =
        parse_message_type("message m { optional binary text (UTF8); repeated int64 numbers; }").unwrap();
    let file = tempfile::tempfile().unwrap();
    let mut writer = SerializedFileWriter::new(&file, Arc::new(schema), Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();

    let defined: Vec<_> = (0..ROWS).map(|row| i16::from(row % 7 != 3)).collect();
    let text = |row: usize| ByteArray::from(&*format!("{row} {}", "ab".repeat(row % 50 * 9)).repeat(row % 5));
    let texts: Vec<_> = (0..ROWS).filter(|&row| defined[row] == 1).map(text).collect();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&texts, Some(&defined), None).unwrap();
    column.close().unwrap();

    let mut column = group.next_column().unwrap().unwrap();
    for row in 0..ROWS {
        let (numbers, levels) = (vec![row as i64 % 40; row % 4], (row % 4).max(1));
        let (defined, repeated) = (vec![i16::from(row % 4 > 0); levels], &[0, 1, 1][..levels]);
        column.typed::<Int64Type>().write_batch(&numbers, Some(&defined), Some(repeated)).unwrap();
    }
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    Span::of(file).unwrap()
}

#[test]
fn pages_that_are_split_give_the_same_rows_in_every_compression_and_version() {
    let compressions = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4_RAW,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::ZSTD(Default::default()),
    ];
    let folder = tempfile::tempdir().unwrap();
    for compression in compressions {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            // The texts outgrow their dictionary, and go on in plain pages.
            let properties = WriterProperties::builder()
                .set_compression(compression)
                .set_writer_version(version)
                .set_encoding(parquet::basic::Encoding::PLAIN)
                .set_dictionary_page_size_limit(20_000)
                .set_write_batch_size(100);
            let file = file(properties.build());
            let whole = SerializedFileReader::new(file.clone()).unwrap();
            let group =
                Group::within(100, &file, whole.metadata().row_group(0), &[0, 1], folder.path()).unwrap();
            for column in 0..2 {
                let pages = group.get_column_page_reader(column).unwrap();
                let sizes: Vec<_> = pages.map(|page| page.unwrap().buffer().len()).collect();
                assert!(sizes.len() > 100 && sizes.iter().all(|&size| size < 4000), "{sizes:?}");
            }
            let rows = group.get_row_iter(None).unwrap().map(Result::unwrap);
            assert!(
                rows.eq(whole.get_row_iter(None).unwrap().map(Result::unwrap)),
                "{compression} {version:?}"
            );
        }
    }
}
