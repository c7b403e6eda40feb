//! How a row's cells become a request, for `batch make` and `batch ask`.

use anyhow::{Context, Result, bail, ensure};
use evenkeel_providers::highest_messages_cap;
use evenkeel_tables::json::{compact, quoted};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::template::Template;

/// For a Messages request to a model whose highest cap is not known.
const OTHER_MODELS_CAP: u32 = 32_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Embeddings,
}

/// A field of the request, and the JSON of its value.
#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub json: String,
}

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
    if model.to_lowercase().contains("claude") { highest_messages_cap(model) } else { OTHER_MODELS_CAP }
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

impl Api {
    pub fn url(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::Embeddings => "/v1/embeddings",
        }
    }
}

impl Recipe {
    pub fn prompts(&self) -> Prompts<'_> {
        Prompts { prompt: Template::parse(&self.prompt), system: self.system.as_deref().map(Template::parse) }
    }

    /// The request's JSON. Its keys are sorted, so the order of `--set` options changes nothing.
    pub fn body(&self, prompt: &str, system: Option<&str>) -> String {
        #[derive(Serialize)]
        struct Turn<'a> {
            content: &'a str,
            role: &'a str,
        }
        // A prompt can be a whole document, so it is not copied into a `Value` on the way.
        let turns = |system: Option<&str>| {
            let system = system.map(|content| Turn { content, role: "system" });
            let turns: Vec<_> = system.into_iter().chain([Turn { content: prompt, role: "user" }]).collect();
            serde_json::to_string(&turns).ok()
        };
        let cap = self.max_tokens.map(|cap| cap.to_string());
        let fields = match self.api {
            Api::Chat => vec![("messages", turns(system)), ("max_completion_tokens", cap)],
            Api::Responses => {
                vec![
                    ("input", Some(quoted(prompt))),
                    ("instructions", system.map(quoted)),
                    ("max_output_tokens", cap),
                ]
            }
            Api::Messages => {
                vec![("messages", turns(None)), ("system", system.map(quoted)), ("max_tokens", cap)]
            }
            Api::Embeddings => vec![("input", Some(quoted(prompt)))],
        };
        let fields = fields.into_iter().chain([("model", Some(quoted(&self.model)))]);
        let mut members: std::collections::BTreeMap<_, _> =
            fields.filter_map(|(key, json)| Some((key, json?))).collect();
        members.extend(self.settings.iter().map(|setting| (&*setting.key, setting.json.clone())));
        evenkeel_tables::json::object(members.into_iter().filter(|(_, json)| json != "null"))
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
