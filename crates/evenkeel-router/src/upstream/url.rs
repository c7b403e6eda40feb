//! Joins a request's path to a deployment's base URL.

use http::uri::{Authority, Scheme};
use http::{HeaderMap, Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::key::is_key_parameter;
use evenkeel_core::ConfigError;
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::{Endpoint, azure_name, is_version};

const ENDS_SEGMENT: &AsciiSet = &CONTROLS.add(b'/').add(b'?').add(b'#').add(b' ');
/// Nearly every call is to one of these, so their URLs are made only once.
const USUAL_PATHS: [&str; 4] = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"];

#[derive(Clone, PartialEq)]
pub(crate) struct BaseUrl {
    scheme: Scheme,
    authority: Authority,
    /// Without a slash at the end.
    path: String,
    query: Option<String>,
    /// Where each of `USUAL_PATHS` leads.
    usual: Vec<Address>,
}

/// Where one request goes.
#[derive(Clone, PartialEq)]
pub(crate) struct Address {
    pub(crate) uri: Uri,
    /// The path is Azure's own, which takes its key in `api-key`.
    pub(crate) is_azure: bool,
    /// The path named the model and no longer does, so the body must.
    pub(crate) lost_model: bool,
}

impl BaseUrl {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        // The text is never quoted, since it may hold a password.
        let wrong = |problem| ConfigError::new("base_url", problem);
        let uri: Uri = text
            .trim()
            .parse()
            .map_err(|_| wrong("is not a URL; write it like https://api.openai.com/v1"))?;
        let scheme = uri.scheme().filter(|&scheme| *scheme == Scheme::HTTP || *scheme == Scheme::HTTPS);
        let (Some(scheme), Some(authority)) = (scheme, uri.authority().filter(|one| !one.host().is_empty()))
        else {
            return Err(wrong("must start with https:// or http:// and a host"));
        };
        if authority.as_str().contains('@') {
            return Err(wrong("must not hold a user or password; give the key by its own setting"));
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err(wrong("has a port that is not a number up to 65535"));
        }
        let (path, query) = (uri.path().trim_end_matches('/').to_owned(), uri.query().map(str::to_owned));
        let base =
            Self { scheme: scheme.clone(), authority: authority.clone(), path, query, usual: Vec::new() };
        let address = |path| {
            base.join(
                &Uri::from_static(path),
                &Endpoint::of(&Method::POST, path, &HeaderMap::new()),
                None,
                false,
            )
        };
        Ok(Self { usual: USUAL_PATHS.into_iter().map_while(address).collect(), ..base })
    }

    pub(crate) fn host(&self) -> &str {
        self.authority.host()
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    /// The URL of `path` below this one's, unless it is not valid or would climb out.
    pub(crate) fn below(&self, path: &str, query: Option<&str>) -> Option<Uri> {
        check_path(path).ok()?;
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        format!("{}{path}{query}", self.shown()).parse().ok()
    }

    pub(crate) fn query(&self) -> Option<&str> {
        self.query.as_deref()
    }

    /// The URL without its query, which may hold a key.
    pub(crate) fn shown(&self) -> String {
        format!("{}://{}{}", self.scheme, self.authority, self.path)
    }

    /// `model` replaces one that the path names. The caller's key stays in the query only with `forwards_key`.
    pub(crate) fn join(
        &self,
        asked: &Uri,
        endpoint: &Endpoint,
        model: Option<&str>,
        forwards_key: bool,
    ) -> Option<Address> {
        let usual = USUAL_PATHS.iter().zip(&self.usual).find(|(path, _)| **path == asked.path());
        if let Some((_, address)) = usual.filter(|_| asked.query().is_none() && endpoint.is_model_call()) {
            return Some(address.clone());
        }
        let renamed = endpoint.model.clone().zip(model).map(|(name, model)| {
            let mut path = asked.path().to_owned();
            // Before a `:verb` the name may be a longer path. Anywhere else it is one segment.
            if path[name.end..].starts_with(':') {
                path.replace_range(name, model.strip_prefix("models/").unwrap_or(model));
            } else {
                path.replace_range(name, &utf8_percent_encode(model, ENDS_SEGMENT).to_string());
            }
            path
        });
        let path = renamed.as_deref().unwrap_or(asked.path());
        let base_is_azure = self.path.contains("/openai/deployments/");
        // Azure's paths that name no deployment: `/openai/responses`, and all of `/openai/v1`.
        let is_azures_own = path.starts_with("/openai/");
        // With no version in it, a base is what Azure's SDK calls the endpoint, perhaps behind a proxy's prefix.
        let is_azure_endpoint = !base_is_azure && !self.path.split('/').any(is_version);
        let repeated = if self.path.ends_with("/openai") { "/openai".len() } else { 0 };
        let leaves_azure = is_azures_own
            && !is_azure_endpoint
            && self.path.rsplit('/').next().is_some_and(|last| is_version(last) || last == "openai");
        let (middle, rest, is_azure, lost_model) = match azure_name(path) {
            Some(name) if is_azure_endpoint => {
                ("", &path[name.start - "/openai/deployments/".len() + repeated..], true, false)
            }
            Some(name) => ("", &path[name.end..], base_is_azure, !base_is_azure),
            None if is_azures_own && is_azure_endpoint => {
                ("", &path[repeated..], !path.starts_with("/openai/v1/"), false)
            }
            None if leaves_azure => (&*self.path, &path["/openai".len()..], false, false),
            None => (&*self.path, path, base_is_azure, false),
        };
        let rest = if middle.is_empty() { rest } else { without_overlap(middle, rest, endpoint.dialect) };

        let mut target = String::with_capacity(self.path.len() + rest.len());
        target.extend([&*self.path, rest]);
        let name = |pair| str::split(pair, '=').next();
        let ours = self.query.iter().flat_map(|query| query.split('&'));
        let is_dropped = |pair| {
            (!forwards_key && is_key_parameter(pair))
                || ((lost_model || leaves_azure) && name(pair) == Some("api-version"))
                || ours.clone().any(|own| name(own) == name(pair))
        };
        let theirs =
            asked.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_dropped(pair));
        for (index, pair) in theirs.chain(ours.clone()).enumerate() {
            target.extend([if index == 0 { "?" } else { "&" }, pair]);
        }
        let uri = Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(target);
        Some(Address { uri: uri.build().ok()?, is_azure, lost_model })
    }
}

/// Drops what the request's path would repeat of a base that has a path of its own.
fn without_overlap<'a>(base: &str, mut path: &'a str, dialect: Dialect) -> &'a str {
    if let Some(rest) = path.strip_prefix(base).filter(|rest| rest.starts_with('/')) {
        path = rest;
    }
    let base_has_version = base.rsplit('/').next().is_some_and(is_version);
    while let Some((first, _)) = path[1..].split_once('/')
        && ((base_has_version && is_version(first)) || (first == "v1" && dialect == Dialect::OpenAi))
    {
        path = &path[1 + first.len()..];
    }
    path
}

/// Refuses a path that could climb out of a base URL, however the provider decodes it.
pub(crate) fn check_path(path: &str) -> Result<(), &'static str> {
    if !path.starts_with('/') {
        return Err("the path must start with /");
    }
    let climbs = |path: &str| path.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."));
    let decoded = || {
        let escapes = [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "/"), ("%3b", ";")];
        escapes.iter().fold(path.to_ascii_lowercase(), |path, (escape, plain)| path.replace(escape, plain))
    };
    if (path.contains("..") && climbs(path)) || (path.contains('%') && climbs(&decoded())) {
        return Err("the path must not climb out of the deployment's base URL; remove any `..` from it");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(base: &str, asked: &str, model: Option<&str>) -> String {
        let asked: Uri = asked.parse().unwrap();
        let endpoint = Endpoint::of(&http::Method::POST, asked.path(), &http::HeaderMap::new());
        let address =
            BaseUrl::parse(&format!("https://host{base}")).unwrap().join(&asked, &endpoint, model, false);
        address.unwrap().uri.to_string().strip_prefix("https://host").unwrap().to_owned()
    }

    #[test]
    fn each_sdks_base_url_gives_the_path_that_the_sdk_would_use() {
        for (base, asked, expected) in [
            ("/v1/", "/v1/chat/completions", "/v1/chat/completions"),
            ("/v1", "/chat/completions", "/v1/chat/completions"),
            ("", "/v1/chat/completions", "/v1/chat/completions"),
            ("/v1beta/openai/", "/v1/embeddings", "/v1beta/openai/embeddings"),
            ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
            ("/openai/v1", "/openai/v1/responses", "/openai/v1/responses"),
            ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
            ("/v1", "/v1/messages?beta=true", "/v1/messages?beta=true"),
            (
                "/v1beta",
                "/v1beta/models/m:countTokens?key=secret&alt=sse",
                "/v1beta/models/m:countTokens?alt=sse",
            ),
            ("/v1", "//other.example/x", "/v1//other.example/x"),
        ] {
            assert_eq!(join(base, asked, None), expected);
        }
    }

    #[test]
    fn an_azure_path_fits_azure_and_plain_deployments() {
        let asked = "/openai/deployments/big/chat/completions?api-version=1";
        assert_eq!(join("", asked, Some("other")), asked.replace("big", "other"));
        assert_eq!(join("/openai", asked, None), asked);
        assert_eq!(join("/v1", asked, None), "/v1/chat/completions");
        assert_eq!(
            join("/openai/deployments/big?api-version=1", "/v1/chat/completions?api-version=0", None),
            asked
        );
    }

    #[test]
    fn no_spelling_of_dots_climbs() {
        for path in [
            "/v1/../x",
            "/..",
            "/v1/%2e%2E/x",
            "/v1/.%2e%2fx",
            "/v1/%252e%252e/x",
            "/v1/..;/x",
            "/v1/..%5Cx",
            "*",
        ] {
            assert!(check_path(path).is_err(), "{path}");
        }
        assert!(check_path("/v1/models/gpt-4.1..x%20").is_ok());
    }
}
