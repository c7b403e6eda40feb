//! Well-known providers, and the variables in which people keep their keys.

use std::env;

use anyhow::anyhow;
use evenkeel_config::Config;
use http::Uri;

#[derive(PartialEq)]
pub struct Provider {
    pub name: &'static str,
    pub base_url: &'static str,
    /// In the order in which its own SDK reads them.
    pub key_variables: &'static [&'static str],
    /// The variables that point its SDKs at another address, the official one's first.
    pub url_variables: &'static [&'static str],
    /// The APIs that it serves. Other requests are translated into the first.
    pub apis: &'static [&'static str],
    /// The pattern that its models' names have, if they have one.
    pub models: Option<&'static str>,
    /// The model that answers for another provider's.
    pub fallback_model: &'static str,
}

/// In the order in which `init` tries them.
pub const PROVIDERS: &[Provider] = &[
    Provider {
        name: "openai",
        base_url: "https://api.openai.com/v1",
        key_variables: &["OPENAI_API_KEY"],
        url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
        apis: &["responses", "chat", "embeddings"],
        models: Some("gpt-*"),
        fallback_model: "gpt-6.1-sol",
    },
    Provider {
        name: "anthropic",
        base_url: "https://api.anthropic.com",
        key_variables: &["ANTHROPIC_API_KEY"],
        url_variables: &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"],
        apis: &["messages"],
        models: Some("claude-*"),
        fallback_model: "claude-sonnet-5-5",
    },
    Provider {
        name: "gemini",
        base_url: "https://generativelanguage.googleapis.com",
        key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        url_variables: &["GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL", "GEMINI_API_BASE"],
        apis: &["gemini"],
        models: Some("gemini-*"),
        fallback_model: "gemini-flash-latest",
    },
    Provider {
        name: "mistral",
        base_url: "https://api.mistral.ai/v1",
        key_variables: &["MISTRAL_API_KEY"],
        url_variables: &["MISTRAL_BASE_URL", "MISTRAL_API_BASE"],
        apis: &["chat"],
        models: Some("mistral-*"),
        fallback_model: "mistral-large-latest",
    },
    Provider {
        name: "deepseek",
        base_url: "https://api.deepseek.com/v1",
        key_variables: &["DEEPSEEK_API_KEY"],
        url_variables: &["DEEPSEEK_BASE_URL", "DEEPSEEK_API_BASE"],
        apis: &["chat"],
        models: Some("deepseek-*"),
        fallback_model: "deepseek-flash",
    },
    Provider {
        name: "xai",
        base_url: "https://api.x.ai/v1",
        key_variables: &["XAI_API_KEY"],
        url_variables: &["XAI_BASE_URL", "XAI_API_BASE"],
        apis: &["chat"],
        models: Some("grok-*"),
        fallback_model: "grok-4.7",
    },
    Provider {
        name: "groq",
        base_url: "https://api.groq.com/openai/v1",
        key_variables: &["GROQ_API_KEY"],
        url_variables: &["GROQ_BASE_URL", "GROQ_API_BASE"],
        apis: &["chat"],
        models: Some("llama-*"),
        fallback_model: "openai/gpt-oss-120b",
    },
    Provider {
        name: "openrouter",
        base_url: "https://openrouter.ai/api/v1",
        key_variables: &["OPENROUTER_API_KEY"],
        url_variables: &["OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"],
        apis: &["chat"],
        models: None,
        fallback_model: "openai/gpt-6.1-sol",
    },
];

impl Provider {
    /// The provider whose key is meant for the host of `url`. It may be sent there, and nowhere else.
    pub fn at(url: &str) -> Option<&'static Self> {
        let mut found = PROVIDERS.iter().filter(|provider| has_same_host(&provider.address(), url));
        found.clone().find(|provider| provider.key_variable().is_some()).or(found.next())
    }

    /// The variable that holds its key, if one does.
    pub fn key_variable(&self) -> Option<&'static str> {
        self.key_variables.iter().copied().find(|name| variable(name).is_some())
    }

    /// The variable that points it at another address, if one does.
    pub fn url_variable(&self) -> Option<&'static str> {
        self.url_variables.iter().copied().find(|name| variable(name).is_some())
    }

    /// The base URL that its key is meant for.
    pub fn address(&self) -> String {
        self.url_variable().and_then(variable).unwrap_or_else(|| self.base_url.into())
    }

    /// A config that passes every call on to that address, with the caller's own key.
    pub fn forwarding_config(&self) -> anyhow::Result<Config> {
        let source = self.url_variable().unwrap_or(self.name);
        let config = Config::upstream(&self.address(), None);
        config.map_err(|error| anyhow!(error.to_string().replacen("--upstream: `base_url`", source, 1)))
    }
}

/// A blank variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Whether two URLs have the same scheme, host and port.
pub fn has_same_host(one: &str, other: &str) -> bool {
    let origin = |url: &str| {
        let uri: Uri = url.trim().parse().ok()?;
        let is_secure = uri.scheme_str()? == "https";
        Some((
            is_secure,
            uri.host()?.to_ascii_lowercase(),
            uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 }),
        ))
    };
    origin(one).is_some_and(|one| origin(other) == Some(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_providers_own_origin_is_taken_for_it() {
        let is_openai = |url| has_same_host("https://api.openai.com/v1", url);
        assert!(is_openai("https://api.openai.com/v1/") && is_openai("https://API.openai.com:443"));
        for other in [
            "http://api.openai.com/v1",
            "https://api.openai.com:8443/v1",
            "https://api.openai.com.site.example/v1",
            "https://api.openai.com@site.example/v1",
            "https://site.example/api.openai.com",
            "not a URL",
        ] {
            assert!(!is_openai(other), "{other}");
        }
    }
}
