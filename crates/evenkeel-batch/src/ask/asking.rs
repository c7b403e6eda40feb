//! How one model is asked: its settings, and what tells one of its requests from another.

use anyhow::{Result, ensure};
use evenkeel_providers::endpoint::Api;
use evenkeel_providers::json::edit::Object;
use evenkeel_providers::prompt;
use evenkeel_queue::store::{Identity, Key};
use evenkeel_tables::json::object;

use super::Shape;
use crate::recipe::{Recipe, Setting};

/// Stands for any token limit in the hash of a Messages request, which must have one.
const HASHED_LIMIT: u32 = 1024;
const TOKEN_LIMITS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

pub struct Asking {
    pub recipe: Recipe,
    /// Of everything in a request but what comes from its row, its token limit and its service tier.
    settings: Key,
    /// The same with the tier, if one is set. Version 1 of the store has answers under this.
    tiered_settings: Option<Key>,
    variant: i64,
    /// The option that raises the token limit.
    pub limit_option: String,
}

impl Asking {
    pub fn new(mut recipe: Recipe, shape: Option<&Shape>) -> Result<Self> {
        recipe.settings.iter().try_for_each(ensure_answer_is_kept)?;
        // A whole answer does not depend on the limit, so raising that asks only the rows that it cut short.
        let mut hashed = recipe.clone();
        hashed.max_tokens = (recipe.api == Api::Messages).then_some(HASHED_LIMIT);
        let limits: Vec<_> =
            hashed.settings.extract_if(.., |setting| TOKEN_LIMITS.contains(&&*setting.key)).collect();
        let set_limit =
            limits.iter().rev().find_map(|setting| Some((setting.json.parse().ok()?, &setting.key)));
        let (token_limit, limit_option) = match set_limit {
            Some((tokens, key)) => (tokens, format!("--set {key}")),
            None => (recipe.max_tokens.map_or(0, i64::from), "--max-tokens".into()),
        };

        let schema = shape.map_or("", |shape| &shape.schema);
        let key =
            |recipe: &Recipe| Key::of([&*recipe.url(), &recipe.body("", None), schema].map(str::as_bytes));
        let with_tier = key(&hashed);
        let tier = hashed.settings.extract_if(.., |setting| setting.key == "service_tier").last();
        // A row that failed is worth asking in another tier, or without a setting that would have been added.
        let left_out =
            hashed.settings.iter().filter(|setting| setting.json == "null").map(|setting| &setting.key);
        let variant = (tier.iter().map(|tier| &tier.json).chain(left_out))
            .fold(token_limit, |variant, text| {
                variant ^ i128::from_be_bytes(Key::of([text.as_bytes()]).bytes()) as i64
            });
        if let Some(shape) = shape {
            ask_for_structure(&mut recipe, &shape.schema);
        }
        Ok(Self {
            recipe,
            settings: key(&hashed),
            tiered_settings: tier.map(|_| with_tier),
            variant,
            limit_option,
        })
    }

    /// Of a request that has only these prompts.
    pub fn identity(&self, prompt: &str, system: Option<&str>) -> Identity {
        let key = |settings: Key| {
            Key::of([&settings.bytes(), prompt.as_bytes()].into_iter().chain(system.map(str::as_bytes)))
        };
        Identity {
            key: key(self.settings),
            aliases: Vec::from_iter(self.tiered_settings.map(key)),
            variant: self.variant,
        }
    }
}

/// Refuses a setting that has the provider bill for something that a cell would not keep.
fn ensure_answer_is_kept(Setting { key, json }: &Setting) -> Result<()> {
    let is_lost = match &**key {
        "n" => !["1", "null"].contains(&&**json),
        "background" => json == "true",
        "modalities" => json.contains("audio") || json.contains("image"),
        "tools" => json.contains(r#""type":"image_generation""#),
        _ => false,
    };
    ensure!(
        !is_lost,
        "a row has room for one answer in text, so `{key}` would pay for more than is kept. Remove it from --set, or \
         use `evenkeel batch run`, which keeps each whole reply"
    );
    Ok(())
}

/// Adds the API's structured-output setting, unless `--set` has one.
fn ask_for_structure(recipe: &mut Recipe, schema: &str) {
    let Some((path, format)) = prompt::schema_field(recipe.api, schema) else { return };
    let key = path.split('.').next().unwrap_or(path);
    // The field may be in an object that holds other settings too.
    let given = recipe.settings.iter().rfind(|setting| setting.key == key);
    let given = object(given.map(|setting| (key, &setting.json)));
    if let Some(mut fields) = Object::read(given.as_bytes())
        && fields.get(path).is_none()
        && !given.ends_with(":null}")
    {
        fields.set_json(path, format);
        recipe.settings.extend(fields.get(key).map(|json| Setting { key: key.into(), json: json.into() }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_out_a_setting_keeps_the_answers_and_asks_the_other_rows_anew() {
        let identity = |settings: &[&str]| {
            let settings = settings.iter().map(|text| Setting::parse(text).unwrap()).collect();
            let recipe = Recipe {
                api: Api::Chat,
                model: "m".into(),
                prompt: "Rate {{text}}".into(),
                system: None,
                max_tokens: None,
                settings,
            };
            Asking::new(recipe, None).unwrap().identity("Rate it", None)
        };
        let (with, without) = (identity(&[]), identity(&["response_format=null"]));
        assert_eq!(with.key, without.key);
        assert_ne!(with.variant, without.variant);
    }

    /// The texts are those that releases hashed. Users' answers are stored under these keys.
    #[test]
    fn a_key_is_the_one_that_releases_gave_and_a_service_tier_is_no_part_of_it() {
        let messages = r#""messages":[{"content":"","role":"user"}]"#;
        for (api, url, fields) in [
            (Api::Chat, "/v1/chat/completions", messages.to_owned()),
            (Api::Responses, "/v1/responses", r#""input":"""#.to_owned()),
            (Api::Messages, "/v1/messages", format!(r#""max_tokens":1024,{messages}"#)),
        ] {
            let released = |tier: &str| {
                let body = format!(r#"{{{fields},"model":"m",{tier}"temperature":0}}"#);
                Key::of([&Key::of([url, &body, ""].map(str::as_bytes)).bytes()[..], b"Rate it", b"Be brief"])
            };
            let settings =
                ["temperature=0", r#"service_tier="flex""#].map(|text| Setting::parse(text).unwrap());
            let recipe = Recipe {
                api,
                model: "m".into(),
                prompt: "Rate {{text}}".into(),
                system: None,
                max_tokens: Some(50),
                settings: settings.into(),
            };
            let identity = Asking::new(recipe, None).unwrap().identity("Rate it", Some("Be brief"));
            assert_eq!(
                (identity.key, identity.aliases),
                (released(""), vec![released(r#""service_tier":"flex","#)])
            );
        }
    }
}
