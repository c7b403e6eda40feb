//! The trait through which the router sends a request to a provider.

use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};

use super::Body;
use crate::file_body::FileBody;
use crate::memory::MemoryBudget;
use evenkeel_core::Error;

/// The future that a [`Transport`] returns.
pub type Sending<'a> = Pin<Box<dyn Future<Output = Result<Response<Body>, Error>> + Send + 'a>>;

/// Carries one request to a provider: a real HTTP client, or a stand-in for tests.
pub trait Transport: Send + Sync + 'static {
    /// Sends `request`, whose URI is absolute, and resolves when the reply's headers arrive.
    ///
    /// It must not retry, follow redirects or time out, except while connecting. A broken connection is
    /// [`ErrorKind::Network`](evenkeel_core::ErrorKind::Network), marked [`unsent`](Error::unsent) if the request
    /// never left. Dropping the future or the body must hang up.
    fn send(&self, request: Request<Payload>) -> Sending<'_>;
}

/// The body of a request to a provider. Cloning it copies no bytes.
#[derive(Clone)]
pub struct Payload {
    /// The caller's bytes before the model's name, the new name, and the rest.
    pub(super) pieces: [Bytes; 3],
    /// What follows them.
    file: Option<Box<FileBody>>,
    replayable: bool,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) needs_new_connection: bool,
}

impl Payload {
    /// A body in one piece.
    pub fn new(bytes: Bytes, replayable: bool) -> Self {
        Self::spliced([bytes, Bytes::new(), Bytes::new()], replayable)
    }

    /// A body that is never held in memory, for a request that must not be sent twice.
    #[doc(hidden)]
    pub fn from_file(file: std::fs::File) -> std::io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file: Some(Box::new(FileBody::new(file, length))), ..Self::new(Bytes::new(), false) })
    }

    pub(super) fn spliced(pieces: [Bytes; 3], replayable: bool) -> Self {
        Self { pieces, file: None, replayable, connect_timeout: None, needs_new_connection: false }
    }

    /// Whether the request has no side effects, so that it may be sent again if a pooled connection turns
    /// out to be dead.
    pub fn is_replayable(&self) -> bool {
        self.replayable
    }

    /// Set when another deployment could have the call: a transport that has no connection after this long should
    /// give up with an [`unsent`](Error::unsent) error.
    pub fn connect_timeout(&self) -> Option<Duration> {
        self.connect_timeout
    }

    /// Whether an earlier attempt of this request has had no reply. The connection may be at fault, so a transport
    /// should open a new one.
    pub fn needs_new_connection(&self) -> bool {
        self.needs_new_connection
    }

    /// The whole body. This copies only if the model's name was replaced.
    pub fn into_bytes(self) -> Bytes {
        if let Some(file) = self.file {
            return file.flatten().collect();
        }
        match self.pieces {
            [whole, name, rest] if name.is_empty() && rest.is_empty() => whole,
            pieces => pieces.concat().into(),
        }
    }

    /// As [`into_bytes`](Self::into_bytes), with any copy counted.
    pub(crate) fn joined(&self, memory: &Arc<MemoryBudget>) -> Result<Bytes, Error> {
        match &self.pieces {
            [whole, name, rest] if name.is_empty() && rest.is_empty() => Ok(whole.clone()),
            pieces => memory.count(pieces.concat()),
        }
    }

    /// Takes an edited body, of which only the first and last pieces are copies and so are counted.
    pub(crate) fn set_pieces(
        &mut self,
        [before, shared, after]: [Bytes; 3],
        memory: &Arc<MemoryBudget>,
    ) -> Result<(), Error> {
        self.pieces = [memory.count(before.into())?, shared, memory.count(after.into())?];
        Ok(())
    }

    fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.file.as_ref().map_or(0, |file| file.left())
    }
}

impl http_body::Body for Payload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Self { pieces, file, .. } = self.get_mut();
        let next = pieces.iter_mut().find(|piece| !piece.is_empty()).map(std::mem::take);
        Poll::Ready(next.or_else(|| file.as_mut()?.next()).map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("bytes", &self.len()).finish_non_exhaustive()
    }
}
