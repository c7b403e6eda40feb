//! Reads a reply as `curl -i` prints it.

use std::io::Read;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const MAX_BYTES: u64 = 64 << 20;
const MAX_HEADERS: usize = 1000;

pub struct Paste {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Paste {
    /// curl prints the head of every reply on the way (`100 Continue`, a proxy's, a redirect). The last one counts.
    pub fn read(input: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "the reply is larger than {} MiB", MAX_BYTES >> 20);
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = Lines { rest: text.trim_start_matches('\u{feff}'), number: 0 };

        let (status, headers) = loop {
            let head = lines.head()?;
            if !lines.rest.trim_start().starts_with("HTTP/") {
                break head;
            }
        };
        ensure!(
            !status.is_informational(),
            "line {}: the input ends after an interim {status}, before the reply itself",
            lines.number
        );
        ensure!(
            !headers.contains_key(CONTENT_ENCODING) || str::from_utf8(&bytes).is_ok(),
            "line {}: the body is compressed; run curl with --compressed",
            lines.number + 1
        );
        Ok(Self { status, headers, body: lines.rest.to_owned().into() })
    }
}

struct Lines<'a> {
    rest: &'a str,
    /// Of the line that was read last.
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let line = self.rest.split_inclusive('\n').next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line.trim())
    }
}

impl Lines<'_> {
    fn head(&mut self) -> anyhow::Result<(StatusCode, HeaderMap)> {
        let line =
            self.find(|line| !line.is_empty()).context("it is empty; expected the output of `curl -i`")?;
        let status = status(line).with_context(|| format!("line {}", self.number))?;
        let mut headers = HeaderMap::new();
        while let Some(line) = self.next().filter(|line| !line.is_empty()) {
            ensure!(headers.len() < MAX_HEADERS, "line {}: more than {MAX_HEADERS} headers", self.number);
            let Some((name, value)) = header(line) else {
                bail!("line {}: expected `name: value`, or a blank line before the body", self.number);
            };
            headers.append(name, value);
        }
        Ok((status, headers))
    }
}

fn status(line: &str) -> anyhow::Result<StatusCode> {
    ensure!(
        line.starts_with("HTTP/"),
        "expected a status line such as `HTTP/1.1 429 Too Many Requests`; run curl with -i to get one"
    );
    ensure!(!line.contains('\r'), "lines end in a bare carriage return; save the file with LF or CRLF");
    let code = line.split_whitespace().nth(1).and_then(|code| code.parse().ok());
    code.context("expected a three-digit status after the HTTP version")
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.parse().ok()?, value.trim().parse().ok()?))
}
