//! Signs in to clouds: SigV4 for Bedrock, and bearer tokens for Vertex and Azure.
//!
//! Each cloud's file finds its credentials, `cache` keeps them fresh, and `context` is their only way to the
//! environment, the disk and the network.

mod aws;
mod azure;
mod cache;
mod context;
mod crypto;
mod google;
mod managed_identity;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use evenkeel::router::{Body, Payload, Transport};
use evenkeel::{Error, ErrorKind};
use evenkeel_core::secrets::Secret;
use evenkeel_router::{Cloud, SignIn};
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode};
use parking_lot::Mutex;
use reqsign_core::{Context, Env};

use cache::Cache;

/// Holds the credentials of every cloud.
pub struct Signer {
    context: Context,
    aws: Arc<Cache<reqsign_aws_v4::Credential>>,
    google: Arc<Cache<google::Token>>,
    /// A token is good for one resource.
    azure: Mutex<HashMap<&'static str, Arc<Cache<HeaderValue>>>>,
}

impl Signer {
    pub fn new(env: impl Env) -> Self {
        Self {
            context: context::offline(env),
            aws: Cache::new("AWS"),
            google: Cache::new("Google Cloud"),
            azure: Mutex::default(),
        }
    }

    /// Signs `request` and sends it over `for_call`. Any credentials are fetched over `for_tokens`.
    pub async fn send(
        &self,
        sign_in: SignIn,
        mut request: Request<Payload>,
        for_call: &impl Transport,
        for_tokens: Arc<dyn Transport>,
    ) -> Result<Response<Body>, Error> {
        let context = self.context.clone();
        match sign_in.cloud {
            Cloud::Bedrock => {
                let scope = aws::Scope::of(request.uri(), sign_in.region.as_deref(), &context)
                    .map_err(|cause| cannot_sign_in("AWS", cause))?;
                let keys = self.aws.get(context::online(context, for_tokens, aws::credential)).await?;
                let signed = aws::sign(&self.context, &scope, &keys, &mut request).await;
                signed.map_err(|cause| cannot_sign_in("AWS", cause))?;
                // AWS refuses expired keys with a 403.
                send(for_call, request, &self.aws, StatusCode::FORBIDDEN).await
            }
            Cloud::Vertex => {
                let token = self.google.get(context::online(context, for_tokens, google::token)).await?;
                request.headers_mut().insert(AUTHORIZATION, token.bearer);
                if let Some(project) = token.quota_project {
                    request.headers_mut().entry("x-goog-user-project").or_insert(project);
                }
                send(for_call, request, &self.google, StatusCode::UNAUTHORIZED).await
            }
            Cloud::Azure => {
                let resource = azure::resource(request.uri());
                let tokens = self.azure.lock().entry(resource).or_insert_with(|| Cache::new("Azure")).clone();
                let fetch = move |context| azure::token(context, resource);
                let token = tokens.get(context::online(context, for_tokens, fetch)).await?;
                request.headers_mut().insert(AUTHORIZATION, token);
                send(for_call, request, &tokens, StatusCode::UNAUTHORIZED).await
            }
        }
    }
}

/// Sends a signed request, and tells `cache` if the reply is the cloud's `refusal` of its credentials.
async fn send<T: Clone + Send + 'static>(
    transport: &impl Transport,
    request: Request<Payload>,
    cache: &Cache<T>,
    refusal: StatusCode,
) -> Result<Response<Body>, Error> {
    let response = transport.send(request).await?;
    if response.status() == refusal {
        cache.renew_soon();
    }
    Ok(response)
}

/// It is not retried at this deployment, and allows a fallback even for a call with side effects.
fn cannot_sign_in(cloud: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Auth, format!("cannot sign in to {cloud}: {cause}")).unsent()
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("Bearer {token}"));
    let mut value = value.context("the token cannot be sent in a header")?;
    value.set_sensitive(true);
    // It expires long before it is forgotten.
    Secret::new(token);
    Ok(value)
}

/// An empty variable counts as unset.
fn variable(context: &Context, name: &str) -> Option<String> {
    context.env_var(name).filter(|value| !value.is_empty())
}
