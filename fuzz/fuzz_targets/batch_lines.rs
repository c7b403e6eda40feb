//! Batch input: a file that passes the check reads back whole, and each of its lines is fit to send.
#![no_main]

use evenkeel_batch::jsonl::input::Input;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    let Ok(checked) = Input::check(file.path(), |_| Ok(())) else { return };
    let lines: Vec<_> = checked.read().unwrap().map(Result::unwrap).collect();
    assert_eq!(lines.len() as i64, checked.lines);
    for line in lines {
        assert!(line.url.parse::<http::Uri>().unwrap().host().is_none());
        serde_json::from_slice::<serde::de::IgnoredAny>(&line.body).unwrap();
    }
});
