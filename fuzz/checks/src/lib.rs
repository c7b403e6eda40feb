//! What the fuzz targets assert, apart from evenkeel and libFuzzer, so that a quick test can show it failing.

/// Whether `passed` is all that a caller should get of a `stream` that was reported as a success.
///
/// That is every byte, with one exception: a garbled event after a whole answer is dropped, with all that
/// follows it.
pub fn is_passed_whole(stream: &[u8], passed: &[u8]) -> bool {
    let Some(dropped) = stream.strip_prefix(passed) else { return false };
    let ends_an_event = |blank_line: &[u8]| passed.ends_with(blank_line);
    let is_at_a_boundary =
        [&b"\n\n"[..], b"\r\r", b"\n\r", b"\n\r\n", b"\r\r\n"].into_iter().any(ends_an_event);
    dropped.is_empty() || (is_at_a_boundary && is_garbled(&first_data(dropped)))
}

fn is_garbled(data: &[u8]) -> bool {
    !data.is_empty() && data != b"[DONE]" && serde_json::from_slice::<serde_json::Value>(data).is_err()
}

/// The data of the first server-sent event.
fn first_data(events: &[u8]) -> Vec<u8> {
    let lines = events.split(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
    let lines = lines.map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
    let event = lines.skip_while(|line| line.is_empty()).take_while(|line| !line.is_empty());
    let data = event.filter_map(|line| line.strip_prefix(b"data:")).map(<[u8]>::trim_ascii);
    data.skip_while(|line| line.is_empty()).collect::<Vec<_>>().join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n: ping\n\n\
                          event: usage\ndata: {\"usage\":\ndata: {}}\n\ndata: [DONE]\n\n";

    #[test]
    fn no_prefix_of_a_well_formed_stream_is_accepted() {
        for newline in ["\n", "\r\n", "\r"] {
            let stream = STREAM.replace('\n', newline).into_bytes();
            assert!(is_passed_whole(&stream, &stream));
            for length in 0..stream.len() {
                assert!(!is_passed_whole(&stream, &stream[..length]), "{newline:?}, cut at {length}");
            }
        }
    }

    #[test]
    fn only_a_garbled_event_and_what_follows_it_may_be_dropped() {
        let stream = "data: {}\n\ndata: {}\n\ndata: {\"cut\n\ndata: {}\n\n".as_bytes();
        assert!(is_passed_whole(stream, b"data: {}\n\ndata: {}\n\n"));
        assert!(!is_passed_whole(stream, b"data: {}\n\n"));
        assert!(!is_passed_whole(stream, b"data: {}\n\ndata: []\n\n"));
    }
}
