//! A request as a deployment is about to be sent it, and the changes that can be made to it.

use http::HeaderMap;

use super::hints::{HINTS, Hint, Kind};
use crate::api::Api;
use crate::api::messages::strip::allows_manual_thinking;
use crate::json::edit::Object;
use crate::json::elements;
use crate::translate::omissions::printable;
use crate::translate::request::Level;

const BETA_HEADER: &str = "anthropic-beta";
/// Where Bedrock takes the betas.
const BETA_FIELD: &str = "anthropic_beta";
/// Far more than any client sends.
const MOST_BETAS: usize = 256;
/// Anthropic takes no smaller budget.
const LEAST_BUDGET: u64 = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Repair {
    Drop(&'static Hint),
    /// These betas go.
    DropBetas(Vec<String>),
    Rename {
        from: &'static str,
        to: &'static str,
    },
    /// The cap on the output is at most this.
    LowerCap(u64),
    /// The effort at this path is the nearest of these.
    Effort(&'static str, Vec<Level>),
    /// The field at this path has this JSON.
    Set(&'static str, String),
    /// Adaptive thinking becomes thinking by this budget, or goes where the request allows none.
    ThinkByBudget(u64),
    /// The stop sequences are left out, and we look for them in the answer. Translation does that.
    CutAtStops,
}

pub struct Draft<'a> {
    pub body: Object<'a>,
    /// The betas in its header.
    pub betas: Vec<String>,
    /// What has been changed, for `x-evenkeel-dropped`.
    pub changed: Vec<String>,
    pub(super) is_chat: bool,
    /// In bytes, before any change.
    pub(super) length: usize,
    pub(super) version: Option<http::HeaderValue>,
}

impl<'a> Draft<'a> {
    pub fn new(api: Option<Api>, body: &'a [u8], headers: &HeaderMap) -> Option<Self> {
        let version = headers.get("anthropic-version").cloned();
        Some(Self {
            body: Object::read(body)?,
            betas: Self::betas_in(headers),
            changed: Vec::new(),
            is_chat: api == Some(Api::Chat),
            length: body.len(),
            version,
        })
    }

    pub fn betas_in(headers: &HeaderMap) -> Vec<String> {
        let lists = headers.get_all(BETA_HEADER).into_iter().filter_map(|list| list.to_str().ok());
        let betas = lists.flat_map(|list| list.split(',')).map(str::trim).filter(|beta| !beta.is_empty());
        betas.take(MOST_BETAS).map(str::to_owned).collect()
    }

    pub(super) fn all_betas(&self) -> Vec<String> {
        [self.betas.clone(), self.betas_in_body()].concat()
    }

    fn betas_in_body(&self) -> Vec<String> {
        let mut betas = Vec::new();
        elements(self.body.get(BETA_FIELD).unwrap_or_default(), |beta| {
            if betas.len() < MOST_BETAS {
                betas.extend(crate::json::read::<String>(Some(beta)));
            }
        });
        betas
    }

    /// The path and JSON of each hint of this kind that it has.
    pub(super) fn each(&self, kind: Kind) -> impl Iterator<Item = (&'static str, &str)> {
        HINTS.iter().filter(move |hint| hint.kind == kind).filter_map(|hint| hint.find(&self.body))
    }

    /// Whether it asks for reasoning or for none, if it says.
    pub(super) fn reasons(&self) -> Option<bool> {
        let by_type = self.body.text("thinking.type").map(|kind| kind == "enabled" || kind == "adaptive");
        let by_level = || self.each(Kind::Effort).next().map(|(_, json)| level(json) != Some(Level::None));
        by_type.or_else(by_level).or_else(|| self.each(Kind::Budget).next().map(|(_, json)| json != "0"))
    }

    /// False if that changes nothing.
    pub fn apply(&mut self, repair: &Repair) -> bool {
        let before = self.changed.len();
        match repair {
            Repair::Drop(hint) => self.drop(hint),
            Repair::DropBetas(betas) => self.drop_betas(betas),
            Repair::Rename { from, to } => self.rename(from, to),
            Repair::LowerCap(most) => self.lower_cap(*most),
            Repair::Effort(path, allowed) => self.move_effort(path, allowed),
            Repair::Set(path, json) => self.set(path, json.clone()),
            Repair::ThinkByBudget(budget) => self.think_by_budget(*budget),
            Repair::CutAtStops => return self.each(Kind::Stop).next().is_some(),
        }
        self.changed.len() > before
    }

    fn note(&mut self, path: &str) {
        self.changed.push(path.trim_start_matches("generationConfig.").to_owned());
    }

    fn set(&mut self, path: &str, json: String) {
        if self.body.get(path) != Some(&json) {
            self.body.set_json(path, json);
            self.note(path);
        }
    }

    fn drop(&mut self, hint: &Hint) {
        let Some((path, _)) = hint.find(&self.body) else { return };
        for path in hint.paths() {
            self.body.remove(path);
        }
        self.note(if path.contains('*') { hint.name() } else { path });
        // An edit that clears thinking is refused when thinking is off.
        let clears_thinking = |kind: &str| kind.contains("clear_thinking");
        if path == "thinking" && self.body.find("context_management.edits.*.type", &clears_thinking).is_some()
        {
            self.body.retain("context_management.edits", |edit| !clears_thinking(edit));
        }
    }

    fn drop_betas(&mut self, refused: &[String]) {
        let gone: Vec<_> = self.all_betas().into_iter().filter(|beta| refused.contains(beta)).collect();
        if gone.is_empty() {
            return;
        }
        self.betas.retain(|beta| !gone.contains(beta));
        self.body
            .retain(BETA_FIELD, |json| serde_json::from_str(json).is_ok_and(|beta| !gone.contains(&beta)));
        self.note(BETA_HEADER);
        self.changed.extend(gone.iter().map(|beta| printable(beta)));
    }

    fn rename(&mut self, from: &str, to: &str) {
        let Some(json) = self.body.get(from).map(str::to_owned) else { return };
        // Of two caps the lower one stays, since that is the one that money was set aside for, or less.
        let is_lower = self
            .body
            .number(from)
            .zip(self.body.number(to))
            .is_some_and(|(from, to)| (1.0..to).contains(&from));
        if is_lower || self.body.get(to).is_none() {
            self.body.set_json(to, json);
        }
        self.body.remove(from);
        self.note(from);
    }

    fn lower_cap(&mut self, most: u64) {
        let is_above = |json: &str| json.parse::<f64>().is_ok_and(|cap| cap > most as f64);
        let paths: Vec<_> =
            self.each(Kind::Cap).filter(|(_, json)| is_above(json)).map(|(path, _)| path).collect();
        for path in &paths {
            self.set(path, most.to_string());
        }
        // Anthropic's budget must stay below the cap.
        if !paths.is_empty() && self.body.number("thinking.budget_tokens") >= Some(most as f64) {
            match (most - most / 4, Hint::at("thinking")) {
                (..LEAST_BUDGET, Some(thinking)) => self.drop(thinking),
                (room, _) => self.set("thinking.budget_tokens", room.to_string()),
            }
        }
    }

    fn think_by_budget(&mut self, budget: u64) {
        let cap = self.body.number("max_tokens").unwrap_or_default() as u64;
        let budget = budget.max(LEAST_BUDGET).min(cap - cap / 4);
        let forces_a_tool =
            self.body.text("tool_choice.type").is_some_and(|kind| kind == "any" || kind == "tool");
        if budget >= LEAST_BUDGET
            && !forces_a_tool
            && self.body.get("messages").is_some_and(allows_manual_thinking)
        {
            self.set("thinking", format!(r#"{{"type":"enabled","budget_tokens":{budget}}}"#));
        } else if let Some(thinking) = Hint::at("thinking") {
            self.drop(thinking);
        }
    }

    fn move_effort(&mut self, path: &str, allowed: &[Level]) {
        let Some(json) = self.body.get(path) else { return };
        let Some(wanted) = level(json).filter(|wanted| !allowed.contains(wanted)) else { return };
        // Of two that are as near, the higher.
        let distance = |level: &&Level| ((**level as u8).abs_diff(wanted as u8), **level < wanted);
        if let Some(nearest) = allowed.iter().min_by_key(distance) {
            let quoted = format!("\"{}\"", nearest.as_str());
            self.set(path, if json.contains(char::is_uppercase) { quoted.to_uppercase() } else { quoted });
        }
    }
}

/// The level that a JSON string names.
pub(super) fn level(json: &str) -> Option<Level> {
    Level::named(json.trim_matches('"'))
}
