//! Asks Azure for a managed identity's token. Each kind of host has its own request, and is known by its variables.

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Request, Response};
use reqsign_core::Context;
use serde_json::Value;

use super::variable;

const INSTANCE_METADATA: &str = "http://169.254.169.254";
/// Arc's agent names a file that only the machine's own services can read. None is read from anywhere else.
const ARC_KEYS: &str = "/var/opt/azcmagent/tokens";
const UNSENDABLE: &str = "the managed identity's endpoint is not a URL, or its secret cannot be sent";

/// The reply of the host's token server, if it can be reached.
pub async fn ask(context: &Context, resource: &str) -> anyhow::Result<Option<Response<Bytes>>> {
    let read = |name| variable(context, name);
    let client = read("AZURE_CLIENT_ID");
    let get = |endpoint: &str, version, client_field: Option<&str>| {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("api-version", version)
            .append_pair("resource", resource)
            .extend_pairs(client_field.zip(client.as_ref()))
            .finish();
        Request::get(format!("{endpoint}?{query}"))
    };
    let mut body = String::new();
    let request = match (read("IDENTITY_ENDPOINT"), read("IDENTITY_HEADER"), read("MSI_ENDPOINT")) {
        // Service Fabric, where the cluster chooses the identity.
        (Some(endpoint), Some(secret), _) if read("IDENTITY_SERVER_THUMBPRINT").is_some() => {
            get(&endpoint, "2019-07-01-preview", None).header("secret", secret)
        }
        // App Service, Functions and Container Apps.
        (Some(endpoint), Some(secret), _) => {
            get(&endpoint, "2019-08-01", Some("client_id")).header("x-identity-header", secret)
        }
        (Some(endpoint), None, _) if read("IMDS_ENDPOINT").is_some() => {
            let request = get(&endpoint, "2020-06-01", Some("client_id")).header("metadata", "true");
            return ask_arc(context, request.body(Bytes::new()).context(UNSENDABLE)?, client).await;
        }
        (_, _, Some(endpoint)) => match read("MSI_SECRET") {
            // Azure Machine Learning.
            Some(secret) => get(&endpoint, "2017-09-01", Some("clientid")).header("secret", secret),
            // Cloud Shell.
            None => {
                body = form_urlencoded::Serializer::new(body).append_pair("resource", resource).finish();
                let request = Request::post(endpoint).header("metadata", "true");
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            }
        },
        // A virtual machine.
        _ => {
            let host = read("AZURE_POD_IDENTITY_AUTHORITY_HOST");
            let host = host.as_deref().unwrap_or(INSTANCE_METADATA).trim_end_matches('/');
            let endpoint = format!("{host}/metadata/identity/oauth2/token");
            get(&endpoint, "2018-02-01", Some("client_id")).header("metadata", "true")
        }
    };
    Ok(context.http_send(request.body(body.into()).context(UNSENDABLE)?).await.ok())
}

/// Arc refuses the first request, and names the key with which to repeat it.
async fn ask_arc(
    context: &Context,
    mut request: Request<Bytes>,
    client: Option<String>,
) -> anyhow::Result<Option<Response<Bytes>>> {
    let Ok(refusal) = context.http_send(request.clone()).await else { return Ok(None) };
    let challenge = refusal.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    let file =
        challenge.and_then(|challenge| challenge.rsplit('/').next()).filter(|name| name.ends_with(".key"));
    let path = format!("{ARC_KEYS}/{}", file.context("Azure Arc's agent named no key file")?);
    let key = context.file_read_as_string(&path).await;
    let key = key.context("Azure Arc's key file cannot be read; add this user to the group `himds`")?;
    request.headers_mut().insert(AUTHORIZATION, format!("Basic {key}").try_into().context(UNSENDABLE)?);
    let Ok(reply) = context.http_send(request).await else { return Ok(None) };
    if let Some(client) = client.filter(|_| reply.status().is_success()) {
        // An old agent ignores the choice, and gives the machine's own identity.
        let stated: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        ensure!(
            stated["client_id"].as_str().is_some_and(|stated| stated.eq_ignore_ascii_case(&client)),
            "Azure Arc's agent did not use the identity in AZURE_CLIENT_ID; upgrade it, or unset that variable"
        );
    }
    Ok(Some(reply))
}
