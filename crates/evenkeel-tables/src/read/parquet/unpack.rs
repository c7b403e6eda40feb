//! Decompresses a page of any size in little memory.
//!
//! Parquet uses the block forms of Snappy and LZ4, which their crates decode only from one whole buffer into another.

use std::io::{self, BufRead, BufReader, Read, Write};

use parquet::basic::Compression;

/// How far back a copy may reach. The usual encoders reach 64 KiB.
const REACH: usize = 4 << 20;
const STEP: usize = 64 << 10;

pub fn is_supported(compression: Compression) -> bool {
    !matches!(compression, Compression::LZO | Compression::LZ4)
}

/// Fails unless the `input` unpacks to `size` bytes.
pub fn unpack(
    compression: Compression,
    input: impl Read,
    size: u64,
    output: &mut impl Write,
) -> io::Result<()> {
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
struct Window<W> {
    recent: Vec<u8>,
    /// The bytes that are still to come.
    left: u64,
    output: W,
}

impl<W: Write> Window<W> {
    fn literal(&mut self, input: &mut impl Read, length: u64) -> io::Result<()> {
        self.grow(length, STEP, |recent, count| {
            let start = recent.len();
            recent.resize(start + count, 0);
            input.read_exact(&mut recent[start..])
        })
    }

    /// A copy may be longer than its `distance`, and then repeats itself.
    fn copy(&mut self, distance: u64, length: u64) -> io::Result<()> {
        if !(1..=self.recent.len().min(REACH) as u64).contains(&distance) {
            return Err(damaged());
        }
        self.grow(length, distance as usize, |recent, count| {
            let start = recent.len() - distance as usize;
            recent.extend_from_within(start..start + count);
            Ok(())
        })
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
            if self.recent.len() > REACH * 3 / 2 {
                let old = self.recent.len() - REACH;
                self.output.write_all(&self.recent[..old])?;
                self.recent.drain(..old);
            }
        }
        Ok(())
    }
}

fn snappy(input: &mut impl BufRead, window: &mut Window<impl Write>) -> io::Result<()> {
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

fn lz4<R: BufRead>(input: &mut R, window: &mut Window<impl Write>) -> io::Result<()> {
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
