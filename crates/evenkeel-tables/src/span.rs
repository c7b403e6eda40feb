//! A stretch of a file, which any number of readers can share.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};

/// Reading moves its start.
#[derive(Clone)]
pub struct Span {
    file: Arc<Mutex<File>>,
    start: u64,
    end: u64,
}

impl Span {
    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { start: 0, end: file.metadata()?.len(), file: Arc::new(Mutex::new(file)) })
    }

    /// It is cut short where this span ends.
    pub fn slice(&self, offset: u64, length: u64) -> Self {
        let start = self.start.saturating_add(offset).min(self.end);
        Self { file: self.file.clone(), start, end: start.saturating_add(length).min(self.end) }
    }

    /// Takes the first `length` bytes off.
    pub fn split_to(&mut self, length: u64) -> Self {
        let first = self.slice(0, length);
        self.start = first.end;
        first
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.len().min(buffer.len() as u64) as usize;
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.start))?;
        let count = file.read(&mut buffer[..most])?;
        self.start += count as u64;
        Ok(count)
    }
}

impl Length for Span {
    fn len(&self) -> u64 {
        self.end - self.start
    }
}

impl ChunkReader for Span {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.slice(start, u64::MAX)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut span = self.slice(start, length as u64);
        if span.len() < length as u64 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        span.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
