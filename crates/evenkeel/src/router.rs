//! An HTTP request in and a response out, over any [`Transport`].
//!
//! A [`Router`] is the whole engine for callers that speak a provider's HTTP API. The gateway, the adapters, the
//! batch runner and the simulator are each one of these. It passes bytes through, and never fails: an error is a
//! response in the caller's own dialect, with the [`Error`](crate::Error) in its extensions.
//!
//! ```
//! use evenkeel::Pipeline;
//! use evenkeel::router::{Body, Deployment, Payload, Route, Router, Sending, Transport};
//! use http::{Request, Response};
//!
//! struct Canned;
//!
//! impl Transport for Canned {
//!     fn send(&self, request: Request<Payload>) -> Sending<'_> {
//!         let (status, body) = match request.uri().host() {
//!             Some("main.example") => (402, r#"{"error":{"message":"Insufficient balance"}}"#),
//!             _ => (200, r#"{"choices":[{"message":{"content":"Hello"}}]}"#),
//!         };
//!         let response = Response::builder().status(status).body(Body::from(body.to_owned()));
//!         Box::pin(async { response.map_err(evenkeel::Error::other) })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::builder()
//!     .deployment(Deployment::new("https://main.example/v1", Pipeline::builder("main")))
//!     .deployment(Deployment::new("https://spare.example/v1", Pipeline::builder("spare")).model("small"))
//!     .route(Route::new("*", ["main", "spare"]))
//!     .build(Canned)?;
//! let response = router.call(Request::post("/v1/chat/completions").body(r#"{"model":"large"}"#.into())?).await;
//! assert_eq!(response.headers()["x-evenkeel-deployment"], "spare");
//! # Ok(()) }
//! ```

pub use evenkeel_router::{
    Api, Body, Cache, Cloud, Commit, Deployment, Member, NamedClient, Overrides, Payload, ResumeWith, Route,
    Router, RouterBuilder, Sending, SignIn, Transport,
};
