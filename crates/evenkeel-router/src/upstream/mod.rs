//! A deployment at work: its checked settings, and its health for each model and key.

pub(crate) mod attempt;
pub mod cloud;
pub mod deployment;
pub(crate) mod document;
pub(crate) mod empty;
pub(crate) mod headers;
pub(crate) mod key;
pub(crate) mod key_file;
pub(crate) mod lessons;
pub(crate) mod outbound;
pub(crate) mod repairs;
pub(crate) mod shape;
pub(crate) mod translation;
pub(crate) mod unpack;
pub(crate) mod url;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::runtime::Runtime;
use super::{Api, Commit, Deployment, ParsedRequest};
use cloud::CloudUpstream;
use evenkeel_core::ConfigError;
use evenkeel_core::lru::Lru;
use evenkeel_core::pipeline::{Env, KeyOwner, Scope, Target};
use evenkeel_core::secrets::{Secret, may_carry_key};
use evenkeel_providers::endpoint::{Endpoint, after_version};
use evenkeel_providers::resume::ResumeWith;
use key::{Key, callers_account, digest, sensitive, stored_account};
use url::BaseUrl;

/// The most pairs of model and forwarded key whose state one deployment remembers.
const MOST_SCOPES: usize = 8192;
const MOST_WEIGHT: u32 = 100;

/// Clones share their health and their limits.
#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) target: Arc<Target>,
    pub(crate) commit: Commit,
    pub(crate) keep_alive: Option<Duration>,
    pub(crate) base_url: BaseUrl,
    pub(crate) key: Arc<Key>,
    /// In `key`, in `headers`, in the URL, or as a cloud's credentials.
    pub(crate) holds_key: bool,
    /// Those in `headers` and in the URL.
    _secrets: Vec<Secret>,
    pub(crate) auth_header: Option<HeaderName>,
    pub(crate) model: Option<String>,
    base_model: Option<String>,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) apis: Option<Vec<Api>>,
    pub(crate) translation: deployment::TranslationSettings,
    pub(crate) cloud: Option<CloudUpstream>,
    allow_paths: Vec<String>,
    pub(crate) weight: u32,
    pub(crate) resume_with: Option<ResumeWith>,
    scopes: Arc<Mutex<Scopes>>,
}

#[derive(Default)]
struct Scopes {
    recent: Lru<u128, Arc<Scope>, MOST_SCOPES>,
    /// Most calls are for the same model as the one before, and need no hash.
    last: Option<Arc<Scope>>,
}

impl Upstream {
    pub(crate) fn new(mut deployment: Deployment, env: &Env, runtime: &Runtime) -> Result<Self, ConfigError> {
        check(&deployment)?;
        let base_url = BaseUrl::parse(&deployment.base_url)?;
        let cloud = CloudUpstream::new(&mut deployment, &base_url)?;
        let key = Key::new(deployment.key)?;
        let headers = deployment.headers.iter().map(|(name, value)| {
            let unsendable =
                || ConfigError::new("headers", format!("has a value for {name:?} that cannot be sent"));
            Ok((header_name("headers", name)?, sensitive(value.expose_secret()).ok_or_else(unsendable)?))
        });
        let headers = headers.collect::<Result<Vec<_>, ConfigError>>()?;
        let mut secrets = Secret::in_url(&deployment.base_url);
        let keys = headers.iter().filter(|(name, _)| may_carry_key(name.as_str()));
        secrets.extend(keys.map(|(_, value)| Secret::in_header(value)));
        let mut extras = deployment.headers.iter().map(|(name, _)| name.as_str()).chain(base_url.query());
        let holds_key = key.is_stored()
            || cloud.as_ref().is_some_and(CloudUpstream::signs_in)
            || extras.any(may_carry_key);
        let auth_header = deployment.auth_header.map(|name| header_name("auth_header", &name)).transpose()?;

        deployment.policy.env = deployment.policy.env.within(env);
        let mut target = Target::new(deployment.policy, Some(base_url.shown()), Some(&runtime.limiters))?;
        if let Some(old) = runtime.upstreams.lock().get(&target.name) {
            target.live = old.target.live.clone();
        }
        Ok(Self {
            target: Arc::new(target),
            commit: deployment.commit,
            keep_alive: deployment.keep_alive,
            base_url,
            key: Arc::new(key),
            holds_key,
            _secrets: secrets,
            auth_header,
            model: deployment.model,
            base_model: deployment.base_model,
            headers,
            apis: deployment.apis.or(deployment.translation.api.map(|api| vec![api])),
            translation: deployment.translation,
            cloud,
            allow_paths: deployment.allow_paths,
            weight: deployment.weight,
            resume_with: deployment.resume_with,
            scopes: Arc::default(),
        })
    }

    /// Puts it into force, with all that was learned under its name if that was the same provider and key.
    pub(crate) fn activate(&self, runtime: &Runtime) {
        self.target.activate();
        let old = runtime.upstreams.lock().insert(self.target.name.clone(), self.clone());
        let is_same = |old: &Self| {
            old.base_url == self.base_url && old.key.is_same_as(&self.key) && old.cloud == self.cloud
        };
        for scope in old.filter(is_same).iter().flat_map(Self::scopes) {
            let moved = Arc::new(scope.moved_to(self.target.clone()));
            self.scopes.lock().recent.insert(scope_key(&scope.model, scope.owner), moved);
        }
    }

    /// The same deployment, for a step of a route that names its own model.
    pub(crate) fn with_model(&self, model: &str) -> Self {
        Self { model: Some(model.to_owned()), base_model: None, ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.target.name
    }

    pub(crate) fn answers_like(&self, other: &Self) -> bool {
        (&self.base_url, &self.model, &self.headers) == (&other.base_url, &other.model, &other.headers)
            && self.base_model == other.base_model
            && (&self.translation, &self.apis, &self.cloud) == (&other.translation, &other.apis, &other.cloud)
    }

    pub(crate) fn serves(&self, endpoint: &Endpoint) -> bool {
        if let Some(serves) = self.cloud.as_ref().and_then(|cloud| cloud.serves(endpoint)) {
            return serves;
        }
        self.apis.as_ref().is_none_or(|apis| match endpoint.api {
            Some(api) => apis.contains(&api),
            None => apis.iter().any(|api| endpoint.dialect == (*api).into()),
        })
    }

    /// Whether it would take the request only in translation. For a count of tokens, that means our own estimate.
    pub(crate) fn translates(&self, parsed: &ParsedRequest) -> bool {
        (self.translation.api.is_some_and(|api| parsed.endpoint.api != Some(api))
            || self.cloud.as_ref().is_some_and(|cloud| cloud.cannot_count(&parsed.endpoint)))
            && !self.serves(&parsed.endpoint)
            && translation::can_translate(parsed)
    }

    /// Whether it takes the request, as it is or translated.
    pub(crate) fn takes(&self, parsed: &ParsedRequest) -> bool {
        self.serves(&parsed.endpoint) || self.translates(parsed)
    }

    pub(crate) fn allows_key_for(&self, parsed: &ParsedRequest) -> bool {
        let is_below = |path: &str, allowed: &str| {
            path.strip_prefix(allowed.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let path = parsed.uri.path();
        let covers =
            |allowed: &String| is_below(path, allowed) || is_below(after_version(path), &allowed[1..]);
        !parsed.endpoint.needs_allow_path || !self.holds_key || self.allow_paths.iter().any(covers)
    }

    /// The model that the provider will be asked for.
    pub(crate) fn model_for<'a>(&'a self, parsed: &'a ParsedRequest) -> &'a str {
        let replacement =
            self.model.as_deref().filter(|_| parsed.model().is_some() || parsed.endpoint.is_text_call());
        replacement.or(parsed.model()).unwrap_or_default()
    }

    /// The name by which the table of models knows that model.
    pub(crate) fn base_model_for<'a>(&'a self, parsed: &'a ParsedRequest) -> &'a str {
        self.base_model.as_deref().unwrap_or_else(|| self.model_for(parsed))
    }

    pub(crate) fn scope(&self, parsed: &ParsedRequest) -> Arc<Scope> {
        let model = self.model_for(parsed);
        let owner = if self.forwards_key() {
            callers_account(&parsed.headers, parsed.uri.query())
        } else if self.holds_key {
            stored_account(&parsed.headers, |name| self.headers.iter().any(|(own, _)| own == name))
        } else {
            KeyOwner::Deployment
        };
        if parsed.options.only_step.is_some() {
            // A test is not held back for the failures of those before it.
            return Arc::new(Scope::new(self.target.clone(), model, owner));
        }
        let Scopes { recent, last } = &mut *self.scopes.lock();
        last.take_if(|last| (&*last.model, last.owner) != (model, owner));
        let new = || Arc::new(Scope::new(self.target.clone(), model, owner));
        last.get_or_insert_with(|| recent.get_or_insert(scope_key(model, owner), new)).clone()
    }

    pub(crate) fn scopes(&self) -> Vec<Arc<Scope>> {
        self.scopes.lock().recent.values().cloned().collect()
    }

    pub(crate) fn hold(&self, is_held: bool) {
        self.target.live.is_held.store(is_held, Relaxed);
        if !is_held {
            self.scopes().iter().for_each(|scope| scope.reset());
        }
    }

    pub(crate) fn forwards_key(&self) -> bool {
        matches!(*self.key, Key::Caller)
    }

    /// Brings a key from a file up to date.
    pub(crate) async fn refresh_key(&self) {
        if let Key::File(file) = &*self.key {
            Box::pin(file.refresh()).await;
        }
    }
}

fn scope_key(model: &str, owner: KeyOwner) -> u128 {
    digest([model.as_bytes()]) ^ owner.id().rotate_left(64)
}

fn header_name(setting: &'static str, name: &str) -> Result<HeaderName, ConfigError> {
    name.parse().map_err(|_| ConfigError::new(setting, format!("has {name:?}, which is not a header's name")))
}

fn check(deployment: &Deployment) -> Result<(), ConfigError> {
    let name = &deployment.policy.name;
    if !(1..=64).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        return Err(ConfigError::new(
            "name",
            "must be 1 to 64 printable ASCII characters, since it is sent in a header",
        ));
    }
    if deployment.model.as_deref() == Some("") {
        return Err(ConfigError::new("model", "is empty; leave it out to keep the request's own"));
    }
    if deployment.base_model.is_some() && deployment.model.is_none() {
        return Err(ConfigError::new(
            "base_model",
            "says which model is behind `model`; set that too, or remove it",
        ));
    }
    if deployment.apis.as_ref().is_some_and(Vec::is_empty) {
        return Err(ConfigError::new("apis", "is empty; leave it out for all of them"));
    }
    if !(1..=MOST_WEIGHT).contains(&deployment.weight) {
        let problem = format!("is {}, but must be from 1 to {MOST_WEIGHT}", deployment.weight);
        return Err(ConfigError::new("weight", problem));
    }
    let translation = &deployment.translation;
    if translation.api == Some(Api::Embeddings) {
        return Err(ConfigError::new(
            "translate_to",
            "must be chat, responses, messages or gemini; embeddings are not translated",
        ));
    }
    if translation.max_output_tokens == Some(0) {
        return Err(ConfigError::new("max_output_tokens", "must be at least 1"));
    }
    if translation.api.is_none() && *translation != Default::default() {
        let setting = if translation.drop.is_empty() { "max_output_tokens" } else { "drop" };
        return Err(ConfigError::new(
            setting,
            "applies only to translated requests; set `translate_to`, or remove it",
        ));
    }
    if deployment.keep_alive.is_some_and(|every| every < Duration::from_millis(1)) {
        return Err(ConfigError::new("keep_alive", "must be at least 1ms"));
    }
    match deployment.allow_paths.iter().find(|path| !path.starts_with('/')) {
        Some(path) => Err(ConfigError::new(
            "allow_paths",
            format!("has {path:?}; a path starts with /, as /v1/files does"),
        )),
        None => Ok(()),
    }
}
