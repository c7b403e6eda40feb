//! The official SDKs, and which of them may be pointed at a gateway. A key must reach only the host that it is for.

use std::path::Path;

use http::Uri;

use super::env_files::EnvFiles;
use super::providers::{PROVIDERS, Provider, has_same_host, variable};

#[derive(Clone, Copy, PartialEq)]
pub struct Sdk {
    pub provider: &'static Provider,
    /// What its base URL has after a gateway's address.
    path: &'static str,
    pub key_variable: &'static str,
    /// Where this is set, clients prefer it to the key above.
    pub overriding_variable: Option<&'static str>,
    pub headers_variable: Option<&'static str>,
}

pub const SDKS: [Sdk; 3] = [
    Sdk {
        provider: &PROVIDERS[0],
        path: "/v1",
        key_variable: "OPENAI_API_KEY",
        overriding_variable: None,
        headers_variable: Some("OPENAI_CUSTOM_HEADERS"),
    },
    Sdk {
        provider: &PROVIDERS[1],
        path: "",
        key_variable: "ANTHROPIC_API_KEY",
        overriding_variable: Some("ANTHROPIC_AUTH_TOKEN"),
        headers_variable: Some("ANTHROPIC_CUSTOM_HEADERS"),
    },
    Sdk {
        provider: &PROVIDERS[2],
        path: "",
        key_variable: "GEMINI_API_KEY",
        overriding_variable: Some("GOOGLE_API_KEY"),
        headers_variable: None,
    },
];

impl Sdk {
    pub fn url_variable(&self) -> &'static str {
        self.provider.url_variables[0]
    }

    /// The value of that variable for the gateway at `url`.
    pub fn base_url(&self, url: &str) -> String {
        format!("{url}{}", self.path)
    }

    /// The same SDK, as it must be pointed at a gateway to reach the paths that it would have reached without one.
    /// `None` if another library's variable names an address, since the key may then be for either.
    pub fn as_it_is(self) -> Option<Self> {
        if self.provider.url_variable().is_some_and(|name| name != self.url_variable()) {
            return None;
        }
        let has_path = self.provider.address().parse::<Uri>().is_ok_and(|uri| uri.path() != "/");
        Some(Self { path: if has_path { self.path } else { "" }, ..self })
    }

    /// Whether the environment gives it an address on the host of `url`.
    pub fn is_pointed_at(&self, url: &str) -> bool {
        self.provider.url_variable().is_some() && has_same_host(&self.provider.address(), url)
    }

    /// A file that would give it an address of its own, if it were given none.
    pub fn addressed_in<'a>(&self, files: &'a EnvFiles) -> Option<&'a Path> {
        let Provider { url_variables, base_url, .. } = self.provider;
        files.setting(url_variables, base_url).filter(|_| variable(self.url_variable()).is_none())
    }

    /// Whether the environment or a file gives it a key or an address.
    fn is_set_up(&self, files: &EnvFiles) -> bool {
        let subscription = (self.provider.name == "anthropic").then_some("CLAUDE_CODE_OAUTH_TOKEN");
        let keys = [Some(self.key_variable), self.overriding_variable, self.headers_variable, subscription];
        let names: Vec<_> = keys.iter().flatten().chain(self.provider.url_variables).copied().collect();
        names.iter().any(|name| variable(name).is_some()) || files.setting(&names, "").is_some()
    }
}

/// The SDKs whose calls go to `upstream`.
pub fn sent_to(upstream: &str, files: &EnvFiles) -> Vec<Sdk> {
    let path =
        upstream.parse::<Uri>().map(|uri| uri.path().trim_end_matches('/').to_owned()).unwrap_or_default();
    let is_pointed_there = |sdk: &Sdk| sdk.is_pointed_at(upstream);
    // Providers serve each other's APIs at paths such as `/v1beta/openai` and `/anthropic`.
    let is_named_by_path = |sdk: &Sdk| path.rsplit('/').next() == Some(sdk.provider.name);
    let is_at_home = |sdk: &Sdk| has_same_host(sdk.provider.base_url, upstream);
    let is_exact = |sdk: &Sdk| sdk.provider.address().trim_end_matches('/') == upstream.trim_end_matches('/');
    let signs: [&dyn Fn(&Sdk) -> bool; 4] = [&is_exact, &is_pointed_there, &is_named_by_path, &is_at_home];
    let own = signs.iter().find_map(|sign| SDKS.into_iter().find(sign)).unwrap_or(SDKS[0]);

    // A server of one's own may serve every API. The three makers serve only theirs.
    let may_serve_all = !SDKS.iter().any(is_at_home);
    SDKS.into_iter().filter(|sdk| *sdk == own || (may_serve_all && !sdk.is_set_up(files))).collect()
}
