//! How a row's cells become a request, for `batch make` and `batch ask`.

use anyhow::{Context, Result, bail, ensure};
pub use evenkeel_providers::endpoint::Api;
use evenkeel_providers::json::edit::Object;
use evenkeel_providers::prompt::{self, Conversation, Prompt};
use evenkeel_tables::json::compact;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::template::Template;

/// For a Messages request to a model whose highest cap is not known.
const OTHER_MODELS_CAP: u32 = 32_000;
/// Where the APIs keep what is said.
const SPEECH_FIELDS: [&str; 4] = ["messages", "input", "system", "instructions"];

/// A field of the request, and the JSON of its value.
#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub json: String,
}

#[derive(Clone)]
pub struct Recipe {
    pub api: Api,
    pub model: String,
    pub prompt: String,
    pub system: Option<String>,
    pub max_tokens: Option<u32>,
    pub settings: Vec<Setting>,
}

/// A recipe's prompts, ready to be filled.
pub struct Prompts<'a> {
    prompt: Template<'a>,
    system: Option<Template<'a>>,
}

impl Setting {
    pub fn parse(text: &str) -> Result<Self> {
        let (key, json) = text.split_once('=').context("write it as KEY=JSON, such as temperature=0")?;
        let key = key.trim();
        ensure!(!key.is_empty(), "the key is empty. Write it as KEY=JSON, such as temperature=0");
        ensure!(
            !key.contains('.'),
            "a key cannot have parts. Give the whole object, as in 'reasoning={{\"effort\":\"low\"}}'"
        );
        match key {
            "model" => bail!("use --model for that"),
            "messages" | "input" => bail!("that field comes from the table and the prompt"),
            "stream" => bail!("a batch saves only whole answers, so it cannot ask for a stream"),
            _ => {}
        }
        ensure!(
            serde_json::from_str::<&RawValue>(json).is_ok() && serde_json::from_str::<Value>(json).is_ok(),
            "the value is not JSON. Text needs double quotes, as in --set '{key}=\"text\"'"
        );
        Ok(Self { key: key.to_owned(), json: compact(json) })
    }
}

pub fn messages_cap(model: &str) -> u32 {
    prompt::highest_cap(Api::Messages, model).and_then(|cap| cap.try_into().ok()).unwrap_or(OTHER_MODELS_CAP)
}

impl<'a> Prompts<'a> {
    pub fn columns(&self) -> impl Iterator<Item = &'a str> {
        self.prompt.columns().chain(self.system.iter().flat_map(Template::columns))
    }

    /// Takes one cell for each of [`columns`](Self::columns), and gives the prompt and the system prompt.
    pub fn fill<'c>(&self, cells: &mut impl Iterator<Item = &'c str>) -> (String, Option<String>) {
        (self.prompt.fill(cells), self.system.as_ref().map(|system| system.fill(cells)))
    }
}

impl Recipe {
    pub fn prompts(&self) -> Prompts<'_> {
        Prompts { prompt: Template::parse(&self.prompt), system: self.system.as_deref().map(Template::parse) }
    }

    pub fn url(&self) -> String {
        prompt::path(self.api, &self.model)
    }

    /// The request's JSON.
    pub fn body(&self, prompt: &str, system: Option<&str>) -> String {
        self.with_settings(&self.bare(prompt, system), None)
    }

    /// The same for more than a prompt, or else why the API cannot take that.
    pub fn body_of(&self, conversation: &Conversation<'_>) -> Result<String, String> {
        Ok(self.with_settings(&self.bare("", None), Some(&conversation.request(self.api)?)))
    }

    fn bare(&self, text: &str, system: Option<&str>) -> String {
        Prompt { model: &self.model, system, text, cap: self.max_tokens.map(u64::from) }.request(self.api)
    }

    /// Of a `conversation`'s request it takes only what is said, since the rest is what suits a translated call. The
    /// keys are sorted, so the order of `--set` options changes nothing.
    fn with_settings(&self, bare: &str, conversation: Option<&str>) -> String {
        let Some(mut body) = Object::read(bare.as_bytes()) else { return bare.to_owned() };
        if let Some(conversation) = conversation.and_then(|json| Object::read(json.as_bytes())) {
            for key in SPEECH_FIELDS {
                if let Some(json) = conversation.get(key) {
                    body.set_json(key, json.to_owned());
                }
            }
        }
        for Setting { key, json } in &self.settings {
            body.remove(key);
            if json != "null" {
                body.set_json(key, json.clone());
            }
        }
        body.sort();
        body.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_cannot_work_is_refused_with_the_fix() {
        for (text, words) in [
            ("temperature", "KEY=JSON"),
            ("reasoning_effort=low", "--set 'reasoning_effort=\"text\"'"),
            ("reasoning.effort=\"low\"", "whole object"),
            ("stream=true", "whole answers"),
            ("model=\"m\"", "--model"),
        ] {
            let message = Setting::parse(text).err().unwrap().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
