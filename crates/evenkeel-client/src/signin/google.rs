//! Google Cloud: a token from Application Default Credentials.

use anyhow::{Context as _, anyhow};
use http::HeaderValue;
use reqsign_core::{Context, ProvideCredential};
use reqsign_google::{
    Credential, DefaultCredentialProvider, EnvCredentialProvider, ServiceAccountTokenCredentialProvider,
};
use serde_json::Value;

use super::cache::Issued;
use super::{bearer, variable};

const FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

#[derive(Clone)]
pub struct Token {
    pub bearer: HeaderValue,
    /// The project whose quota calls draw on, if the credentials name one.
    pub quota_project: Option<HeaderValue>,
}

pub async fn token(context: Context) -> anyhow::Result<Issued<Token>> {
    let found = match variable(&context, FILE) {
        // A file that is named must work. The whole chain would go on, and sign in as the machine.
        Some(path) => from_file(&context, &path).await.map_err(|cause| anyhow!("{FILE}: {cause}"))?,
        None => {
            let found = DefaultCredentialProvider::new().provide_credential(&context).await?;
            with_token(&context, found, None).await?
        }
    };
    let token = found.and_then(|credential| credential.token).with_context(|| {
        format!("no credentials came from {FILE}, gcloud's application-default login or the metadata server")
    })?;
    let quota_project = quota_project(&context).await.map(HeaderValue::try_from).transpose();
    let quota_project = quota_project.context("the quota project's name cannot be sent in a header")?;
    let credential = Token { bearer: bearer(&token.access_token)?, quota_project };
    Ok(Issued { credential, expires_at: token.expires_at })
}

async fn quota_project(context: &Context) -> Option<String> {
    if let Some(project) = variable(context, "GOOGLE_CLOUD_QUOTA_PROJECT") {
        return Some(project);
    }
    let path = variable(context, FILE).or_else(|| {
        let usual = || Some(format!("{}/.config/gcloud", context.home_dir()?.display()));
        let folder = variable(context, "CLOUDSDK_CONFIG").or_else(usual)?;
        Some(format!("{folder}/application_default_credentials.json"))
    })?;
    let file: Value = serde_json::from_slice(&context.file_read(&path).await.ok()?).ok()?;
    file["quota_project_id"].as_str().map(str::to_owned)
}

async fn from_file(context: &Context, path: &str) -> reqsign_core::Result<Option<Credential>> {
    let file: Value = serde_json::from_slice(&context.file_read(path).await?).unwrap_or_default();
    let found = EnvCredentialProvider::new().provide_credential(context).await?;
    with_token(context, found, file["token_uri"].as_str()).await
}

/// Exchanges a service account's key for a token. Every other kind of credential already has one.
async fn with_token(
    context: &Context,
    found: Option<Credential>,
    token_uri: Option<&str>,
) -> reqsign_core::Result<Option<Credential>> {
    let Some(Credential { service_account: Some(account), token: None, .. }) = found else {
        return Ok(found);
    };
    let mut exchange = ServiceAccountTokenCredentialProvider::new(account);
    if let Some(uri) = token_uri {
        exchange = exchange.with_token_uri(uri)?;
    }
    exchange.provide_credential(context).await
}
