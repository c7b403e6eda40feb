//! A request's body that is read from a file as it is sent.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

const PIECE: u64 = 64 << 10;

/// Clones share the file, and each has its own place in it.
#[derive(Clone)]
pub(crate) struct FileBody {
    file: Arc<Mutex<File>>,
    at: u64,
    length: u64,
}

impl FileBody {
    pub(crate) fn new(file: File, length: u64) -> Self {
        Self { file: Arc::new(Mutex::new(file)), at: 0, length }
    }

    pub(crate) fn left(&self) -> usize {
        (self.length - self.at) as usize
    }
}

impl Iterator for FileBody {
    type Item = Bytes;

    /// If the file cannot be read, the body ends short of its stated length, which fails the request.
    fn next(&mut self) -> Option<Bytes> {
        let mut piece = vec![0; PIECE.min(self.length - self.at) as usize];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.at)).ok()?;
        file.read_exact(&mut piece).ok()?;
        self.at += piece.len() as u64;
        (!piece.is_empty()).then(|| piece.into())
    }
}
