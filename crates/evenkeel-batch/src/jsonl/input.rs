//! Reading and checking OpenAI's Batch JSONL. The file is streamed, so its size costs no memory.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use evenkeel_queue::store::Line;
use evenkeel_tables::json::{BAD_JSON, describe};
use evenkeel_tables::text::{MAX_LINE_BYTES, Source};
use serde::Deserialize;
use serde_json::value::RawValue;

const MAX_LINES: usize = 50_000_000;
const MAX_ID_BYTES: usize = 1024;
/// Checking stops after this many different faults, and names this many lines for each.
const MAX_FAULTS: usize = 10;

/// A file in which every line is sound.
pub struct Input {
    path: PathBuf,
    pub lines: i64,
    pub body_bytes: u64,
    /// A hash of the requests. How the file was saved does not change it.
    pub digest: String,
}

impl Input {
    /// Reads the whole file. `inspect` sees each well-formed line, and may object to it.
    pub fn check(path: &Path, mut inspect: impl FnMut(&Line) -> Result<()>) -> Result<Self> {
        let (mut faults, mut ids) = (Vec::<Fault>::new(), Vec::new());
        let (mut digest, mut body_bytes) = (blake3::Hasher::new(), 0);
        let mut reader = Reader::open(path)?;
        while faults.len() < MAX_FAULTS
            && let Some(line) = reader.next()?
        {
            match line.and_then(|line| inspect(&line).map(|()| line)) {
                Ok(line) => {
                    ensure!(
                        ids.len() < MAX_LINES,
                        "{} has more than {MAX_LINES} rows. Split it into smaller files",
                        path.display()
                    );
                    ids.push(fingerprint(&line.custom_id));
                    absorb(&mut digest, &line);
                    body_bytes += line.body.len() as u64;
                }
                Err(error) => Fault::note(&mut faults, format!("{error:#}"), reader.number),
            }
        }
        let lines = ids.len() as i64;
        let mut problems: Vec<_> = faults.iter().map(Fault::describe).collect();
        if problems.is_empty() {
            problems.extend(repeated_id(path, ids)?);
        }
        ensure!(problems.is_empty(), "{} cannot be run:\n  {}", path.display(), problems.join("\n  "));
        ensure!(lines > 0, "{} has no requests in it", path.display());
        Ok(Self { path: path.to_owned(), lines, body_bytes, digest: digest.finalize().to_string() })
    }

    /// The lines once more. It ends in an error if they are not the ones that were checked.
    pub fn read(&self) -> Result<impl Iterator<Item = Result<Line>> + Send> {
        let (mut reader, mut digest) = (Reader::open(&self.path)?, blake3::Hasher::new());
        Ok(std::iter::from_fn(move || match reader.next() {
            Ok(Some(Ok(line))) => {
                absorb(&mut digest, &line);
                Some(Ok(line))
            }
            Ok(None) if digest.finalize().to_string() == self.digest => None,
            Ok(_) => Some(Err(anyhow!(
                "{} changed while it was being read. Run the command again when the file is complete",
                self.path.display()
            ))),
            Err(error) => Some(Err(error)),
        }))
    }
}

/// One mistake, however many lines have it.
struct Fault {
    cause: String,
    first_lines: Vec<u64>,
    count: usize,
}

impl Fault {
    fn note(faults: &mut Vec<Self>, cause: String, line: u64) {
        // The same mistake is at another column in each line.
        fn gist(cause: &str) -> &str {
            cause.strip_prefix(BAD_JSON).map_or(cause, |rest| rest.trim_start_matches(char::is_numeric))
        }
        let Some(fault) = faults.iter_mut().find(|fault| gist(&fault.cause) == gist(&cause)) else {
            return faults.push(Self { cause, first_lines: vec![line], count: 1 });
        };
        fault.count += 1;
        fault.first_lines.extend((fault.count <= MAX_FAULTS).then_some(line));
    }

    fn describe(&self) -> String {
        let others: Vec<_> = self.first_lines[1..].iter().map(u64::to_string).collect();
        let also = match (others.len(), self.count - self.first_lines.len()) {
            (0, _) => String::new(),
            (1, _) => format!("; the same on line {}", others[0]),
            (_, 0) => format!("; the same on lines {}", others.join(", ")),
            (_, more) => format!("; the same on lines {} and {more} more", others.join(", ")),
        };
        format!("line {}: {}{also}", self.first_lines[0], self.cause)
    }
}

/// Stands for an id in 16 bytes, whatever its length.
pub fn fingerprint(id: &str) -> [u8; 16] {
    let hash = blake3::hash(id.as_bytes());
    std::array::from_fn(|index| hash.as_bytes()[index])
}

pub fn check_id(id: &str) -> Result<()> {
    ensure!(!id.is_empty(), "the id is empty");
    ensure!(id.len() <= MAX_ID_BYTES, "the id is longer than {MAX_ID_BYTES} bytes");
    ensure!(!id.contains('\0'), "the id holds a NUL character");
    Ok(())
}

fn absorb(digest: &mut blake3::Hasher, line: &Line) {
    for part in [line.custom_id.as_bytes(), line.url.as_bytes(), &line.body] {
        digest.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
}

/// Only fingerprints were kept, so naming a repeat takes a second reading.
fn repeated_id(path: &Path, mut ids: Vec<[u8; 16]>) -> Result<Option<String>> {
    ids.sort_unstable();
    let mut repeats: Vec<_> =
        ids.chunk_by(PartialEq::eq).filter(|run| run.len() > 1).map(|run| (run[0], 0)).collect();
    let mut reader = Reader::open(path)?;
    while !repeats.is_empty()
        && let Some(line) = reader.next()?
    {
        let id = line?.custom_id;
        let Ok(index) = repeats.binary_search_by_key(&fingerprint(&id), |(print, _)| *print) else {
            continue;
        };
        match std::mem::replace(&mut repeats[index].1, reader.number) {
            0 => {}
            first => {
                return Ok(Some(format!(
                    "line {}: the custom_id {id:?} is on line {first} too. Each request needs an id of its own",
                    reader.number
                )));
            }
        }
    }
    Ok(None)
}

struct Reader {
    source: BufReader<Box<dyn Read + Send>>,
    buffer: Vec<u8>,
    /// The number that an editor shows for the last line read.
    number: u64,
}

impl Reader {
    fn open(path: &Path) -> Result<Self> {
        let source = BufReader::with_capacity(1 << 16, Box::new(Source::open(path, None)?.text()?) as _);
        Ok(Self { source, buffer: Vec::new(), number: 0 })
    }

    /// The next line that is not blank, or what is wrong with it.
    fn next(&mut self) -> Result<Option<Result<Line>>> {
        loop {
            self.buffer.clear();
            self.number += 1;
            let mut bounded = (&mut self.source).take(MAX_LINE_BYTES as u64 + 1);
            if bounded.read_until(b'\n', &mut self.buffer).context("cannot read the input")? == 0 {
                return Ok(None);
            }
            ensure!(
                self.buffer.len() <= MAX_LINE_BYTES,
                "line {} of the input is longer than 64 MiB, which is the limit for one request",
                self.number
            );
            let Ok(text) = str::from_utf8(&self.buffer) else {
                return Ok(Some(Err(anyhow!("it is not UTF-8: save the file in that encoding"))));
            };
            // Files that were joined end to end have a byte order mark at each seam.
            let text = text.trim_start_matches('\u{feff}').trim();
            ensure!(
                self.number > 1 || !(text == "{" || text.starts_with('[')),
                "the input is one JSON document, and must be JSONL, with a whole request on each line. \
                 `jq -c '.[]'` makes that of an array, and `jq -c .` of indented objects"
            );
            if !text.is_empty() {
                return Ok(Some(parse(text)));
            }
        }
    }
}

fn parse(text: &str) -> Result<Line> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        custom_id: Option<&'a RawValue>,
        method: Option<Cow<'a, str>>,
        url: Option<String>,
        body: Option<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Options<'a> {
        #[serde(borrow)]
        stream: Option<&'a RawValue>,
    }

    ensure!(
        text.starts_with('{'),
        "it is not a JSON object: each line must be one request (`evenkeel batch make` turns a table into that)"
    );
    let fields: Fields = serde_json::from_str(text).map_err(|error| describe(error, "request"))?;
    let custom_id = fields.custom_id.context("it has no `custom_id`")?.get();
    let custom_id: String = serde_json::from_str(custom_id).ok().context("`custom_id` must be a string")?;
    check_id(&custom_id)?;
    ensure!(
        fields.method.is_none_or(|method| method.eq_ignore_ascii_case("POST")),
        "`method` must be \"POST\""
    );
    let url = fields.url.context("it has no `url`, such as \"/v1/chat/completions\"")?;
    ensure!(
        is_path(&url),
        "`url` must be a path, such as \"/v1/chat/completions\". The host comes from the config"
    );
    let body = fields.body.context("it has no `body`")?.get();
    ensure!(body.starts_with('{'), "`body` must be a JSON object");
    let options: Options = serde_json::from_str(body).map_err(|error| describe(error, "request"))?;
    if options.stream.is_some_and(|stream| stream.get() == "true") || url.contains(":streamGenerateContent") {
        bail!("it asks for a stream, but a batch saves only whole answers. Remove `stream` from the request");
    }
    Ok(Line { custom_id, url, body: body.to_owned().into(), ..Line::default() })
}

fn is_path(url: &str) -> bool {
    url.starts_with('/')
        && !url.starts_with("//")
        && url
            .parse::<http::uri::PathAndQuery>()
            .is_ok_and(|url| url.path().split('/').all(|part| part != ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = r#"{"custom_id":"é","method":"POST","url":"/v1/responses","body":{"model":"m"}}"#;

    fn check(bytes: impl AsRef<[u8]>) -> Result<Input> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Input::check(file.path(), |_| Ok(()))
    }

    #[test]
    fn how_a_file_was_saved_does_not_change_the_job() {
        let other = GOOD.replace('é', "b");
        let clean = check(format!("{GOOD}\n{other}\n")).unwrap();
        let windows = format!("\u{feff}{GOOD}\r\n \r\n\u{feff}{other}");
        let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.into_bytes(), wide] {
            assert_eq!(check(saved).unwrap().digest, clean.digest);
        }
        assert_ne!(check(format!("{other}\n{GOOD}\n")).unwrap().digest, clean.digest);
    }

    /// A stored job resumes only if its input still gives the digest that was stored.
    #[test]
    fn the_digest_is_as_version_1_of_the_store_has_it() {
        assert_eq!(
            check(GOOD).unwrap().digest,
            "e5ab50bd62a377e3e138bfe9244090e5e4785cd611b7ba1da1c6afcc0a8b4eba"
        );
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (bad, cause) in [
            (GOOD.to_owned(), "the custom_id \"é\" is on line 1 too"),
            ("{\"custom_id\": ".to_owned(), "whole on one line"),
            (format!("{GOOD}\r{GOOD}"), "a line of its own"),
            ("[1]".to_owned(), "not a JSON object"),
            (GOOD.replace("\"é\"", "7"), "must be a string"),
            (GOOD.replace("\"é\"", "\"\""), "the id is empty"),
            (GOOD.replace("POST", "GET"), "`method`"),
            (GOOD.replace("/v1", "http://other.example/v1"), "must be a path"),
            (GOOD.replace("/v1", "//other.example"), "must be a path"),
            (GOOD.replace("/v1", "/v1/.."), "must be a path"),
            (GOOD.replace("{\"model\":\"m\"}", "\"hi\""), "`body` must be"),
            (GOOD.replace("\"model\"", "\"stream\": true, \"model\""), "asks for a stream"),
        ] {
            let message = check(format!("{GOOD}\n\n{bad}\n")).err().unwrap().to_string();
            assert!(message.contains("line 3: ") && message.contains(cause), "{message}");
        }
        assert!(check(b"{\"custom_id\":\"\xe9\"}").err().unwrap().to_string().contains("not UTF-8"));
        assert!(check("\n\n").err().unwrap().to_string().contains("no requests"));
    }

    #[test]
    fn one_mistake_is_told_once() {
        let table = format!("id,text\n{}", "r,good\n".repeat(20));
        let commas = format!("{GOOD},\n{},\n", GOOD.replace('é', "long"));
        for (saved, words, lines) in [
            (
                &*table,
                "turns a table into that); the same on lines 2, 3, 4, 5, 6, 7, 8, 9, 10 and 11 more",
                2,
            ),
            (&commas, "; the same on line 2", 2),
            ("[\n  {\n    \"custom_id\": \"a\"\n  }\n]", "one JSON document", 1),
            ("PK\x03\x04\n\0", "is a workbook", 1),
        ] {
            let message = check(saved).err().unwrap().to_string();
            assert!(message.contains(words) && message.lines().count() == lines, "{message}");
        }
    }

    #[test]
    fn a_file_that_changes_after_the_check_is_not_loaded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, GOOD).unwrap();
        let input = Input::check(file.path(), |_| Ok(())).unwrap();
        std::fs::write(&file, GOOD.replace('é', "b")).unwrap();
        assert!(input.read().unwrap().any(|line| line.is_err()));
    }
}
