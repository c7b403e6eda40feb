//! The error type that every failed call returns, and its classification.

mod config;
mod kind;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use config::ConfigError;
pub use kind::{ErrorKind, Recovery};

type Cause = dyn std::error::Error + Send + Sync;

/// A failed call. It is one pointer wide and cheap to clone.
///
/// `Display` includes the provider's message. `Debug` and [`summary`](Self::summary) leave that and the body
/// out, because providers echo keys and prompts.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Error, ErrorKind};
/// use std::time::Duration;
///
/// let error = Error::new(ErrorKind::RateLimited, "slow down").with_retry_after(Duration::from_secs(2));
/// assert!(error.is_retryable());
/// assert_eq!(error.to_string(), "rate_limited: slow down");
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<Arc<Cause>>,
    status: Option<u16>,
    retry_after: Option<Duration>,
    attempts: u32,
    unsent: bool,
    /// What went wrong at each deployment, if several failed.
    failures: Option<Box<str>>,
    culprit: Culprit,
    /// The provider has said not to repeat the call.
    forbids_retry: bool,
    /// The request cannot be put into the form that this deployment takes. Another may take it.
    skips_deployment: bool,
    #[cfg(feature = "http")]
    reply: Option<Reply>,
}

/// Whose fault a failed attempt is. Only the provider's own failures count against its health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// The provider, or the network on the way to it.
    Provider,
    /// A pooled connection had died while it was idle. The call is repeated at once.
    StaleConnection,
    /// This process lacks something, such as a file descriptor.
    Host,
    /// The request's client is over a limit of its own.
    Client,
    /// The model gave an empty answer, which another try may not. The provider itself is working.
    Model,
    /// The provider has no room in its flex tier. Its other tiers may have.
    FlexTier,
}

/// Lets a transport say that `error` is not the provider's fault.
pub fn blame(error: Error, culprit: Culprit) -> Error {
    error.edit(|inner| inner.culprit = culprit)
}

/// What the provider sent, kept so that it can be passed on unchanged.
#[cfg(feature = "http")]
#[derive(Clone)]
pub struct Reply {
    pub headers: http::HeaderMap,
    pub body: bytes::Bytes,
    /// The whole stream event whose data the body is.
    pub event: Option<bytes::Bytes>,
}

impl Error {
    /// An error of a known kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into().into(),
            source: None,
            status: None,
            retry_after: None,
            attempts: 0,
            unsent: false,
            failures: None,
            culprit: Culprit::Provider,
            forbids_retry: false,
            skips_deployment: false,
            #[cfg(feature = "http")]
            reply: None,
        }))
    }

    /// Wraps any error as [`ErrorKind::Other`], which is never retried.
    pub fn other(error: impl Into<Box<Cause>>) -> Self {
        let error = error.into();
        Self::new(ErrorKind::Other, error.to_string()).with_source(error)
    }

    /// Sets the least time to wait before calling again.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        self.edit(|inner| inner.retry_after = Some(wait))
    }

    /// Sets the HTTP status of the reply.
    #[must_use]
    pub fn with_status(self, status: u16) -> Self {
        self.edit(|inner| inner.status = Some(status))
    }

    /// Keeps the underlying error, for [`source`](std::error::Error::source).
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<Cause>>) -> Self {
        self.edit(|inner| inner.source = Some(source.into().into()))
    }

    /// Marks the request as never sent, as after a failed connect. Repeating it then costs nothing, and is safe
    /// even if it has side effects.
    #[must_use]
    pub fn unsent(self) -> Self {
        self.edit(|inner| inner.unsent = true)
    }

    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call may succeed shortly.
    pub fn is_retryable(&self) -> bool {
        self.0.kind.is_retryable() && !self.0.forbids_retry
    }

    /// Whether it is certain that the last attempt was never sent.
    pub fn is_unsent(&self) -> bool {
        self.0.unsent
    }

    /// The message, which is the provider's own if it sent one.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The least time to wait before calling again, if one is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The HTTP status of the reply, which is 200 for an error that came inside a success.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The body of the provider's reply.
    #[cfg(feature = "http")]
    pub fn body(&self) -> Option<&[u8]> {
        self.0.reply.as_ref().map(|reply| &reply.body[..])
    }

    /// How many calls were made before giving up.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// The cause in a few words that are safe to log: nothing in it was written by the provider.
    pub fn summary(&self) -> Cow<'_, str> {
        #[cfg(feature = "http")]
        if let (Some(_), Some(status)) = (&self.0.reply, self.0.status) {
            return match status {
                200..300 => format!("a failure inside HTTP {status}").into(),
                _ => format!("HTTP {status}").into(),
            };
        }
        Cow::Borrowed(&self.0.message)
    }

    /// The wait that the provider asked for. A wait of zero is ignored, because it would cause a busy loop.
    #[doc(hidden)]
    pub fn named_wait(&self) -> Option<Duration> {
        self.0.retry_after.filter(|wait| !wait.is_zero())
    }

    #[doc(hidden)]
    pub fn failures(&self) -> Option<&str> {
        self.0.failures.as_deref()
    }

    pub(crate) fn with_failures(self, failures: String) -> Self {
        self.edit(|inner| inner.failures = Some(failures.into()))
    }

    #[doc(hidden)]
    pub fn culprit(&self) -> Culprit {
        self.0.culprit
    }

    #[doc(hidden)]
    pub fn skipping_deployment(self) -> Self {
        self.edit(|inner| inner.skips_deployment = true)
    }

    pub(crate) fn skips_deployment(&self) -> bool {
        self.0.skips_deployment
    }

    #[doc(hidden)]
    pub fn allows_fallback(&self) -> bool {
        self.0.skips_deployment || self.0.kind.allows_fallback()
    }

    #[doc(hidden)]
    pub fn forbidding_retry(self) -> Self {
        self.edit(|inner| inner.forbids_retry = true)
    }

    #[doc(hidden)]
    pub fn with_attempts(self, attempts: u32) -> Self {
        self.edit(|inner| inner.attempts = attempts)
    }

    #[cfg(feature = "http")]
    #[doc(hidden)]
    pub fn with_reply(self, headers: http::HeaderMap, body: bytes::Bytes) -> Self {
        let reply = Reply { headers, body, event: None };
        self.edit(|inner| inner.reply = Some(reply))
    }

    #[cfg(feature = "http")]
    #[doc(hidden)]
    pub fn with_event(self, event: Option<bytes::Bytes>) -> Self {
        let event = event.map(crate::secrets::blank);
        self.edit(|inner| inner.reply.iter_mut().for_each(|reply| reply.event.clone_from(&event)))
    }

    #[cfg(feature = "http")]
    #[doc(hidden)]
    pub fn reply(&self) -> Option<&Reply> {
        self.0.reply.as_ref()
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.kind {
            ErrorKind::Other => f.write_str(&self.0.message),
            kind => write!(f, "{kind}: {}", self.0.message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("summary", &self.summary())
            .field("status", &self.0.status)
            .field("retry_after", &self.0.retry_after)
            .field("attempts", &self.0.attempts)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
