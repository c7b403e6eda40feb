//! Well-known providers, and the variables in which people keep their keys.

use http::Uri;

pub struct Provider {
    pub name: &'static str,
    pub base_url: &'static str,
    /// In the order in which its own SDK reads them.
    pub key_variables: &'static [&'static str],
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
        apis: &["responses", "chat", "embeddings"],
        models: Some("gpt-*"),
        fallback_model: "gpt-5",
    },
    Provider {
        name: "anthropic",
        base_url: "https://api.anthropic.com",
        key_variables: &["ANTHROPIC_API_KEY"],
        apis: &["messages"],
        models: Some("claude-*"),
        fallback_model: "claude-sonnet-4-5",
    },
    Provider {
        name: "gemini",
        base_url: "https://generativelanguage.googleapis.com",
        key_variables: &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        apis: &["gemini"],
        models: Some("gemini-*"),
        fallback_model: "gemini-flash-latest",
    },
    Provider {
        name: "mistral",
        base_url: "https://api.mistral.ai/v1",
        key_variables: &["MISTRAL_API_KEY"],
        apis: &["chat"],
        models: Some("mistral-*"),
        fallback_model: "mistral-large-latest",
    },
    Provider {
        name: "deepseek",
        base_url: "https://api.deepseek.com/v1",
        key_variables: &["DEEPSEEK_API_KEY"],
        apis: &["chat"],
        models: Some("deepseek-*"),
        fallback_model: "deepseek-chat",
    },
    Provider {
        name: "xai",
        base_url: "https://api.x.ai/v1",
        key_variables: &["XAI_API_KEY"],
        apis: &["chat"],
        models: Some("grok-*"),
        fallback_model: "grok-4",
    },
    Provider {
        name: "groq",
        base_url: "https://api.groq.com/openai/v1",
        key_variables: &["GROQ_API_KEY"],
        apis: &["chat"],
        models: Some("llama-*"),
        fallback_model: "openai/gpt-oss-120b",
    },
    Provider {
        name: "openrouter",
        base_url: "https://openrouter.ai/api/v1",
        key_variables: &["OPENROUTER_API_KEY"],
        apis: &["chat"],
        models: None,
        fallback_model: "openai/gpt-5",
    },
];

impl Provider {
    /// The provider whose scheme, host and port `url` has. Its key may be sent there, and nowhere else.
    pub fn at(url: &str) -> Option<&'static Self> {
        let origin = |url: &str| {
            url.parse::<Uri>().ok().map(Uri::into_parts).map(|parts| (parts.scheme, parts.authority))
        };
        PROVIDERS.iter().find(|provider| origin(provider.base_url) == origin(url.trim()))
    }

    /// The variable that holds its key, if one does.
    pub fn key_variable(&self) -> Option<&'static str> {
        let is_set = |name: &&str| std::env::var(name).is_ok_and(|key| !key.trim().is_empty());
        self.key_variables.iter().copied().find(is_set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_providers_own_origin_is_taken_for_it() {
        let name = |url| Provider::at(url).map(|provider| provider.name);
        assert_eq!(name("https://api.openai.com/v1/"), Some("openai"));
        assert_eq!(name("https://generativelanguage.googleapis.com/v1beta/openai"), Some("gemini"));
        for other in [
            "http://api.openai.com/v1",
            "https://api.openai.com:8443/v1",
            "https://api.openai.com.site.example/v1",
            "https://api.openai.com@site.example/v1",
            "https://site.example/api.openai.com",
            "not a URL",
        ] {
            assert_eq!(name(other), None, "{other}");
        }
    }
}
