//! Bedrock, Vertex and Azure: each one's own form of a request and its reply.
//!
//! This is applied after any translation. Nothing here signs in: a request is only marked with [`SignIn`], and the
//! transport does the rest.

mod bedrock;
mod betas;
mod claude;
mod vertex;

use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, Request, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::url::BaseUrl;
use crate::inbound::request::invalid;
use crate::upstream::deployment::KeySource;
use crate::{Body, Deployment, Payload};
use evenkeel_core::{ConfigError, Error};
use evenkeel_providers::endpoint::{Api, Endpoint, Purpose};
use evenkeel_providers::json::edit::Object;

/// A cloud that serves models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    /// Amazon Bedrock.
    Bedrock,
    /// Google's Vertex AI.
    Vertex,
    /// Azure OpenAI and Microsoft Foundry.
    Azure,
}

/// A request extension that asks the transport to add the process's own credentials for a cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignIn {
    /// Whose credentials.
    pub cloud: Cloud,
    /// The region that the deployment names, if it names one.
    pub region: Option<Arc<str>>,
}

#[derive(Clone, Default)]
pub(crate) struct CloudSettings {
    pub(super) cloud: Option<Cloud>,
    pub(super) region: Option<Arc<str>>,
    pub(super) is_simulated: bool,
}

/// How a cloud deployment's model calls are addressed, which its base URL decides.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wire {
    /// As at any other deployment.
    Plain,
    /// Bedrock's `/model/ID/invoke`.
    Invoke,
    /// Vertex's `/publishers/MAKER/models/ID:verb`.
    Publishers,
}

impl Wire {
    fn of(cloud: Cloud, base_url: &BaseUrl) -> Self {
        match cloud {
            Cloud::Bedrock if base_url.path().is_empty() && !base_url.host().contains("bedrock-mantle.") => {
                Self::Invoke
            }
            Cloud::Vertex if base_url.path().rsplit('/').nth(1) == Some("locations") => Self::Publishers,
            _ => Self::Plain,
        }
    }

    /// The APIs that can be served this way, unless all can, and what to tell one who wants another.
    fn apis(self) -> Option<(&'static [Api], &'static str)> {
        match self {
            Self::Plain => None,
            Self::Invoke => Some((
                &[Api::Messages],
                "can be only \"messages\" on Bedrock, unless `base_url` ends in a path such as /openai/v1",
            )),
            Self::Publishers => Some((
                &[Api::Messages, Api::Gemini],
                "can be only \"messages\" or \"gemini\" on Vertex, unless `base_url` ends in /endpoints/openapi",
            )),
        }
    }
}

/// A deployment's cloud, checked.
#[derive(Clone, PartialEq)]
pub(crate) struct CloudUpstream {
    cloud: Cloud,
    wire: Wire,
    /// Unless the deployment has a key.
    sign_in: Option<SignIn>,
}

/// A model call as any other deployment would be sent it.
pub(crate) struct PlainCall<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) base_url: &'a BaseUrl,
    pub(crate) uri: &'a Uri,
    pub(crate) headers: &'a HeaderMap,
    /// The deployment's own `headers` name the betas.
    pub(crate) has_configured_betas: bool,
    /// It may still name the caller's model.
    pub(crate) body: &'a Bytes,
    pub(crate) model: &'a str,
    pub(crate) streams: bool,
}

/// What a cloud changes in one request.
#[derive(Default)]
pub(crate) struct CloudCall {
    pub(crate) uri: Option<Uri>,
    /// Only the middle piece is shared with the plain body.
    pub(crate) body: Option<[Bytes; 3]>,
    sign_in: Option<SignIn>,
    is_invoke: bool,
    pub(crate) dropped: Vec<String>,
    /// What `anthropic-beta` is to have instead.
    pub(crate) betas: Option<Vec<String>>,
}

impl CloudUpstream {
    /// Also gives `deployment` the `apis` that its cloud has, unless it names its own.
    pub(crate) fn new(deployment: &mut Deployment, base_url: &BaseUrl) -> Result<Option<Self>, ConfigError> {
        let CloudSettings { cloud, region, is_simulated } = std::mem::take(&mut deployment.cloud);
        if let Some(region) = &region {
            if cloud != Some(Cloud::Bedrock) {
                return Err(ConfigError::new(
                    "region",
                    "is only for Bedrock; here `base_url` names the region",
                ));
            }
            let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
            if !(1..=64).contains(&region.len()) || !region.bytes().all(is_allowed) {
                return Err(ConfigError::new("region", "must be an AWS region, such as \"us-east-1\""));
            }
        }
        let Some(cloud) = cloud else { return Ok(None) };
        let wire = Wire::of(cloud, base_url);
        if let Some((apis, problem)) = wire.apis() {
            match deployment.translation.api {
                Some(api) if !apis.contains(&api) => return Err(ConfigError::new("translate_to", problem)),
                Some(_) => {}
                None => drop(deployment.apis.get_or_insert_with(|| apis.to_vec())),
            }
            if deployment.apis.iter().flatten().any(|api| !apis.contains(api)) {
                return Err(ConfigError::new("apis", problem));
            }
        }
        let is_key = |name: &str| ["authorization", "api-key", "x-api-key", "x-goog-api-key"].contains(&name);
        let has_key = !matches!(deployment.key, KeySource::None)
            || deployment.headers.iter().any(|(name, _)| is_key(&name.to_ascii_lowercase()));
        Ok((!is_simulated).then(|| Self {
            cloud,
            wire,
            sign_in: (!has_key).then_some(SignIn { cloud, region }),
        }))
    }

    pub(crate) fn signs_in(&self) -> bool {
        self.sign_in.is_some()
    }

    /// Whether it serves `endpoint`, if the cloud and not `apis` decides that.
    pub(crate) fn serves(&self, endpoint: &Endpoint) -> Option<bool> {
        match endpoint.api {
            _ if self.cannot_count(endpoint) => Some(false),
            // The cloud's own calls, such as `converse`, and those that `allow_paths` decides. It has no model list.
            None if self.wire != Wire::Plain => Some(endpoint.model.is_some() || endpoint.needs_allow_path),
            _ => None,
        }
    }

    /// Whether `endpoint` counts Messages tokens, which Bedrock does for only some of its models' names.
    pub(crate) fn cannot_count(&self, endpoint: &Endpoint) -> bool {
        self.wire == Wire::Invoke
            && endpoint.purpose == Purpose::Inspect
            && endpoint.api == Some(Api::Messages)
    }

    /// The header for a configured key, if it is not the API's usual one.
    pub(crate) fn key_header(&self, endpoint: &Endpoint) -> Option<HeaderName> {
        let is_bearer = match self.cloud {
            Cloud::Bedrock => true,
            Cloud::Vertex => endpoint.api == Some(Api::Messages),
            Cloud::Azure => false,
        };
        is_bearer.then_some(AUTHORIZATION)
    }

    /// An error says why this cloud cannot take the call.
    pub(crate) fn adapt(&self, call: &PlainCall<'_>) -> Result<CloudCall, Error> {
        let adapted = match (self.wire, call.endpoint.api) {
            (Wire::Invoke, Some(Api::Messages)) => bedrock::invoke(call)?,
            (Wire::Publishers, Some(Api::Messages)) => vertex::raw_predict(call)?,
            (Wire::Publishers, Some(Api::Gemini)) => vertex::gemini(call)?,
            (Wire::Plain, Some(Api::Messages)) => self.plain_messages(call)?,
            _ => CloudCall::default(),
        };
        Ok(CloudCall { sign_in: self.sign_in.clone(), ..adapted })
    }

    /// Foundry and `bedrock-mantle` have Anthropic's own form, but not all that is in it.
    fn plain_messages(&self, call: &PlainCall<'_>) -> Result<CloudCall, Error> {
        let has_betas = self.cloud == Cloud::Bedrock && call.headers.contains_key("anthropic-beta");
        if !has_betas && memchr::memmem::find(call.body, claude::BILLING_HEADER.as_bytes()).is_none() {
            return Ok(CloudCall::default());
        }
        let mut body = call.members()?;
        let mut dropped = Vec::from_iter(claude::drop_billing_block(&mut body));
        let betas = has_betas
            .then(|| betas::sift(call, betas::may_be_elsewhere, Vec::new(), &mut body, &mut dropped));
        body.set("model", call.model);
        Ok(CloudCall { body: Some(body.splice(call.body)), dropped, betas, ..CloudCall::default() })
    }
}

impl CloudCall {
    /// The last step in making each attempt's request.
    pub(crate) fn finish(&self, request: &mut Request<Payload>) {
        if self.is_invoke {
            bedrock::fit_headers(request.headers_mut());
        }
        if let Some(sign_in) = &self.sign_in {
            request.extensions_mut().insert(sign_in.clone());
        }
    }

    /// Makes a success look as the API's own would.
    pub(crate) fn reply(&self, headers: &mut HeaderMap, body: Body) -> Body {
        if self.is_invoke { bedrock::unframe(headers, body) } else { body }
    }

    /// The same for an HTTP error.
    pub(crate) fn error(&self, error: Error) -> Error {
        bedrock::error(error, self.is_invoke)
    }
}

impl PlainCall<'_> {
    fn members(&self) -> Result<Object<'_>, Error> {
        Object::read(self.body).ok_or_else(|| invalid("the body must be an object of at most 1,024 fields"))
    }

    /// The version of Anthropic's API that the caller asked for, if it is later than the one that a cloud's own
    /// version stands for.
    fn later_version(&self, body: &Object<'_>) -> Option<String> {
        let in_body = body.text("anthropic_version");
        let asked =
            in_body.or_else(|| Some(self.headers.get("anthropic-version")?.to_str().ok()?.to_owned()));
        asked.filter(|version: &String| version.starts_with('2') && version.as_str() > "2023-06-01")
    }

    /// The model as one segment of a path.
    fn model_segment(&self) -> Result<String, Error> {
        const ESCAPED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':').remove(b'@');
        if matches!(self.model, "" | ".") {
            return Err(invalid("the request names no `model`, and this deployment sets none"));
        }
        Ok(utf8_percent_encode(self.model, ESCAPED).to_string())
    }

    /// The URL of `path` below the base URL.
    fn below(&self, path: &str, query: Option<&str>) -> Result<Uri, Error> {
        self.base_url.below(path, query).ok_or_else(|| invalid("the model's name cannot be put in a URL"))
    }
}
