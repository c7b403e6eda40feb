//! Decompresses a page of any size in little memory.
//!
//! Parquet uses the block forms of Snappy and LZ4, which their crates decode only from one whole buffer into another.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};

use parquet::basic::Compression;

/// How much of the output stays in memory. The usual encoders copy from no further back.
const REACH: usize = 64 << 10;
const STEP: usize = 64 << 10;

pub fn is_supported(compression: Compression) -> bool {
    !matches!(compression, Compression::LZO | Compression::LZ4)
}

/// Fails unless the `input` unpacks to `size` bytes.
pub fn unpack(compression: Compression, input: impl Read, size: u64, output: &mut File) -> io::Result<()> {
    let mut input = BufReader::with_capacity(STEP, input);
    let mut window = Window { recent: Vec::new(), left: size, output };
    match compression {
        _ if size == 0 => {}
        Compression::SNAPPY => snappy(&mut input, &mut window)?,
        Compression::LZ4_RAW => lz4(&mut input, &mut window)?,
        Compression::GZIP(_) => window.literal(&mut flate2::bufread::MultiGzDecoder::new(input), size)?,
        Compression::BROTLI(_) => window.literal(&mut brotli::Decompressor::new(input, STEP), size)?,
        Compression::ZSTD(_) => window.literal(&mut zstd::Decoder::with_buffer(input)?, size)?,
        _ => window.literal(&mut input, size)?,
    }
    window.output.write_all(&window.recent)
}

/// The end of the output so far.
struct Window<'a> {
    recent: Vec<u8>,
    /// The bytes that are still to come.
    left: u64,
    output: &'a mut File,
}

impl Window<'_> {
    fn literal(&mut self, input: &mut impl Read, length: u64) -> io::Result<()> {
        self.grow(length, STEP, |recent, count| {
            let start = recent.len();
            recent.resize(start + count, 0);
            input.read_exact(&mut recent[start..])
        })
    }

    /// A copy may be longer than its `distance`, and then repeats itself.
    fn copy(&mut self, distance: u64, length: u64) -> io::Result<()> {
        if distance == 0 {
            return Err(damaged());
        }
        if distance > REACH.min(self.recent.len()) as u64 {
            return self.copy_from_afar(distance, length);
        }
        self.grow(length, distance as usize, |recent, count| {
            let start = recent.len() - distance as usize;
            recent.extend_from_within(start..start + count);
            Ok(())
        })
    }

    /// Only Snappy reaches so far, and its copies are much shorter than their distance.
    fn copy_from_afar(&mut self, distance: u64, length: u64) -> io::Result<()> {
        let written = self.output.stream_position()?;
        let start = (written + self.recent.len() as u64).checked_sub(distance).ok_or_else(damaged)?;
        let mut bytes = Vec::new();
        self.output.seek(SeekFrom::Start(start.min(written)))?;
        let recent = &self.recent[start.saturating_sub(written) as usize..];
        (&*self.output).chain(recent).take(length.min(REACH as u64)).read_to_end(&mut bytes)?;
        self.output.seek(SeekFrom::End(0))?;
        self.literal(&mut &bytes[..], length)
    }

    /// Has `add` append `length` bytes, at most a `step` at a time.
    fn grow(
        &mut self,
        mut length: u64,
        step: usize,
        mut add: impl FnMut(&mut Vec<u8>, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        self.left = self.left.checked_sub(length).ok_or_else(damaged)?;
        while length > 0 {
            let count = length.min(step as u64);
            add(&mut self.recent, count as usize)?;
            length -= count;
            if self.recent.len() > REACH * 8 {
                let old = self.recent.len() - REACH;
                self.output.write_all(&self.recent[..old])?;
                self.recent.drain(..old);
            }
        }
        Ok(())
    }
}

fn snappy(input: &mut impl BufRead, window: &mut Window<'_>) -> io::Result<()> {
    varint(input)?;
    while window.left > 0 {
        let tag = number(input, 1)?;
        let rest = tag >> 2;
        match tag & 3 {
            0 => {
                let length = if rest < 60 { rest } else { number(input, rest as usize - 59)? };
                window.literal(input, length + 1)?;
            }
            1 => window.copy((tag >> 5) << 8 | number(input, 1)?, (rest & 7) + 4)?,
            2 => window.copy(number(input, 2)?, rest + 1)?,
            _ => window.copy(number(input, 4)?, rest + 1)?,
        }
    }
    Ok(())
}

fn lz4<R: BufRead>(input: &mut R, window: &mut Window<'_>) -> io::Result<()> {
    let length = |input: &mut R, first: u64| {
        let mut length = first;
        let mut goes_on = first == 15;
        while goes_on {
            let more = number(input, 1)?;
            length += more;
            goes_on = more == 255;
        }
        io::Result::Ok(length)
    };
    loop {
        let token = number(input, 1)?;
        let literal = length(input, token >> 4)?;
        window.literal(input, literal)?;
        if window.left == 0 {
            return Ok(());
        }
        let distance = number(input, 2)?;
        window.copy(distance, length(input, token & 15)? + 4)?;
    }
}

/// Of up to eight `bytes`, the lowest first.
pub fn number(input: &mut impl Read, bytes: usize) -> io::Result<u64> {
    let mut number = [0; 8];
    input.read_exact(&mut number[..bytes])?;
    Ok(u64::from_le_bytes(number))
}

pub fn varint(input: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = number(input, 1)?;
        value |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged())
}

pub fn damaged() -> io::Error {
    io::Error::other("a page does not match its header")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Go's encoder writes such copies, and the one that the other tests use does not.
    #[test]
    fn a_snappy_copy_can_reach_back_to_the_start_of_a_large_page() {
        let mut expected: Vec<u8> = (0..1_000_000_u32).map(|number| (number % 251) as u8).collect();
        let mut packed = [&[0, 63 << 2][..], &999_999_u32.to_le_bytes(), &expected].concat();
        for distance in [1_000_000_u32, 500_000, 70_000, 3] {
            packed.push(9 << 2 | 3);
            packed.extend(distance.to_le_bytes());
            (0..10).for_each(|_| expected.push(expected[expected.len() - distance as usize]));
        }
        let (mut file, mut unpacked) = (tempfile::tempfile().unwrap(), Vec::new());
        unpack(Compression::SNAPPY, &packed[..], expected.len() as u64, &mut file).unwrap();
        file.rewind().unwrap();
        file.read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == expected);
    }
}
