//! The flags that say how a row becomes a request, for `batch ask` and `batch make`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::recipe::{Api, Recipe, Setting, messages_cap};
use evenkeel_tables::text;

const MAX_PROMPT_FILE: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct RecipeArgs {
    /// The model that each request names; for `ask`, can be repeated to ask every row of each
    #[arg(long = "model", value_name = "NAME", required = true, value_parser = NonEmptyStringValueParser::new())]
    models: Vec<String>,
    /// The prompt, in which {{column}} stands for the row's cell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A text file that holds the prompt
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// A system prompt, which can name columns too
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in each answer [default: no cap, or for messages, which needs one, the model's highest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// Any other field of the request, such as temperature=0; can be repeated
    #[arg(long = "set", value_name = "KEY=JSON", value_parser = Setting::parse)]
    settings: Vec<Setting>,
}

impl RecipeArgs {
    pub fn has_prompt(&self) -> bool {
        self.prompt.is_some() || self.prompt_file.is_some()
    }

    /// One for each model.
    pub fn read(&self, api: Api) -> Result<Vec<Recipe>> {
        let prompt: String = match &self.prompt_file {
            // However an editor ends its lines, the requests are the same.
            Some(path) => {
                text::read(path, MAX_PROMPT_FILE)?.replace("\r\n", "\n").trim_end_matches('\n').into()
            }
            None => self.prompt.clone().unwrap_or_default(),
        };
        ensure!(
            api != Api::Embeddings || (self.system.is_none() && self.max_tokens.is_none()),
            "--system and --max-tokens do not apply to --api embeddings. Remove them"
        );
        let recipe = |model: &String| Recipe {
            api,
            model: model.clone(),
            prompt: prompt.clone(),
            system: self.system.clone(),
            // Anthropic refuses a request without a cap.
            max_tokens: self.max_tokens.or_else(|| (api == Api::Messages).then(|| messages_cap(model))),
            settings: self.settings.clone(),
        };
        Ok(self.models.iter().map(recipe).collect())
    }
}
