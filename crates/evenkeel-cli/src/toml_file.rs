//! Reads the TOML files that users write. Errors give the place and the cause, and never quote a line, which
//! may hold a key or a password.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;

const MAX_MIB: u64 = 4;

/// The file's text, without a byte order mark.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_MIB << 20, "{name} is larger than the limit of {MAX_MIB} MiB");
    let text = str::from_utf8(&bytes).with_context(|| format!("{name} must be saved as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses `text`. An error reads ``NAME, line 3: `retry.delay`: the cause``.
pub fn parse<T: DeserializeOwned>(name: &str, text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|mut error| {
        let line = error.span().map(|span| format!(", line {}", line_of(text, span.start)));
        // Without its input, the error prints the path of its key in place of the source line.
        error.set_input(None);
        let printed = error.to_string();
        let key = printed.trim_end().rsplit_once("\nin ").map(|(_, key)| format!("{key}: "));
        let cause = without_string_value(error.message());
        anyhow!("{name}{}: {}{cause}", line.unwrap_or_default(), key.unwrap_or_default())
    })
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// serde quotes a string that it did not expect: `invalid type: string "sk-...", expected a map`.
fn without_string_value(message: &str) -> String {
    let around = message
        .split_once(": string \"")
        .and_then(|(before, rest)| rest.rsplit_once("\", expected ").map(|(_, expected)| (before, expected)));
    match around {
        Some((before, expected)) => format!("{before}: a string, expected {expected}"),
        None => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Tables = BTreeMap<String, BTreeMap<String, u32>>;

    #[test]
    fn an_error_names_the_line_and_the_key_but_not_the_value() {
        let error = parse::<Tables>("a.toml", "[retry]\r\n\r\nlimit = \"sk-secret\"\r\n").unwrap_err();
        assert_eq!(error.to_string(), "a.toml, line 3: `retry.limit`: invalid type: a string, expected u32");
    }

    #[test]
    fn bad_syntax_is_placed_without_quoting_the_line() {
        let error = parse::<Tables>("a.toml", "[fleet]\nurl = redis://:hunter2@host\n").unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("a.toml, line 2: ") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn a_byte_order_mark_is_dropped_and_a_huge_file_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}a = 1").unwrap();
        assert_eq!(read(file.path()).unwrap(), "a = 1");
        file.as_file().set_len(5 << 20).unwrap();
        assert!(read(file.path()).unwrap_err().to_string().ends_with("limit of 4 MiB"));
    }
}
