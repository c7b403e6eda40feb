//! Reads the TOML files that users write. Errors give the place and the cause, and never quote a line, which
//! may hold a key or a password.

mod cause;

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
        let key = printed.trim_end().rsplit_once("\nin ").map(|(_, key)| key);
        let path = key.map(|key| key.trim_matches('`'));
        let cause = cause::describe(error.message(), path, text, error.span().unwrap_or_default());
        let key = key.map(|key| format!("{key}: "));
        anyhow!("{name}{}: {}{cause}", line.unwrap_or_default(), key.unwrap_or_default())
    })
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Tables = BTreeMap<String, BTreeMap<String, u32>>;

    #[test]
    fn an_error_names_the_line_and_the_key_but_not_the_value() {
        let error = parse::<Tables>("a.toml", "[retry]\r\n\r\nlimit = \"sk-secret\"\r\n").unwrap_err();
        assert_eq!(
            error.to_string(),
            "a.toml, line 3: `retry.limit`: expected a whole number, not text in quotes"
        );
    }

    #[test]
    fn a_mistake_is_named_in_the_users_words() {
        for (text, words) in [
            ("[routes.gpt-4.1]\ndeployments = []", r#"in quotes: [routes."gpt-4.1"]"#),
            ("[deployments.qwen2.5-1.5b]", r#"in quotes: [deployments."qwen2.5-1.5b"]"#),
            ("[routes]\ngpt-4.1 = { deployments = [] }", r#"[routes."gpt-4.1"]"#),
            ("[routes.meta/llama3:8b]", r#"in quotes: [routes."meta/llama3:8b"]"#),
            ("```toml\n[retry]\n```", "Markdown code fence"),
            ("[retry]\rjitter = true", "CR alone"),
            ("[routes.*]", r#"[routes."*"]"#),
            ("[deployments.a.retri]", "unknown field `retri`"),
            ("retry.max_attempts = -1", "expected a whole number from 0 to 4294967295"),
            ("retry.max_attempts = 2.5", "expected a whole number, not a number with a decimal point"),
            ("retry.budget = '1'", "expected a number, not text in quotes"),
            ("retry.jitter = 'yes'", "expected true or false, not text"),
            ("retry.backoff = 2", "one of this key's choices"),
            ("retry = 3", "expected a table, not a number"),
            ("spend = []", "expected a table"),
            (
                "deployments.a.tokens_per_minute = true",
                "expected a whole number of 0 or more, not true or false",
            ),
            ("deployments.a.model = 4", "expected text in quotes, not a number"),
            ("deployments.a.api_key_file = 4", "expected a path in quotes"),
            ("routes.a.deployments = 'a'", "expected a list in square brackets"),
            ("server.listen = 8080", "expected an address and a port in quotes"),
            ("retry.delay =\u{a0}'1s'", "a no-break space (U+00A0)"),
            ("[retry]\n\u{a0}\u{a0}delay = '1s'", "line 2: there is a no-break space"),
            ("retry.delay = '1s\u{200b}'", "an invisible character (U+200B)"),
            ("retry.delay = “1s”", "a curly quote (U+201C)"),
            ("retry.delay = \"1s”", "a curly quote (U+201D)"),
            ("retry.delay ＝ '1s'", "a full-width sign"),
            (r#"spend.file = "C:\Users\ann""#, "single quotes"),
        ] {
            let message = crate::Config::parse("a.toml", text.into()).err().unwrap().to_string();
            assert!(message.contains(words), "{text}: {message}");
        }
        let innocent = parse::<Tables>("a.toml", "a = '—' b # “why”").unwrap_err().to_string();
        assert!(!innocent.contains("U+"), "{innocent}");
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
