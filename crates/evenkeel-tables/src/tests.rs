//! Each format, read and written through real files.

use std::io::{Cursor, Write};

use parquet::file::reader::{FileReader, SerializedFileReader};
use rust_xlsxwriter::{self as xlsx, ExcelDateTime, Formula, Workbook, Worksheet};

use super::*;

/// Adds the column `added`, which numbers the rows. Gives the output, and the warnings.
fn convert(
    name: &str,
    input: &[u8],
    ending: &str,
    added: &str,
    sheet: Option<&str>,
) -> Result<(Vec<u8>, String)> {
    let folder = tempfile::tempdir()?;
    let (table, output) = (folder.path().join(name), folder.path().join(format!("out.{ending}")));
    std::fs::write(&table, input)?;
    let options = TableOptions { table, sheet: sheet.map(str::to_owned), text: TextOptions::default() };
    extend(options, &output, added, 1)
}

fn text_input() -> Inputs<'static> {
    Inputs { text: vec!["text"], ..Inputs::default() }
}

fn extend(options: TableOptions, output: &Path, added: &str, repeats: usize) -> Result<(Vec<u8>, String)> {
    let table = Table::open(&options, &text_input(), output.parent().unwrap())?;
    let (format, columns) = (Format::of_output(output)?, vec![Column::new(added, Kind::Integer)]);
    let layout =
        Layout::plan(&table, Additions { format, columns, repeats, inspects_whole_rows: false }, |_| Ok(()))?;
    // The user can go on editing their file.
    if options.table.is_file() {
        std::fs::write(&options.table, "changed")?;
    }
    let (mut file, mut numbers) = (WholeFile::create(output)?, 1..);
    layout.write(&table, output, &mut file, &mut || Ok(Vec::from_iter(numbers.next().map(Cell::Integer))))?;
    file.finish()?;
    Ok((std::fs::read(output)?, layout.warnings.join("\n")))
}

fn text(name: &str, input: &[u8], ending: &str) -> String {
    let (output, _) = convert(name, input, ending, "n", None).unwrap();
    String::from_utf8(output).unwrap().trim_start_matches('\u{feff}').to_owned()
}

fn refusal(name: &str, input: &[u8], ending: &str) -> String {
    format!("{:#}", convert(name, input, ending, "n", None).err().unwrap())
}

fn workbook(fill: impl FnOnce(&mut Worksheet) -> Result<&mut Worksheet, xlsx::XlsxError>) -> Workbook {
    let mut workbook = Workbook::new();
    fill(workbook.add_worksheet()).unwrap();
    workbook
}

#[test]
fn a_csv_file_as_people_save_it_comes_back_like_a_clean_one() {
    for saved in [
        "id,text\n007,\"a, b\"\n,\n=1,c\n",
        "\u{feff}id;text;;\r\n007;a, b;;\r\n;;;\r\n=1;c;;",
        "Text,\nid,text\n007,\"a, b\"\n,\n=1,c\n",
        "Text\nid,text\n007,\"a, b\"\n,\n=1,c\n",
        "Reviews\n\nid,text\n\n007,\"a, b\"\n   \n,\n=1,c\n\n",
    ] {
        assert_eq!(
            text("in.csv", saved.as_bytes(), "csv"),
            "id,text,n\n007,\"a, b\",1\n,,2\n=1,c,3\n",
            "{saved:?}"
        );
    }
    assert_eq!(text("in.csv", b"text\na\n\nb\n\n", "csv"), "text,n\na,1\n,2\nb,3\n");
    assert_eq!(
        text("in.csv", b",text,x,x\n0,a\n", "jsonl"),
        "{\"column_1\":\"0\",\"text\":\"a\",\"x\":null,\"x_2\":null,\"n\":1}\n"
    );
}

#[test]
fn jsonl_keeps_its_spelling_and_its_missing_keys() {
    let rows = "{\"text\": \"a\", \"z\": 1.50, \"id\": 12345678901234567890}\r\n\r\n{\"text\":null,\"o\":{\"b\":1,\"a\":[]}}";
    let expected = "{\"text\":\"a\",\"z\":1.50,\"id\":12345678901234567890,\"n\":1}\n{\"text\":null,\"o\":{\"b\":1,\"a\":[]},\"n\":2}\n";
    assert_eq!(text("in.jsonl", rows.as_bytes(), "jsonl"), expected);
}

#[test]
fn types_survive_a_trip_through_parquet() {
    let rows = r#"{"text":"007","id":9007199254740993,"x":1.5,"ok":true,"tags":["a",null],"mixed":1}
                  {"text":null,"id":1,"x":2,"ok":false,"tags":[],"mixed":"n/a"}"#;
    let (parquet, warnings) = convert("in.jsonl", rows.as_bytes(), "parquet", "m", None).unwrap();
    assert!(warnings.contains("1 column (first: \"mixed\")"), "{warnings}");
    let (parquet, _) = convert("in.parquet", &parquet, "parquet", "k", None).unwrap();
    assert_eq!(
        text("in.parquet", &parquet, "jsonl").lines().collect::<Vec<_>>(),
        [
            r#"{"text":"007","id":9007199254740993,"x":1.5,"ok":true,"tags":["a",null],"mixed":"1","m":1,"k":1,"n":1}"#,
            r#"{"text":null,"id":1,"x":2.0,"ok":false,"tags":[],"mixed":"n/a","m":2,"k":2,"n":2}"#,
        ]
    );
}

#[test]
fn a_file_from_pandas_keeps_its_schema_and_its_values() {
    let input = include_bytes!("../../evenkeel-cli/tests/fixtures/batch/pandas.parquet");
    let (output, _) = convert("in.parquet", input, "parquet", "added", None).unwrap();
    let [old, new] = [input.to_vec(), output.clone()].map(|bytes| {
        SerializedFileReader::new(bytes::Bytes::from(bytes)).unwrap().metadata().file_metadata().clone()
    });
    assert_eq!(old.schema().get_fields(), new.schema().get_fields().split_last().unwrap().1);
    let arrow = new.key_value_metadata().unwrap().iter().find(|note| note.key == "ARROW:schema").unwrap();
    let arrow =
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, arrow.value.as_ref().unwrap()).unwrap();
    assert!(["Europe/Berlin", "added"].iter().all(|word| String::from_utf8_lossy(&arrow).contains(word)));

    let first = r#"{"text":"a","cat":"x","at":"2024-01-01T10:00:00.123456789+01:00","dur":"1s","st":{"a":1,"b":[1.5]},"n":1,"bin":"/w==","t":"01:02:00","dec":1.10,"none":null,"k":5,"added":1,"m":1}"#;
    assert!(convert("in.parquet", &output, "jsonl", "m", None).unwrap().0.starts_with(first.as_bytes()));
}

#[test]
fn a_damaged_parquet_file_gives_an_error_and_no_panic() {
    let (sound, _) = convert("in.csv", b"text\nsome\nwords\n", "parquet", "m", None).unwrap();
    let damage = |index: usize| {
        let mut bytes = sound.clone();
        bytes[index] ^= 0x15;
        convert("in.parquet", &bytes, "csv", "n", None)
    };
    assert!((0..sound.len()).step_by(3).filter(|&index| damage(index).is_err()).count() > 10);
}

#[test]
fn a_worksheet_with_a_title_merges_formulas_and_dates_reads_like_a_clean_one() {
    let [day, moment] =
        ["dd/mm/yyyy", "yyyy-mm-dd hh:mm"].map(|code| xlsx::Format::new().set_num_format(code));
    let date = ExcelDateTime::from_ymd(2024, 2, 29).unwrap();
    let mut saved = workbook(|sheet| {
        sheet.merge_range(0, 1, 0, 3, "Reviews", &xlsx::Format::new())?;
        sheet.write_row(2, 1, ["product", "text", "day", "at", "sum"])?;
        sheet.merge_range(3, 1, 4, 1, "kettle", &xlsx::Format::new())?;
        sheet.write_column(3, 2, ["=a", "b"])?.write(6, 2, "c")?;
        sheet.write_with_format(3, 3, &date, &day)?.write_with_format(3, 4, &date, &moment)?;
        sheet.write(3, 5, Formula::new("=1+1").set_result("2"))
    });
    saved.add_worksheet().write(0, 0, "Notes").unwrap();
    let saved = saved.save_to_buffer().unwrap();
    let rows = ["kettle,'=a,2024-02-29,2024-02-29T00:00:00,2", "kettle,b,,,", ",,,,", ",c,,,"];
    let expected = |times| {
        (1..)
            .zip(rows)
            .map(|(n, row)| format!("{row}{}\n", format!(",{n}").repeat(times)))
            .collect::<String>()
    };
    assert_eq!(text("in.xlsx", &saved, "csv"), format!("product,text,day,at,sum,n\n{}", expected(1)));

    let (_, warnings) = convert("in.xlsx", &saved, "csv", "m", None).unwrap();
    let (again, _) = convert("in.xlsx", &saved, "xlsx", "m", None).unwrap();
    for words in [
        "only the worksheet \"Sheet1\"",
        "1 row (first: row 1) above",
        "1 formula (first: F4)",
        "1 merged cell (first: B4)",
    ] {
        assert!(warnings.contains(words), "{warnings}");
    }
    assert_eq!(text("in.xlsx", &again, "csv"), format!("product,text,day,at,sum,m,n\n{}", expected(2)));
    let styles = std::io::read_to_string(
        zip::ZipArchive::new(Cursor::new(again)).unwrap().by_name("xl/styles.xml").unwrap(),
    );
    assert!(styles.unwrap().contains("dd/mm/yyyy"));
}

#[test]
fn a_workbook_keeps_all_that_it_had_and_its_table_takes_the_new_columns_in() {
    let [zip_code, length] = ["00000", "[h]:mm"].map(|code| xlsx::Format::new().set_num_format(code));
    let columns = ["text", "zip", "took"].map(|name| xlsx::TableColumn::new().set_header(name));
    let mut saved = workbook(|sheet| {
        sheet.add_table(0, 0, 2, 2, &xlsx::Table::new().set_columns(&columns))?;
        sheet.write_url_with_text(1, 0, "https://tickets.invalid/4711", "Ticket")?;
        sheet.write_with_format(1, 1, 2134, &zip_code)?.write_with_format(1, 2, 0.0625, &length)?;
        sheet.write(2, 0, Formula::new("=A2").set_result("Ticket"))?.write_blank(2, 3, &length)?;
        sheet.set_row_hidden(2)?.set_column_range_hidden(2, 16_383)
    });
    saved.add_worksheet().write(0, 0, "Notes").unwrap();
    let saved = saved.save_to_buffer().unwrap();
    let rows = "text,zip,took,text_link,n\nTicket,02134,1h 30m,https://tickets.invalid/4711,1\nTicket,,,,2\n";
    assert_eq!(text("in.xlsx", &saved, "csv"), rows);

    let (again, warnings) = convert("in.xlsx", &saved, "xlsx", "<m>", None).unwrap();
    assert_eq!(warnings, "");
    assert!(
        text("in.xlsx", &again, "csv")
            .starts_with("text,zip,took,<m>,text_link,n\nTicket,02134,1h 30m,1,https")
    );
    let mut archive = zip::ZipArchive::new(Cursor::new(again)).unwrap();
    for (part, words) in [
        ("worksheets/sheet1", "<f>A2</f>"),
        ("worksheets/sheet1", r#"<row r="3" hidden="1""#),
        ("worksheets/sheet1", r#"<col min="3" max="3" "#),
        ("worksheets/sheet1", r#"<col min="5" max="16384" "#),
        ("worksheets/sheet2", "<sheetData>"),
        ("tables/table1", r#"<autoFilter ref="A1:D3">"#),
        ("tables/table1", r#"<tableColumn id="4" name="&#60;m&#62;"/>"#),
    ] {
        let xml = std::io::read_to_string(archive.by_name(&format!("xl/{part}.xml")).unwrap()).unwrap();
        assert!(xml.contains(words), "{words} is not in {xml}");
    }
}

#[test]
fn a_prompt_has_the_value_that_a_person_sees() {
    let percent = xlsx::Format::new().set_num_format("0.0%");
    let saved = workbook(|sheet| sheet.write(0, 0, "text")?.write_with_format(1, 0, 0.1254, &percent))
        .save_to_buffer();
    for (name, input, seen) in [("in.xlsx", &*saved.unwrap(), "12.5%"), ("in.csv", b"id, text\n1, a\n", "a")]
    {
        let folder = tempfile::tempdir().unwrap();
        let options =
            TableOptions { table: folder.path().join(name), sheet: None, text: TextOptions::default() };
        std::fs::write(&options.table, input).unwrap();
        let table = Table::open(&options, &text_input(), folder.path()).unwrap();
        let mut prompts = Vec::new();
        let keep = |row| {
            prompts.extend(table.input_cells(&row)?.map(|cells| cells.text.concat()));
            Ok(())
        };
        table.for_each_wanted(keep).unwrap();
        assert_eq!(prompts, [seen]);
    }
}

#[test]
fn a_range_index_of_pandas_is_a_column() {
    let input = include_bytes!("../../evenkeel-cli/tests/fixtures/batch/indexed.parquet");
    assert_eq!(
        text("in.parquet", input, "csv"),
        "text,month,waits,id,n\na,2024-01,\"[\"\"1h\"\"]\",101,1\nb,2024-02,[],103,2\n"
    );
}

#[test]
fn text_from_a_typed_format_is_no_formula_in_a_csv_file() {
    let rows = br#"{"text": "=1+1", "@n": -5}"#;
    assert_eq!(text("in.jsonl", rows, "csv"), "text,'@n,n\n'=1+1,-5,1\n");
}

#[test]
fn of_several_worksheets_with_the_columns_one_must_be_named() {
    let mut saved = workbook(|sheet| sheet.write_column(0, 0, ["text", "a"]));
    saved.add_worksheet().set_name("May").unwrap().write_column(0, 0, ["text", "b"]).unwrap();
    let saved = saved.save_to_buffer().unwrap();
    assert!(refusal("in.xlsx", &saved, "csv").contains("--sheet one of these: \"Sheet1\", \"May\""));
    assert!(convert("in.xlsx", &saved, "csv", "n", Some("may")).unwrap().0.ends_with(b"b,1\n"));
}

/// A workbook whose one part states this size.
fn stating(size: u32) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("xl/workbook.xml", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&[b' '; 100_000]).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let directory = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    bytes[directory + 24..][..4].copy_from_slice(&size.to_le_bytes());
    bytes
}

#[test]
fn a_table_that_cannot_be_read_or_written_is_refused_with_the_cause() {
    let saved = |mut workbook: Workbook| workbook.save_to_buffer().unwrap();
    let far = saved(workbook(|sheet| sheet.write(0, 0, "text")?.write(1_000_000, 16_000, "stray")));
    let mistaken = saved(workbook(|sheet| {
        sheet.write_row(0, 0, ["id", "channel", "body"])?.write_row(1, 0, ["1", "text", "a"])
    }));
    let long = format!("text\n{}\n", "é".repeat(32_768));
    for (name, input, ending, cause) in [
        ("in.xlsx", &*stating(2 << 30), "csv", "more than 1 GiB"),
        ("in.xlsx", &stating(10), "csv", "may be damaged"),
        ("in.xlsx", &far, "csv", "Delete any stray cells"),
        ("in.xlsx", b"text\na\n", "csv", "is not an .xlsx workbook"),
        ("in.parquet", b"text\na\n", "csv", "is not a Parquet file"),
        ("in.csv", long.as_bytes(), "xlsx", "line 2: it has a cell of more than 32767"),
        ("in.csv", b"text, N\na,1\n", "csv", "already has a column \"N\""),
        (
            "in.csv",
            b"id,channel,body\n1,text,a\n2,mail,b\n",
            "csv",
            "no column \"text\"; its columns are \"id\"",
        ),
        ("in.xlsx", &mistaken, "csv", "no column \"text\"; its columns are \"id\""),
        ("in.csv", b"text\n", "csv", "no rows below its header"),
        ("in.jsonl", b"{\"text\":1,\"text\":2}", "csv", "line 1: it has the key \"text\" twice"),
        ("in.json", br#"[{"text":1}, 2]"#, "csv", "row 2: it is not a JSON object"),
        ("in.json", br#"[{"text":1}, {"text":2}"#, "csv", "is cut short"),
        ("in.json", br#"[{"text":1}, {"text":2 3}]"#, "csv", "row 2: bad JSON"),
        ("in.csv.gz", b"text\na\n", "csv", "is not compressed with gzip"),
        ("in.csv.gz", &gzip(b"text\na\nb\n")[..20], "csv", "cut short"),
        ("in.csv", b"text\na\n", "xlsm", "End --output in .xlsx"),
        ("in.jsonl", b"[{\"text\":1}]", "csv", "line 1: it is not a whole JSON object"),
        ("in.jsonl", b"{\"text\":\"\xe9\"}", "csv", "--encoding"),
    ] {
        let message = refusal(name, input, ending);
        assert!(message.contains(cause), "{message}");
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn each_way_to_save_json_or_to_compress_a_table_reads_like_the_plain_one() {
    let lines = br#"{"text": "NaN \"}]", "x": NaN}
                    {"text": "b", "x": [-Infinity, NaN]}"#;
    let list = br#"[ {"text": "NaN \"}]",
                      "x": NaN}, {"text": "b", "x": [-Infinity, NaN]} ]"#;
    let columns = br#"{"text": {"0": "NaN \"}]", "1": "b"}, "x": {"0": NaN, "1": [-Infinity, null]}}"#;
    let expected = "text,x,n\n\"NaN \"\"}]\",,1\nb,\"[\"\"-inf\"\",null]\",2\n";
    let in_two_members = [gzip(&lines[..9]), gzip(&lines[9..])].concat();
    for (name, input) in [
        ("in.ndjson", &lines[..]),
        ("in.json", lines),
        ("in.json", list),
        ("in.json", columns),
        ("in.json", br#"{"text": ["NaN \"}]", "b"], "x": [NaN, [-Infinity, null]]}"#),
        ("in.JSON.GZ", &gzip(list)),
        ("in.jsonl.gz", &in_two_members),
    ] {
        assert_eq!(text(name, input, "csv"), expected, "{name}");
    }
    assert_eq!(text("in.json", br#"{"text": {"7": "a"}}"#, "csv"), "text,index,n\na,7,1\n");
    for one_row in [&br#"{"text": [{}, {}]}"#[..], br#"{"text": [1, 2], "x": [3]}"#] {
        assert_eq!(text("in.json", one_row, "csv").lines().count(), 2);
    }
}

#[test]
fn a_folder_of_parquet_files_is_one_table_whose_rows_can_repeat() {
    let folder = tempfile::tempdir().unwrap();
    let table = folder.path().join("parts");
    let put = |name: &str, rows: &str| {
        std::fs::create_dir_all(table.join(name).parent().unwrap()).unwrap();
        let (part, _) = convert("in.jsonl", rows.as_bytes(), "parquet", "m", None).unwrap();
        std::fs::write(table.join(name), part).unwrap();
    };
    let read_back = |output: &str, repeats| {
        let options = TableOptions { table: table.clone(), sheet: None, text: TextOptions::default() };
        let (output, _) = extend(options, &folder.path().join(output), "k", repeats).unwrap();
        text("in.parquet", &output, "csv")
    };
    put("year=2026/city=K%C3%B6ln/0.parquet", r#"{"text":"b","tags":[3]}"#);
    put("year=2025/city=__HIVE_DEFAULT_PARTITION__/0.parquet", r#"{"text":"a","tags":[1,null]}"#);
    put("_temporary/0.parquet", r#"{"text":"unfinished"}"#);
    let (header, a, b) = ("text,tags,m,year,city,k,n", r#"a,"[1,null]",1,2025,"#, "b,[3],1,2026,Köln");
    assert_eq!(read_back("1.parquet", 1), format!("{header}\n{a},1,1\n{b},2,2\n"));
    assert_eq!(read_back("2.parquet", 2), format!("{header}\n{a},1,1\n{a},2,2\n{b},3,3\n{b},4,4\n"));

    put("year=2027/city=007/0.parquet", r#"{"note":"new","text":"c"}"#);
    assert!(read_back("3.parquet", 1).ends_with("b,[3],1,,2026,Köln,2,2\nc,,1,new,2027,007,3,3\n"));
}

#[test]
fn a_formula_with_no_result_matters_only_in_an_input() {
    let with_formula = |column| {
        let saved = workbook(|sheet| {
            sheet.write_row(0, 0, ["text", "length"])?.write_row(1, 0, ["a", "b"])?;
            sheet.write(1, column, Formula::new("=1+1"))
        })
        .save_to_buffer();
        // As openpyxl saves every formula.
        let mut saved = zip::ZipArchive::new(Cursor::new(saved.unwrap())).unwrap();
        let mut unsaved = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for index in 0..saved.len() {
            let part = saved.by_index(index).unwrap();
            unsaved.start_file(part.name().unwrap(), zip::write::SimpleFileOptions::default()).unwrap();
            let xml = std::io::read_to_string(part).unwrap().replace("</f><v>0</v>", "</f><v></v>");
            unsaved.write_all(xml.as_bytes()).unwrap();
        }
        convert("in.xlsx", unsaved.finish().unwrap().get_ref(), "csv", "n", None)
    };
    assert!(with_formula(0).unwrap_err().to_string().contains("A2: its formula has no saved result"));
    assert!(with_formula(1).unwrap().1.contains("no result was saved for 1 formula (first: B2)"));
}
