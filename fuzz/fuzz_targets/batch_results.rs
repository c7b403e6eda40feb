//! A provider's batch results: how the file arrives changes nothing, and cutting it loses results but alters none.
#![no_main]

use evenkeel_providers::batches::{ResultsReader, RowOutcome, RowResult, api_for};

fn read(url: &str, file: &[u8], chunk: usize) -> Vec<String> {
    let (mut reader, mut results) = (ResultsReader::new(api_for(url), 512), Vec::new());
    let mut keep = |result: RowResult<'_>| {
        if let RowOutcome::Reply { body, .. } = result.outcome {
            serde_json::from_str::<serde::de::IgnoredAny>(body).unwrap();
        }
        results.push(format!("{result:?}"));
    };
    file.chunks(chunk).for_each(|chunk| reader.push(chunk, &mut keep));
    reader.end_line(&mut keep);
    results
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [step, file @ ..] = data else { return };
    for url in ["/v1/responses", "/v1/messages"] {
        let whole = read(url, file, usize::MAX);
        assert_eq!(read(url, file, usize::from(*step) + 1), whole);
        // A cut can make a result only of the line that it falls in.
        let cut = read(url, &file[..file.len() * usize::from(*step) / 256], 64);
        assert!(whole.starts_with(&cut[..cut.len().saturating_sub(1)]));
        if let Ok(batch) = serde_json::from_slice(file) {
            let paths = api_for(url).read_batch(&batch).map(|batch| [batch.results, batch.leftovers].concat());
            assert!(paths.into_iter().flatten().all(|path| !path.contains("/..") && !path.contains(['?', '#', ' '])));
        }
    }
});
