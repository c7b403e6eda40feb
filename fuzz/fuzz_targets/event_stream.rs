//! Bedrock's binary frames: how a stream is split changes nothing, and only whole events come out.
#![no_main]

use evenkeel_providers::framing::eventstream::EventStreamDecoder;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, split, rest @ ..] = data else { return };
    // Chance would never get past the checksums, so most inputs are put in a frame that has them right.
    let stream = match choice % 4 {
        0 => rest.to_vec(),
        1 => {
            let (headers, payload) = rest.split_at(usize::from(*split).min(rest.len()));
            frame(headers, payload)
        }
        2 => frame(b"\x0d:message-type\x07\0\x05event\x0b:event-type\x07\0\x05chunk", rest),
        _ => frame(b"\x0d:message-type\x07\0\x09exception", rest),
    };
    let stream = stream.repeat(2);
    let (events, is_whole) = decode(&stream, usize::MAX);
    assert_eq!((events.clone(), is_whole), decode(&stream, usize::from(choice / 4) + 1));

    let lines: Vec<_> = events.split_inclusive(|&byte| byte == b'\n').collect();
    for event in lines.chunks(3) {
        assert!(event[0].starts_with(b"event: ") && event[1].starts_with(b"data: ") && event[2] == b"\n");
    }
    assert!(!events.contains(&b'\r'));
});

fn decode(stream: &[u8], size: usize) -> (Vec<u8>, bool) {
    let (mut decoder, mut events) = (EventStreamDecoder::default(), Vec::new());
    let pushed = stream.chunks(size).try_for_each(|chunk| decoder.push(chunk, &mut events));
    (events, pushed.and_then(|()| decoder.finish()).is_ok())
}

fn frame(headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let sizes = [16 + headers.len() + payload.len(), headers.len()].map(|size| (size as u32).to_be_bytes());
    with_checksum(&[&with_checksum(&sizes.concat())[..], headers, payload].concat())
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_be_bytes()[..]].concat()
}
