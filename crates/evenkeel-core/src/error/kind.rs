//! The kinds of failure, and what each one allows.

use std::fmt;

/// Why a call failed. Retry, the breaker, the router and accounting all decide from this.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::ErrorKind;
///
/// assert!(ErrorKind::Overloaded.is_retryable());
/// assert_eq!(ErrorKind::QuotaExhausted.as_str(), "quota_exhausted");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Too many requests or tokens for now.
    RateLimited,
    /// The provider has no capacity, whatever the caller's own limits.
    Overloaded,
    /// The provider failed.
    ServerError,
    /// No answer came in time.
    Timeout,
    /// The connection could not be made, or broke.
    Network,
    /// The reply is not a whole answer: empty, garbled, cut short or failing validation.
    InvalidResponse,
    /// No credit is left, or a limit that lasts hours or more is spent.
    QuotaExhausted,
    /// The prompt does not fit the model's context window.
    ContextLength,
    /// The request is larger than a limit will ever allow.
    RequestTooLarge,
    /// The key is missing, wrong or not allowed to do this.
    Auth,
    /// The model is unknown, or no route serves it.
    ModelNotFound,
    /// A content policy refused the request.
    ContentFiltered,
    /// The request is wrong, and would be anywhere.
    InvalidRequest,
    /// The breaker is open, so nothing was sent.
    CircuitOpen,
    /// Too many calls are waiting, so nothing was sent.
    QueueFull,
    /// The spend limit is reached, so nothing was sent.
    BudgetExceeded,
    /// Any other error, wrapped by [`Error::other`](crate::Error::other).
    Other,
}

impl ErrorKind {
    /// The name used in headers, logs, metrics and dead letters.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::ServerError => "server_error",
            Self::Timeout => "timeout",
            Self::Network => "network",
            Self::InvalidResponse => "invalid_response",
            Self::QuotaExhausted => "quota_exhausted",
            Self::ContextLength => "context_length",
            Self::RequestTooLarge => "request_too_large",
            Self::Auth => "auth",
            Self::ModelNotFound => "model_not_found",
            Self::ContentFiltered => "content_filtered",
            Self::InvalidRequest => "invalid_request",
            Self::CircuitOpen => "circuit_open",
            Self::QueueFull => "queue_full",
            Self::BudgetExceeded => "budget_exceeded",
            Self::Other => "other",
        }
    }

    /// The kind that [`as_str`](Self::as_str) gives this name, as in the header `x-evenkeel-error`.
    pub fn from_name(name: &str) -> Option<Self> {
        use ErrorKind::*;
        #[rustfmt::skip]
        let all = [
            RateLimited, Overloaded, ServerError, Timeout, Network, InvalidResponse, QuotaExhausted, ContextLength,
            RequestTooLarge, Auth, ModelNotFound, ContentFiltered, InvalidRequest, CircuitOpen, QueueFull,
            BudgetExceeded, Other,
        ];
        all.into_iter().find(|kind| kind.as_str() == name)
    }

    /// Whether the same call to the same deployment may succeed shortly.
    pub const fn is_retryable(self) -> bool {
        use ErrorKind::*;
        matches!(self, RateLimited | Overloaded | ServerError | Timeout | Network | InvalidResponse)
    }

    /// Whether another deployment may succeed where this one failed.
    pub const fn allows_fallback(self) -> bool {
        use ErrorKind::*;
        !matches!(self, ContentFiltered | InvalidRequest | BudgetExceeded | Other)
    }

    /// The HTTP status that stands for this kind when the provider gave none that does.
    #[doc(hidden)]
    pub const fn status(self) -> u16 {
        use ErrorKind::*;
        match self {
            RateLimited | QuotaExhausted | QueueFull | BudgetExceeded => 429,
            Overloaded | CircuitOpen => 503,
            ServerError | Network | InvalidResponse => 502,
            Timeout => 504,
            ContextLength | ContentFiltered | InvalidRequest => 400,
            RequestTooLarge => 413,
            Auth => 401,
            ModelNotFound => 404,
            Other => 500,
        }
    }
}

/// Whether a failure will pass, and what it takes. The cache, `respond-async`, the batch worker and the choice
/// among a route's failures all decide from this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// This attempt went wrong, and the next may not.
    NextAttempt,
    /// The call was turned away unread, because there is no room for it just now.
    WhenThereIsRoom,
    /// The provider's quota has to reset, or someone has to add credit.
    WhenQuotaResets,
    /// The spend limit has to start its next period, or be raised.
    WhenBudgetResets,
    /// Someone has to correct a key or a model's name.
    WhenReconfigured,
    /// The same request will always fail.
    Never,
}

impl Recovery {
    /// What it takes for a failure of this kind to pass.
    pub const fn of(kind: ErrorKind) -> Self {
        use ErrorKind::*;
        match kind {
            ServerError | Timeout | Network | InvalidResponse => Self::NextAttempt,
            RateLimited | Overloaded | CircuitOpen | QueueFull => Self::WhenThereIsRoom,
            QuotaExhausted => Self::WhenQuotaResets,
            BudgetExceeded => Self::WhenBudgetResets,
            Auth | ModelNotFound => Self::WhenReconfigured,
            ContextLength | RequestTooLarge | ContentFiltered | InvalidRequest | Other => Self::Never,
        }
    }

    /// Whether waiting can be enough.
    pub const fn comes_with_time(self) -> bool {
        !matches!(self, Self::WhenReconfigured | Self::Never)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
