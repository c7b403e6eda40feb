//! AWS: keys from its usual chain, and a SigV4 signature for each request.

use anyhow::Context as _;
use evenkeel::router::Payload;
use evenkeel_core::secrets::Secret;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Request, Uri};
use http_body_util::BodyExt;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, PercentEncodingMode, RequestSigner};
use reqsign_core::{Context, ProvideCredential, SignRequest};
use ring::digest;

use super::cache::Issued;
use super::variable;

const BODY_HASH: &str = "x-amz-content-sha256";

pub async fn credential(context: Context) -> anyhow::Result<Issued<Credential>> {
    let credential = DefaultCredentialProvider::new().provide_credential(&context).await?.context(
        "no credentials came from AWS_ACCESS_KEY_ID, a profile, a web identity, the container or the instance",
    )?;
    // AWS quotes the signed headers when it refuses a signature. Keys are read again long before they are forgotten.
    for text in
        credential.session_token.iter().chain([&credential.access_key_id, &credential.secret_access_key])
    {
        Secret::new(text);
    }
    Ok(Issued { expires_at: credential.expires_in, credential })
}

/// What a signature is good for.
#[derive(Debug, PartialEq)]
pub struct Scope {
    pub service: &'static str,
    pub region: String,
}

impl Scope {
    pub fn of(uri: &Uri, region: Option<&str>, context: &Context) -> anyhow::Result<Self> {
        let host = uri.host().unwrap_or_default();
        let is_aws =
            [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().any(|end| host.ends_with(end));
        // A private endpoint's name has labels before the service's.
        let mut labels = host.split('.').skip_while(|label| !label.starts_with("bedrock"));
        let service = if labels.next() == Some("bedrock-mantle") { "bedrock-mantle" } else { "bedrock" };
        let region = region.or(labels.next().filter(|_| is_aws)).map(str::to_owned);
        let region = region
            .or_else(|| variable(context, "AWS_REGION"))
            .or_else(|| variable(context, "AWS_DEFAULT_REGION"))
            .context("`base_url` names no region; set the deployment's `region`, or AWS_REGION")?;
        Ok(Self { service, region })
    }
}

pub async fn sign(
    context: &Context,
    scope: &Scope,
    credential: &Credential,
    request: &mut Request<Payload>,
) -> anyhow::Result<()> {
    // A caller that uses AWS's own SDK has signed the request too.
    for name in ["authorization", "x-amz-date", "x-amz-security-token", BODY_HASH] {
        request.headers_mut().remove(name);
    }
    // Other headers stay unsigned, since a proxy on the way may change them.
    let (mut signed, ()) = Request::new(()).into_parts();
    signed.method = request.method().clone();
    signed.uri = request.uri().clone();
    for (name, value) in request.headers() {
        if name == CONTENT_TYPE || name.as_str().starts_with("x-amz-") {
            signed.headers.insert(name, value.clone());
        }
    }
    signed.headers.insert(BODY_HASH, hash(request.body().clone()).await?);
    RequestSigner::new(scope.service, &scope.region)
        .with_percent_encoding_mode(PercentEncodingMode::Double)
        .sign_request(context, &mut signed, Some(credential), None)
        .await?;
    // The connection names the host itself, in its own protocol's way.
    signed.headers.remove(HOST);
    if let Some(signature) = signed.headers.get_mut(AUTHORIZATION) {
        signature.set_sensitive(true);
    }
    request.headers_mut().extend(signed.headers);
    Ok(())
}

async fn hash(mut body: Payload) -> anyhow::Result<HeaderValue> {
    let mut hash = digest::Context::new(&digest::SHA256);
    while let Some(Ok(frame)) = body.frame().await {
        hash.update(&frame.into_data().unwrap_or_default());
    }
    let hex: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(hex.try_into()?)
}
