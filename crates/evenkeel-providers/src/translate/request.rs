//! The neutral form of a request. It borrows its text and files from the caller's body.

use std::borrow::Cow;

use super::mark::SignedReasoning;
use super::omissions::{Omissions, Refusal};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;

/// The most tools in one request.
const MAX_TOOLS: usize = 10_000;

/// A value, and the caller's name for it in case it has to be dropped.
#[derive(Clone, Debug)]
pub(crate) struct Setting<T> {
    pub(crate) field: &'static str,
    pub(crate) value: T,
}

/// What a setting means does not depend on what it was called.
impl<T: PartialEq> PartialEq for Setting<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

pub(crate) fn setting<T>(field: &'static str, value: T) -> Option<Setting<T>> {
    Some(Setting { field, value })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Request<'a> {
    pub(crate) stream: bool,
    /// The last turn is the start of the answer, which the model is to go on with.
    pub(crate) is_prefilled: bool,
    pub(crate) system: Vec<Text<'a>>,
    pub(crate) turns: Vec<Turn<'a>>,
    pub(crate) tools: Vec<Tool<'a>>,
    pub(crate) choice: Option<Setting<Choice<'a>>>,
    /// Set if the model may call only one tool at a time.
    pub(crate) one_call: Option<Setting<()>>,
    pub(crate) format: Option<Setting<Format<'a>>>,
    pub(crate) cap: Option<u64>,
    pub(crate) stop: Option<Setting<Vec<Text<'a>>>>,
    pub(crate) temperature: Option<Setting<f64>>,
    pub(crate) top_p: Option<Setting<f64>>,
    pub(crate) top_k: Option<Setting<u64>>,
    pub(crate) seed: Option<Setting<&'a str>>,
    pub(crate) cache_key: Option<Setting<Text<'a>>>,
    pub(crate) effort: Option<Setting<Effort>>,
    pub(crate) options: ReplyOptions,
    pub(crate) echo: super::reply::Echo,
}

/// What the caller wants of the reply's form.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ReplyOptions {
    pub(crate) shows_reasoning: bool,
    /// A Chat stream has usage only if it is asked for.
    pub(crate) streams_usage: bool,
    /// The caller's own API would refuse, in a later request like this one, a call with no reasoning before it.
    pub(crate) reasons_before_calls: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn say(&mut self, role: Role, mut parts: Vec<Part<'a>>) {
        // Most turns have one part, and spare room for three more would be most of a long history's memory.
        if parts.len() < 4 {
            parts.shrink_to_fit();
        }
        self.turns.push(Turn { role, parts });
    }

    pub(crate) fn offer(&mut self, tool: Tool<'a>) -> Result<(), Refusal> {
        if self.tools.len() == MAX_TOOLS {
            return Err(Refusal::malformed("tools", format!("must hold at most {MAX_TOOLS} tools")));
        }
        self.tools.push(tool);
        Ok(())
    }

    /// Only leading instructions become system text. To move a later one would spoil the prompt cache.
    pub(crate) fn instruct(&mut self, parts: Vec<Part<'a>>) {
        let mut rest = Vec::new();
        for part in parts {
            match part {
                Part::Text(text) if self.turns.is_empty() => self.system.push(text),
                other => rest.push(other),
            }
        }
        if !rest.is_empty() {
            self.say(Role::User, rest);
        }
    }

    pub(crate) fn forces_a_tool(&self) -> bool {
        self.choice.as_ref().is_some_and(|choice| matches!(choice.value, Choice::Required | Choice::Tool(_)))
    }

    pub(crate) fn level(&self) -> Option<Level> {
        self.effort.as_ref().map(|effort| effort.value.level)
    }

    pub(crate) fn stop_list(&self) -> Json<'_> {
        Json::list(self.stop.iter().flat_map(|stop| &stop.value)).unless_empty()
    }
}

/// A sampling setting within the target's range, if it `has_place` for it.
pub(crate) fn clamped(
    setting: &Option<Setting<f64>>,
    most: f64,
    has_place: bool,
    omissions: &mut Omissions<'_>,
) -> Option<f64> {
    omissions.carry(setting, has_place).map(|value| value.clamp(0.0, most))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Turn<'a> {
    pub(crate) role: Role,
    pub(crate) parts: Vec<Part<'a>>,
}

/// A history may hold millions, so the large kinds are boxed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part<'a> {
    Text(Text<'a>),
    Media(Box<Media<'a>>),
    /// What the caller was shown of the model's reasoning.
    Reasoning(Text<'a>),
    /// Signed reasoning. It stands before the part that it led to.
    Sealed(Box<SignedReasoning>),
    Call(Box<Call<'a>>),
    Result(Box<ToolResult<'a>>),
}

impl<'a> Part<'a> {
    pub(crate) fn text(&self) -> Option<&Text<'a>> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn media(&self) -> Option<&Media<'a>> {
        if let Self::Media(media) = self { Some(media) } else { None }
    }

    pub(crate) fn result(&self) -> Option<&ToolResult<'a>> {
        if let Self::Result(result) = self { Some(result) } else { None }
    }

    /// The signed reasoning in a field, if the field holds our mark. What a provider signed without passing through
    /// translation came from a deployment of the caller's own API, which the target is not.
    pub(crate) fn sealed(field: Node<'_>) -> Option<Self> {
        SignedReasoning::read(&field.text_or_empty().decode()).map(|seal| Self::Sealed(Box::new(seal)))
    }
}

pub(crate) const PDF: &str = "application/pdf";

/// An image or a PDF.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Media<'a> {
    pub(crate) is_pdf: bool,
    pub(crate) source: MediaSource<'a>,
    pub(crate) filename: Option<Text<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MediaSource<'a> {
    Base64 { mime: String, data: Text<'a> },
    Url(Text<'a>),
}

impl<'a> Media<'a> {
    /// Anything but an image or a PDF blocks, under the name of its type.
    pub(crate) fn inline(
        mime: &str,
        data: Text<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Option<Self>, Refusal> {
        let mime = mime.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let mime = if mime == "image/jpg" { "image/jpeg".to_owned() } else { mime };
        let is_word =
            |kind: &str| kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte));
        if mime != PDF && !mime.strip_prefix("image/").is_some_and(is_word) {
            return omissions.block(&mime).map(|()| None);
        }
        Ok(Some(Self { is_pdf: mime == PDF, source: MediaSource::Base64 { mime, data }, filename: None }))
    }

    /// Reads a data URL or a web address. A file may also be bare base64.
    pub(crate) fn from_url(
        url: Node<'a>,
        is_pdf: bool,
        omissions: &mut Omissions<'_>,
    ) -> Result<Option<Self>, Refusal> {
        let written = url.keyword()?;
        if written.starts_with("http:") || written.starts_with("https:") {
            return Ok(Some(Self { is_pdf, source: MediaSource::Url(url.text()?), filename: None }));
        }
        match written.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((mime, data)) => Self::inline(&Text::escaped(mime).decode(), Text::escaped(data), omissions),
            None if is_pdf && written.starts_with("JVBER") => Self::inline(PDF, url.text()?, omissions),
            None => Err(url.wrong("a web address or a data URL in base64")),
        }
    }

    pub(crate) fn into_part(self) -> Part<'a> {
        Part::Media(Box::new(self))
    }

    pub(crate) fn named(self, filename: Node<'a>) -> Self {
        Self { filename: filename.is_string().then(|| filename.text_or_empty()), ..self }
    }

    pub(crate) fn url(&self) -> Json<'_> {
        match &self.source {
            MediaSource::Base64 { mime, data } => {
                Json::Pieces(vec!["data:", mime, ";base64,", data.as_escaped()])
            }
            MediaSource::Url(url) => url.into(),
        }
    }

    /// OpenAI needs a name for each file.
    pub(crate) fn filename(&self) -> Json<'_> {
        self.filename.as_ref().filter(|name| !name.is_empty()).map_or("document.pdf".into(), Json::from)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Name<'a> {
    pub(crate) namespace: Option<Cow<'a, str>>,
    pub(crate) name: Cow<'a, str>,
}

impl<'a> Name<'a> {
    pub(crate) fn read(name: Node<'a>) -> Result<Self, Refusal> {
        Ok(Self { namespace: None, name: name.string()? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) tool: Name<'a>,
    pub(crate) arguments: Arguments<'a>,
}

/// A call's arguments, in the form that they came in.
#[derive(Clone, Debug)]
pub(crate) enum Arguments<'a> {
    Object(&'a str),
    /// JSON in a string, if the model wrote it well.
    Text(Text<'a>),
    FreeForm(Text<'a>),
}

impl PartialEq for Arguments<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.object().finish() == other.object().finish()
    }
}

impl<'a> Arguments<'a> {
    pub(crate) fn read_object(arguments: Node<'a>) -> Result<Self, Refusal> {
        Ok(Self::Object(if arguments.is_set() { arguments.object()?.raw() } else { "{}" }))
    }

    pub(crate) fn object(&self) -> Json<'_> {
        match self {
            Self::Object(json) => Json::raw(*json),
            Self::Text(text) if text.is_blank() => object! {},
            Self::Text(text) => text.as_object().map_or_else(|| object! { "arguments": text }, Json::Raw),
            Self::FreeForm(text) => object! { FREE_FORM_ARGUMENT: text },
        }
    }

    pub(crate) fn text(&self) -> Json<'_> {
        match self {
            Self::Text(text) if !text.is_blank() => text.into(),
            _ => self.object().finish().into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ToolResult<'a> {
    pub(crate) id: Cow<'a, str>,
    /// The name of the tool. It is filled in from the call.
    pub(crate) name: Cow<'a, str>,
    /// Text and media.
    pub(crate) content: Vec<Part<'a>>,
    pub(crate) is_error: bool,
}

impl<'a> ToolResult<'a> {
    pub(crate) fn new(id: Cow<'a, str>, content: Vec<Part<'a>>) -> Self {
        Self { id, name: Cow::default(), content, is_error: false }
    }

    pub(crate) fn text(&self) -> Json<'_> {
        Json::paragraphs(self.content.iter().filter_map(Part::text))
    }
}

/// A free-form tool is offered as a function with this one argument.
pub(crate) const FREE_FORM_ARGUMENT: &str = "input";
const FREE_FORM_SCHEMA: &str = r#"{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as plain text."}},"required":["input"],"additionalProperties":false}"#;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tool<'a> {
    pub(crate) name: Name<'a>,
    pub(crate) description: Text<'a>,
    /// A JSON Schema of an object.
    pub(crate) schema: Cow<'a, str>,
    pub(crate) is_strict: bool,
    pub(crate) is_free_form: bool,
}

impl<'a> Tool<'a> {
    /// Reads `name`, `description` and `strict`, which every API spells alike.
    pub(crate) fn function(spec: Node<'a>, schema: Node<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            name: Name::read(spec.at("name"))?,
            description: spec.at("description").text_or_empty(),
            schema: super::schema::of_arguments(schema)?.into(),
            is_strict: spec.at("strict").is_true(),
            is_free_form: false,
        })
    }

    /// No other API can hold the input to a grammar, so the model is shown it.
    pub(crate) fn free_form(
        spec: Node<'a>,
        grammar: Node<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Self, Refusal> {
        let mut description = spec.at("description").text_or_empty();
        if grammar.is_string() {
            omissions.drop("grammar");
            description.push(&Text::plain("\n\nThe `input` argument must follow this grammar:\n"));
            description.push(&grammar.text()?);
        }
        let name = Name::read(spec.at("name"))?;
        Ok(Self { name, description, schema: FREE_FORM_SCHEMA.into(), is_strict: false, is_free_form: true })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Choice<'a> {
    Auto,
    None,
    Required,
    Tool(Name<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Format<'a> {
    AnyJson,
    Schema { schema: Cow<'a, str>, is_strict: bool, description: Text<'a> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

/// Each level, its name in every API, and the tokens that stand for it where a model takes a budget.
const LEVELS: [(Level, &str, u64); 7] = [
    (Level::None, "none", 0),
    (Level::Minimal, "minimal", 1024),
    (Level::Low, "low", 2048),
    (Level::Medium, "medium", 8192),
    (Level::High, "high", 16_384),
    (Level::ExtraHigh, "xhigh", 32_768),
    (Level::Max, "max", 65_536),
];

impl Level {
    pub(crate) fn named(word: &str) -> Option<Self> {
        LEVELS.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(word)).map(|&(level, ..)| level)
    }

    pub(crate) fn as_str(self) -> &'static str {
        LEVELS[self as usize].1
    }
}

/// How hard to reason, both as a level and in tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Effort {
    pub(crate) level: Level,
    pub(crate) budget: u64,
}

impl Effort {
    pub(crate) fn of_level(level: Level) -> Self {
        Self { level, budget: LEVELS[level as usize].2 }
    }

    /// A budget is room to think and not an order to, so even a large one is only `High`.
    pub(crate) fn of_budget(budget: u64) -> Self {
        let level = match budget {
            0 => Level::None,
            1..=4096 => Level::Low,
            4097..=12_288 => Level::Medium,
            _ => Level::High,
        };
        Self { level, budget }
    }

    /// A level that is new to us is dropped.
    pub(crate) fn read(
        field: &'static str,
        level: Node<'_>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Option<Setting<Self>>, Refusal> {
        let found = Level::named(level.keyword()?);
        if found.is_none() {
            omissions.drop(field);
        }
        Ok(found.and_then(|level| setting(field, Self::of_level(level))))
    }
}
