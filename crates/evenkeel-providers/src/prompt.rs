//! A prompt or a conversation, and its answer, in any API, for code that makes requests of its own.

use crate::api::{Api, Chat, ReadRequest};
use crate::json::node::{Document, Node};
use crate::json::text::Text;
use crate::translate::models::Model;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{Media, MediaSource, PDF, Part, Request, Role};

pub struct Prompt<'a> {
    pub model: &'a str,
    pub system: Option<&'a str>,
    pub text: &'a str,
    /// The most tokens in the answer.
    pub cap: Option<u64>,
}

impl Prompt<'_> {
    /// The JSON of the request, to be sent to [`path`].
    pub fn request(&self, api: Api) -> String {
        let embedding = || crate::json::build::object! { "model": self.model, "input": self.text };
        api.text().map_or_else(embedding, |api| api.write_prompt(self)).finish()
    }
}

/// More than one prompt: earlier turns, images and PDFs.
pub struct Conversation<'a> {
    pub model: &'a str,
    pub system: Option<&'a str>,
    /// The earlier turns, as a list of Chat Completions messages in JSON.
    pub history: Option<&'a str>,
    /// They open the user's last turn.
    pub files: Vec<File<'a>>,
    /// It ends that turn, unless it is blank.
    pub text: &'a str,
}

pub enum File<'a> {
    Base64 { mime: &'a str, data: &'a str },
    Url { url: &'a str, is_pdf: bool },
}

impl Conversation<'_> {
    /// The JSON of a request in which the turns are as they were given, or else why the API cannot take them.
    pub fn request(&self, api: Api) -> Result<String, String> {
        if api == Api::Chat && self.files.iter().any(|file| matches!(file, File::Url { is_pdf: true, .. })) {
            return Err("Chat Completions takes a PDF only as a file, and the Responses and Messages APIs take its URL".into());
        }
        self.write(api).map_err(|refusal| match refusal {
            Refusal::Blocked(name) => format!("`{name}` cannot be sent in a conversation"),
            Refusal::Unsuited(reason) => reason.to_owned(),
            Refusal::Malformed { field, problem } => format!("`{field}` {problem}"),
        })
    }

    fn write(&self, api: Api) -> Result<String, Refusal> {
        let writer = api.text().ok_or_else(|| Refusal::Blocked(api.as_str().to_owned()))?;
        let history = format!(r#"{{"messages":{}}}"#, self.history.unwrap_or("[]"));
        let (history, mut omissions) = (Document::parse(history.as_bytes())?, Omissions::new(&[]));
        let mut request: Request<'_> = Chat.read_request(history.root(), &mut omissions)?;
        request.system.splice(..0, self.system.map(Text::plain).filter(|text| !text.is_blank()));

        let mut parts: Vec<_> = self.files.iter().map(File::part).collect();
        let has_text = !self.text.trim().is_empty();
        parts.extend(has_text.then(|| Part::Text(Text::plain(self.text))));
        match request.turns.last_mut() {
            // Files with no words of their own belong to the question before them.
            Some(last) if !has_text && last.role == Role::User => last.parts.append(&mut parts),
            _ if !parts.is_empty() => request.say(Role::User, parts),
            Some(_) => {}
            None => {
                return Err(Refusal::malformed("messages", "must hold a message that is not the system's"));
            }
        }
        let model = Model::of(api, self.model);
        Ok(writer.write_request(&request, self.model, &model, &mut omissions)?.finish())
    }
}

impl<'a> File<'a> {
    fn part(&self) -> Part<'a> {
        let (is_pdf, source) = match *self {
            Self::Base64 { mime, data } => {
                (mime == PDF, MediaSource::Base64 { mime: mime.into(), data: Text::plain(data) })
            }
            Self::Url { url, is_pdf } => (is_pdf, MediaSource::Url(Text::plain(url))),
        };
        Media { is_pdf, source, filename: None }.into_part()
    }
}

/// Where a request for a whole answer goes.
pub fn path(api: Api, model: &str) -> String {
    api.text().map_or_else(|| "/v1/embeddings".to_owned(), |api| api.path(model, false))
}

/// The path and the JSON of the field that asks for an answer that fits `schema`. The answer must still be checked.
pub fn schema_field(api: Api, schema: &str) -> Option<(&'static str, String)> {
    Some(api.text()?.write_schema(schema))
}

/// The highest token cap that `model` takes, if that is known.
pub fn highest_cap(api: Api, model: &str) -> Option<u64> {
    model.to_lowercase().contains("claude").then(|| Model::of(api, model).most_tokens)
}

/// The text of each answer in a reply, or where it has none, the JSON of its tool calls, one to a line. `None` if the
/// reply is in no API that answers with text.
pub fn answers(reply: &[u8]) -> Option<Vec<String>> {
    let reply = Document::parse(reply).ok()?;
    let answers = Api::ALL.iter().find_map(|api| api.text()?.answers(reply.root()))?;
    Some(answers.iter().map(|parts| text_of(parts)).collect())
}

fn text_of(parts: &[Node<'_>]) -> String {
    let texts = parts.iter().flat_map(|&part| [part, part.at("text"), part.at("refusal")]);
    let text: String = texts.map(Node::string_or_empty).collect();
    if !text.is_empty() {
        return text;
    }
    let is_call = |part: &&Node<'_>| {
        let kind = part.at("type").word();
        part.at("functionCall").or(part.at("function")).or(part.at("custom")).is_set()
            || kind.ends_with("_call")
            || kind.ends_with("tool_use")
    };
    let compact = |call: &Node<'_>| {
        serde_json::from_str::<serde_json::Value>(call.raw()).unwrap_or_default().to_string()
    };
    parts.iter().filter(is_call).map(compact).collect::<Vec<_>>().join("\n")
}
