//! Puts evenkeel under the HTTP client that a program already has.
//!
//! An [`Adapter`] is a [`Router`](evenkeel::router::Router) that sends through your client, so calls get all that
//! the gateway gives them: failures classified, retries, a breaker, pacing by the provider's rate-limit headers
//! and guarded streams.
//!
//! | Feature | Use |
//! |---|---|
//! | `async-openai-0-43` | `Client::new().with_http_service(OpenAiService::default())` |
//! | `reqwest-middleware-0-5` | `ClientBuilder::new(client).with(Adapter::default())` |
//! | `tower-0-5` | `ServiceBuilder::new().layer(Adapter::default())` |
//!
//! A call that fails for good is a response, as it would be from the gateway: the provider's own if there is one,
//! with `x-evenkeel-*` headers and the [`Error`](evenkeel::Error) in its extensions. The body of a stream that is
//! cut ends with an error. [`find_error`] gives the kind of any error that a client returns.
//!
//! Add no other retry layer, or the attempts multiply. A request's body is held in memory so that it can be sent
//! again, up to 512 MiB.
#![cfg_attr(
    not(any(feature = "async-openai-0-43", feature = "reqwest-middleware-0-5", feature = "tower-0-5")),
    allow(dead_code, reason = "each feature brings a caller")
)]

mod adapter;
#[cfg(feature = "async-openai-0-43")]
pub mod async_openai_0_43;
mod find;
#[cfg(any(feature = "async-openai-0-43", feature = "reqwest-middleware-0-5"))]
mod reqwest_0_13;
#[cfg(feature = "reqwest-middleware-0-5")]
pub mod reqwest_middleware_0_5;
#[cfg(feature = "tower-0-5")]
pub mod tower_0_5;

pub use adapter::Adapter;
pub use find::find_error;
