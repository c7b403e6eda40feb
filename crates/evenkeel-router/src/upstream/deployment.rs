//! The settings of one deployment: its URL, key, model and policy.

use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

use super::cloud::{Cloud, CloudSettings};
use crate::Api;
use evenkeel_core::PipelineBuilder;
use evenkeel_core::policy::overrides::Commit;
use evenkeel_providers::resume::ResumeWith;

/// One place where models are served, and the policy for calling it.
#[derive(Clone)]
#[must_use]
pub struct Deployment {
    pub(crate) base_url: String,
    pub(crate) policy: PipelineBuilder,
    pub(crate) key: KeySource,
    pub(crate) auth_header: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) base_model: Option<String>,
    pub(crate) headers: Vec<(String, SecretString)>,
    pub(crate) apis: Option<Vec<Api>>,
    pub(crate) translation: TranslationSettings,
    pub(crate) cloud: CloudSettings,
    pub(crate) allow_paths: Vec<String>,
    pub(crate) commit: Commit,
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) weight: u32,
    pub(crate) resume_with: Option<ResumeWith>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct TranslationSettings {
    pub(crate) api: Option<Api>,
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) drop: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum KeySource {
    None,
    Value(SecretString),
    File(PathBuf),
    Caller,
}

impl Deployment {
    /// `base_url` is exactly what the provider's own SDK would be given. The policy's name is the deployment's.
    ///
    /// No key is sent, the caller's included, unless one of the key methods says so.
    pub fn new(base_url: impl Into<String>, policy: PipelineBuilder) -> Self {
        Self {
            base_url: base_url.into(),
            policy,
            key: KeySource::None,
            auth_header: None,
            model: None,
            base_model: None,
            headers: Vec::new(),
            apis: None,
            translation: TranslationSettings::default(),
            cloud: CloudSettings::default(),
            allow_paths: Vec::new(),
            commit: Commit::default(),
            keep_alive: Some(Duration::from_secs(15)),
            weight: 1,
            resume_with: None,
        }
    }

    /// Sends this key in place of the caller's, for model calls and the model list.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.key = KeySource::Value(key.into().into());
        self
    }

    /// As [`api_key`](Self::api_key), with the key in a file that may be replaced at any time.
    pub fn api_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.key = KeySource::File(path.into());
        self
    }

    /// Passes on the caller's own key and cookies. Each key then has its own breaker, pauses and quota.
    pub fn forward_key(mut self) -> Self {
        self.key = KeySource::Caller;
        self
    }

    /// The header for a stored key, in place of the one that the request's dialect uses.
    pub fn auth_header(mut self, name: impl Into<String>) -> Self {
        self.auth_header = Some(name.into());
        self
    }

    /// Also lends the stored key to requests for `path` and everything below it.
    pub fn allow_path(mut self, path: impl Into<String>) -> Self {
        self.allow_paths.push(path.into());
        self
    }

    /// Replaces the request's model. A setting that the new model refuses is changed too, and named in `x-evenkeel-dropped`.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    /// Names the model behind a [`model`](Self::model) that does not say which it is, such as an Azure deployment's
    /// name or a Bedrock ARN. Requests are then written to suit it. It is never sent.
    pub fn base_model(mut self, name: impl Into<String>) -> Self {
        self.base_model = Some(name.into());
        self
    }

    /// Adds a header to each call, over the caller's.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into().into()));
        self
    }

    /// The APIs that it serves (all). Requests for any other skip it.
    pub fn apis(mut self, apis: impl IntoIterator<Item = Api>) -> Self {
        self.apis = Some(apis.into_iter().collect());
        self
    }

    /// Translates requests in the APIs that it does not serve into `api`, and their replies, streams and errors back.
    /// [`apis`](Self::apis) then defaults to `api` alone.
    ///
    /// A hint that `api` lacks is left out, and named in the reply's `x-evenkeel-dropped` header. A request with
    /// anything else that cannot be carried skips this deployment.
    pub fn translate_to(mut self, api: Api) -> Self {
        self.translation.api = Some(api);
        self
    }

    /// The cap on a translated request's output. It is used when the request has none and the API needs one, and it
    /// lowers a higher cap.
    pub fn max_output_tokens(mut self, cap: u64) -> Self {
        self.translation.max_output_tokens = Some(cap);
        self
    }

    /// Leaves a field or a type of tool out of translated requests, even if that changes the answer.
    pub fn drop_field(mut self, name: impl Into<String>) -> Self {
        self.translation.drop.push(name.into());
        self
    }

    /// Sends requests in the form that `cloud` takes. Without a key, each request has a [`SignIn`](crate::SignIn)
    /// extension, and the transport must add the credentials.
    pub fn cloud(mut self, cloud: Cloud) -> Self {
        self.cloud.cloud = Some(cloud);
        self
    }

    /// The AWS region to sign in for, if a Bedrock deployment's URL does not name it.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.cloud.region = Some(region.into().into());
        self
    }

    /// Has its cloud checked and routed to as usual, but sent plain requests.
    #[doc(hidden)]
    pub fn simulate_cloud(mut self, is_simulated: bool) -> Self {
        self.cloud.is_simulated = is_simulated;
        self
    }

    /// Its share of the calls to each [pool](crate::Route::pool) that it is in. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    /// Lets it finish the streams that are cut on its routes, by going on from the text that the caller has.
    pub fn resume_with(mut self, way: ResumeWith) -> Self {
        self.resume_with = Some(way);
        self
    }

    /// When the caller starts to receive a stream.
    pub fn commit(mut self, commit: Commit) -> Self {
        self.commit = commit;
        self
    }

    /// How long a stream may be held back in silence (15 s). Then its reply opens as a 200 and carries
    /// keep-alives, so that load balancers do not cut it. `None` sends none.
    pub fn keep_alive(mut self, every: Option<Duration>) -> Self {
        self.keep_alive = every;
        self
    }
}

impl std::fmt::Debug for Deployment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Deployment").field("name", &self.policy.name).finish_non_exhaustive()
    }
}
