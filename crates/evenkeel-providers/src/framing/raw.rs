//! Tells from its own structure whether a body with no last event has been cut. JSON closes its brackets, WAV states
//! its length, Ogg marks its last page, and MP3 and AAC come in frames. Any other format, or one that stops making
//! sense, is taken for whole.

use crate::json::Nesting;

/// Enough for the header of an Ogg page, which is the longest.
const LONGEST_HEADER: usize = 27 + 255;

#[derive(Debug)]
pub enum RawCheck {
    Json(Nesting),
    Audio(AudioCheck),
}

impl RawCheck {
    /// For a body whose first bytes are `start`. They must be pushed too.
    pub fn of(start: &[u8]) -> Self {
        let is_text = start.iter().take(8).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        match start.trim_ascii_start() {
            // Samples may begin with a bracket too.
            [b'[' | b'{', rest @ ..]
                if matches!(rest.trim_ascii_start(), [] | [b'{' | b'"', ..]) && is_text =>
            {
                Self::Json(Nesting::default())
            }
            _ => Self::Audio(AudioCheck::default()),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match self {
            Self::Json(nesting) => bytes.iter().for_each(|&byte| nesting.push(byte)),
            Self::Audio(audio) => audio.push(bytes),
        }
    }

    /// Whether more is due, if the body ends here.
    pub fn is_cut(&self) -> bool {
        match self {
            Self::Json(nesting) => nesting.is_open(),
            Self::Audio(audio) => audio.is_cut(),
        }
    }
}

/// Follows the headers of one body, and skips what is between them.
#[derive(Debug, Default)]
pub struct AudioCheck {
    header: Vec<u8>,
    /// What is left of the present part.
    left: u64,
    /// One frame may be chance. Two are audio.
    frames: u32,
    is_sure: bool,
    is_unknown: bool,
    needs_last_page: bool,
}

enum Header {
    Incomplete,
    Unknown,
    /// It starts a part of this many bytes in all.
    Of(u64),
}

impl AudioCheck {
    fn push(&mut self, mut bytes: &[u8]) {
        while !self.is_unknown {
            let skipped = self.left.min(bytes.len() as u64);
            self.left -= skipped;
            let Some((&byte, rest)) = bytes[skipped as usize..].split_first() else { return };
            self.header.push(byte);
            bytes = rest;
            match self.read_header() {
                Header::Incomplete if self.header.len() < LONGEST_HEADER => {}
                Header::Of(length) if length >= self.header.len() as u64 => {
                    self.left = length - self.header.len() as u64;
                    self.header.clear();
                }
                _ => self.is_unknown = true,
            }
        }
    }

    fn is_cut(&self) -> bool {
        let is_known = !self.is_unknown && (self.is_sure || self.frames >= 2);
        is_known && (self.left > 0 || !self.header.is_empty() || self.needs_last_page)
    }

    fn read_header(&mut self) -> Header {
        match self.header[..] {
            [b'R', b'I', b'F', b'F', a, b, c, d, b'W', b'A', b'V', b'E', b'f', b'm', b't', b' '] => {
                self.is_sure = true;
                // A server that streams does not know the length, and gives none or a huge one.
                match u32::from_le_bytes([a, b, c, d]) {
                    length @ 40..0x7fff_0000 => Header::Of(u64::from(length) + 8),
                    _ => Header::Unknown,
                }
            }
            [b'O', b'g', b'g', b'S', 0, flags, ref rest @ ..] => match rest.get(20..) {
                Some([count, lengths @ ..]) if lengths.len() == usize::from(*count) => {
                    (self.frames, self.needs_last_page) = (self.frames + 1, flags & 4 == 0);
                    Header::Of(self.header.len() as u64 + lengths.iter().copied().map(u64::from).sum::<u64>())
                }
                _ => Header::Incomplete,
            },
            [b'I', b'D', b'3', 2..=4, _, _, a, b, c, d] => {
                Header::Of(10 + [a, b, c, d].into_iter().fold(0, |sum, part| sum << 7 | u64::from(part)))
            }
            // AAC in ADTS.
            [0xff, 0xf0 | 0xf1 | 0xf8 | 0xf9, _, a, b, c] => {
                self.frames += 1;
                Header::Of(u64::from(a & 3) << 11 | u64::from(b) << 3 | u64::from(c >> 5))
            }
            [0xff, version @ (0xe2 | 0xe3 | 0xf2 | 0xf3 | 0xfa | 0xfb), rates] => {
                self.frames += 1;
                mp3_frame(version, rates).map_or(Header::Unknown, Header::Of)
            }
            _ if self.header.len() < 16 && b"RIO\xff".contains(&self.header[0]) => Header::Incomplete,
            _ => Header::Unknown,
        }
    }
}

/// The length of a Layer III frame, from the second and third bytes of its header.
fn mp3_frame(version: u8, rates: u8) -> Option<u64> {
    const FIRST: [u64; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
    const LATER: [u64; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    let (kilobits, samples, divisor) = match version >> 3 & 3 {
        3 => (FIRST, 1152, 1),
        2 => (LATER, 576, 2),
        _ => (LATER, 576, 4),
    };
    let kilobits = kilobits.get(usize::from(rates >> 4).checked_sub(1)?)?;
    let hertz = [44_100, 48_000, 32_000].get(usize::from(rates >> 2 & 3))? / divisor;
    Some(samples * kilobits * 125 / hertz + u64::from(rates >> 1 & 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_cut(body: &[u8]) -> bool {
        let mut check = RawCheck::of(body);
        body.chunks(7).for_each(|chunk| check.push(chunk));
        check.is_cut()
    }

    fn part(header: &[u8], length: usize) -> Vec<u8> {
        [header, &vec![0; length - header.len()]].concat()
    }

    #[test]
    fn a_cut_is_seen_in_each_format_that_can_show_one() {
        let page =
            |flags| part(&[&part(&[b'O', b'g', b'g', b'S', 0, flags], 26)[..], &[2, 60, 11]].concat(), 100);
        for (whole, cut_at) in [
            (br#"[{"a":"]"},{"a":2}]"#.to_vec(), 10),
            (part(b"RIFF\x5c\0\0\0WAVEfmt ", 100), 99),
            ([page(2), page(0), page(4)].concat(), 200),
            ([part(b"ID3\x04\0\0\0\0\0\x05", 15), part(b"\xff\xfb\x90", 417).repeat(3)].concat(), 1000),
            (part(b"\xff\xf3\xc4", 384).repeat(3), 769),
            (part(b"\xff\xf1\x50\x80\x0c\x9f", 100).repeat(3), 250),
        ] {
            assert_eq!((is_cut(&whole), is_cut(&whole[..cut_at])), (false, true), "{:x?}", &whole[..4]);
        }
        for unknown in [
            &b"RIFF\xff\xff\xff\xffWAVEfmt abc"[..],
            b"fLaC",
            b"\xff\xfb\x90 samples",
            b"ID3",
            &[7; 900],
            b"{\x80\x03",
        ] {
            assert!(!is_cut(unknown));
        }
    }
}
