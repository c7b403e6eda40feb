//! Fits a request to the model that replaces its own within one API, as far as the table of models knows that one.

use http::HeaderMap;

use super::draft::{Draft, Repair, level};
use super::hints::{HINTS, Hint, Kind};
use crate::api::Api;
use crate::json::abridge::Abridged;
use crate::translate::models::{Model, Off, Reasoning};
use crate::translate::omissions::Refusal;
use crate::translate::request::{Effort, Level};

/// The changes that a request for the model `asked` needs to suit `model`, or why it cannot.
pub fn first_guess(api: Api, asked: &str, model: &str, body: &[u8]) -> Result<Vec<Repair>, Refusal> {
    let model = Model::known(api, model).filter(|model| Model::known(api, asked).as_ref() != Some(model));
    let Some(model) = model else { return Ok(Vec::new()) };
    // Only settings are looked at, so the prompt need not be read.
    let short = Abridged::new(body);
    let Some(draft) = Draft::new(Some(api), &short.json, &HeaderMap::new()) else { return Ok(Vec::new()) };
    let mut guess = Guess { draft, model, repairs: Vec::new() };
    match api {
        Api::Chat => guess.fit_chat()?,
        Api::Messages => guess.fit_thinking(),
        Api::Gemini => guess.fit_budget(),
        Api::Responses | Api::Embeddings => {}
    }
    guess.fit_settings();
    Ok(guess.repairs)
}

struct Guess<'a> {
    draft: Draft<'a>,
    model: Model,
    repairs: Vec<Repair>,
}

impl Guess<'_> {
    fn make(&mut self, repair: Repair) {
        if self.draft.apply(&repair) {
            self.repairs.push(repair);
        }
    }

    fn drop(&mut self, path: &str) {
        if let Some(hint) = Hint::at(path) {
            self.make(Repair::Drop(hint));
        }
    }

    fn set_word(&mut self, path: &'static str, word: &str) {
        self.make(Repair::Set(path, format!("\"{word}\"")));
    }

    /// What every API has.
    fn fit_settings(&mut self) {
        self.make(Repair::LowerCap(self.model.most_tokens));
        for path in self.draft.each(Kind::Effort).map(|(path, _)| path).collect::<Vec<_>>() {
            match self.model.reasoning {
                Reasoning::Levels(levels) => self.make(Repair::Effort(path, levels.to_vec())),
                _ => self.drop(path),
            }
        }
        let is_off = self.draft.each(Kind::Effort).any(|(_, json)| level(json) == Some(Level::None));
        if !self.model.takes_sampling && !is_off {
            HINTS
                .iter()
                .filter(|hint| hint.kind == Kind::Sampling)
                .for_each(|hint| self.make(Repair::Drop(hint)));
        }
        let has_stops = self.draft.each(Kind::Stop).any(|(path, _)| self.draft.body.has(path));
        if has_stops && self.model.most_stops == 0 {
            self.make(Repair::CutAtStops);
        }
    }

    fn fit_chat(&mut self) -> Result<(), Refusal> {
        // The GPTs that do not reason take either name.
        match self.model.cap_field {
            "max_tokens" => self.make(Repair::Rename { from: "max_completion_tokens", to: "max_tokens" }),
            to if !self.model.takes_sampling => self.make(Repair::Rename { from: "max_tokens", to }),
            _ => {}
        }
        if self.model.seed_field != "seed" {
            self.make(Repair::Rename { from: "seed", to: self.model.seed_field });
        }
        self.model.lacks.iter().for_each(|path| self.drop(path));
        if self.draft.body.has("tools") && !self.model.reasons_with_tools {
            if self.model.level(Level::None) != Some(Level::None) {
                return Err(Refusal::Unsuited(crate::translate::models::NO_TOOLS_ON_CHAT));
            }
            self.set_word("reasoning_effort", "none");
        }
        let forces_a_tool = self
            .draft
            .body
            .get("tool_choice")
            .is_some_and(|choice| !["\"auto\"", "\"none\""].contains(&choice));
        if let Off::Switch(word) = self.model.off
            && (forces_a_tool || self.draft.reasons() == Some(false))
        {
            self.drop("reasoning_effort");
            self.set_word("thinking.type", word);
        }
        Ok(())
    }

    /// Claude thinks by a budget up to 4.5, and adaptively from 4.6.
    fn fit_thinking(&mut self) {
        let Some(kind) = self.draft.body.text("thinking.type") else { return };
        let takes_budget = self.model.takes_sampling;
        match (&*kind, &self.model.reasoning, self.model.off) {
            ("enabled" | "adaptive", Reasoning::Unable, _) => self.drop("thinking"),
            ("adaptive", Reasoning::Budget(_), _) => {
                let level = self.draft.each(Kind::Effort).find_map(|(_, json)| level(json));
                self.make(Repair::ThinkByBudget(Effort::of_level(level.unwrap_or(Level::High)).budget));
            }
            ("enabled", Reasoning::Levels(_), _) if !takes_budget => {
                self.make(Repair::Set("thinking", r#"{"type":"adaptive"}"#.to_owned()));
            }
            ("disabled" | "between_tools", _, Off::Switch(word)) => self.set_word("thinking.type", word),
            ("between_tools", _, Off::ByDefault) => self.drop("thinking"),
            ("disabled" | "between_tools", _, Off::Never) => {
                self.drop("thinking");
                self.set_word("output_config.effort", "low");
            }
            _ => {}
        }
    }

    /// Gemini 2.5 takes a budget and no level.
    fn fit_budget(&mut self) {
        const BUDGET: &str = "generationConfig.thinkingConfig.thinkingBudget";
        match self.model.reasoning.clone() {
            Reasoning::Budget(range) => {
                let of_level = self
                    .draft
                    .each(Kind::Effort)
                    .find_map(|(_, json)| level(json))
                    .map(|level| Effort::of_level(level).budget);
                if let Some(budget) = self.draft.body.get(BUDGET).map_or(of_level, |json| json.parse().ok()) {
                    self.make(Repair::Set(BUDGET, budget.clamp(*range.start(), *range.end()).to_string()));
                }
            }
            Reasoning::Unable => self.drop("generationConfig.thinkingConfig"),
            Reasoning::Levels(_) => {}
        }
    }
}
