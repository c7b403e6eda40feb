//! Gets evenkeel's own error back out of a client's.

use evenkeel::Error;

use crate::adapter::causes;

/// The failure behind an error that came through an adapter: from reqwest, reqwest-middleware, async-openai or tower.
/// `None` if the error is the client's own, as for a reply that does not fit your type.
///
/// ```
/// use evenkeel::ErrorKind;
///
/// fn is_out_of_credit(error: &(dyn std::error::Error + 'static)) -> bool {
///     evenkeel_adapters::find_error(error).is_some_and(|error| error.kind() == ErrorKind::QuotaExhausted)
/// }
/// ```
pub fn find_error(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    causes(error).find_map(|cause| {
        #[cfg(feature = "async-openai-0-43")]
        if let Some(error) = cause.downcast_ref() {
            return crate::async_openai_0_43::find_error(error);
        }
        // Its `source` skips the error that it wraps.
        #[cfg(feature = "reqwest-middleware-0-5")]
        if let Some(reqwest_middleware::Error::Middleware(error)) = cause.downcast_ref() {
            return error.downcast_ref().cloned();
        }
        cause.downcast_ref().cloned()
    })
}
