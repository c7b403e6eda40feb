//! Azure: a token from Microsoft Entra, for an application or for a managed identity.
//!
//! The requests are written here. Microsoft's crate is large and refuses an authority on loopback, and
//! `reqsign`'s asks only for Azure Storage.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Uri};
use reqsign_core::Context;
use reqsign_core::time::Timestamp;
use serde_json::Value;

use super::cache::Issued;
use super::{bearer, managed_identity, variable};

/// What a token must be for, by the end of the deployment's host.
const RESOURCES: [(&str, &str); 3] = [
    (".services.ai.azure.com", "https://ai.azure.com"),
    (".azure.us", "https://cognitiveservices.azure.us"),
    (".azure.cn", "https://cognitiveservices.azure.cn"),
];
const USUAL_RESOURCE: &str = "https://cognitiveservices.azure.com";
const USUAL_AUTHORITY: &str = "https://login.microsoftonline.com";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub fn resource(uri: &Uri) -> &'static str {
    let host = uri.host().unwrap_or_default();
    RESOURCES.iter().find(|(end, _)| host.ends_with(end)).map_or(USUAL_RESOURCE, |(_, resource)| resource)
}

pub async fn token(context: Context, resource: &'static str) -> anyhow::Result<Issued<HeaderValue>> {
    let asked_at = Timestamp::now();
    let (reply, refusal) = match proof(&context).await? {
        Some(proof) => {
            let reply = context.http_send(as_application(&context, resource, &proof)?).await;
            (reply.ok(), "Entra gave the application no token")
        }
        None => (
            managed_identity::ask(&context, resource).await?,
            "neither AZURE_CLIENT_SECRET nor AZURE_FEDERATED_TOKEN_FILE is set, and no managed identity gave a token",
        ),
    };
    let reply = reply.filter(|reply| reply.status().is_success());
    let reply: Value = serde_json::from_slice(reply.context(refusal)?.body()).unwrap_or_default();
    // Managed identities write their numbers as strings, and App Service gives only `expires_on`.
    let seconds = |name: &str| reply[name].as_u64().or_else(|| reply[name].as_str()?.parse().ok());
    let expires_at = seconds("expires_in")
        .and_then(|life| asked_at.checked_add(Duration::from_secs(life)))
        .or_else(|| Timestamp::from_second(seconds("expires_on")?.try_into().ok()?).ok());
    let (token, expires_at) =
        (reply["access_token"].as_str().filter(|token| !token.is_empty()).zip(expires_at))
            .context("the token server's reply lacks a token or its expiry")?;
    Ok(Issued { credential: bearer(token)?, expires_at: Some(expires_at) })
}

/// The form fields by which an application proves who it is. A federated token is replaced often, so it is read anew.
async fn proof(context: &Context) -> anyhow::Result<Option<Vec<(&'static str, String)>>> {
    if let Some(secret) = variable(context, "AZURE_CLIENT_SECRET") {
        return Ok(Some(vec![("client_secret", secret)]));
    }
    let Some(path) = variable(context, "AZURE_FEDERATED_TOKEN_FILE") else { return Ok(None) };
    let token = context.file_read_as_string(&path).await;
    let token = token.map_err(|cause| anyhow!("AZURE_FEDERATED_TOKEN_FILE: {cause}"))?;
    Ok(Some(vec![("client_assertion_type", JWT_ASSERTION.into()), ("client_assertion", token.trim().into())]))
}

fn as_application(
    context: &Context,
    resource: &str,
    proof: &[(&str, String)],
) -> anyhow::Result<Request<Bytes>> {
    let required = |name: &str| variable(context, name).with_context(|| format!("{name} is not set"));
    let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
    let authority = variable(context, "AZURE_AUTHORITY_HOST").unwrap_or_else(|| USUAL_AUTHORITY.into());
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let uri: Uri = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'))
        .parse()
        .context("AZURE_AUTHORITY_HOST and AZURE_TENANT_ID do not make a URL")?;
    ensure!(
        uri.scheme_str() == Some("https") || is_loopback(&uri),
        "AZURE_AUTHORITY_HOST must start with https://, unless it is on loopback"
    );
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .append_pair("client_id", &client)
        .append_pair("scope", &format!("{resource}/.default"))
        .extend_pairs(proof)
        .finish();
    Ok(Request::post(uri).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.into())?)
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
