//! What is particular to each API.
//!
//! An API that answers with text has a folder, in which each file implements one of the traits that make up
//! [`TextApi`]. The others, which are only passed through, have one file with their [`Grammar`].

mod chat;
mod gemini;
mod interactions;
mod media;
pub(crate) mod messages;
mod openai;
pub(crate) mod other;
pub(crate) mod responses;

use serde::Deserialize;

use crate::dialect::Dialect;
use crate::json::build::Json;
use crate::json::node::Node;
use crate::prompt::Prompt;
use crate::resume::Resume;
use crate::stream::Grammar;
use crate::translate::models::Model;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::reply::{Event, ReadEvents, Reply, WriteEvents};
use crate::translate::request::{ReplyOptions, Request};
use evenkeel_core::Error;
pub(crate) use {
    chat::Chat, gemini::Gemini, interactions::Interactions, media::Media, messages::Messages,
    responses::Responses,
};

/// An API that a deployment may or may not serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions and completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// Gemini's own API.
    Gemini,
    /// OpenAI's embeddings.
    Embeddings,
}

impl Api {
    /// Every API.
    pub const ALL: &[Self] = &[Self::Chat, Self::Responses, Self::Messages, Self::Gemini, Self::Embeddings];

    /// Its name in the config file and in headers.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
            Self::Embeddings => "embeddings",
        }
    }

    /// The API that [`as_str`](Self::as_str) gives this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| api.as_str() == name)
    }

    pub(crate) fn text(self) -> Option<&'static dyn TextApi> {
        match self {
            Self::Chat => Some(&Chat),
            Self::Responses => Some(&Responses),
            Self::Messages => Some(&Messages),
            Self::Gemini => Some(&Gemini),
            Self::Embeddings => None,
        }
    }
}

#[doc(hidden)]
impl From<Api> for Dialect {
    fn from(api: Api) -> Self {
        match api {
            Api::Messages => Self::Anthropic,
            Api::Gemini => Self::Gemini,
            Api::Chat | Api::Responses | Api::Embeddings => Self::OpenAi,
        }
    }
}

/// Where an API's requests keep things. A path has dots between its keys.
pub(crate) struct Fields {
    pub(crate) api: Api,
    pub(crate) history: &'static str,
    /// The paths of the cap on the output.
    pub(crate) caps: &'static [&'static str],
    /// The headers that a request needs, besides its key and its type.
    pub(crate) headers: &'static [(&'static str, &'static str)],
}

/// All that is known of one API. No code is written for a pair of them.
pub(crate) trait TextApi: Grammar + Resume + ReadRequest + WriteRequest + Strip + Replies {
    fn fields(&self) -> &'static Fields;
    /// The path and query of a request.
    fn path(&self, model: &str, streams: bool) -> String;
    /// The request for one prompt, with nothing in it that the prompt does not ask for.
    fn write_prompt<'a>(&self, prompt: &Prompt<'a>) -> Json<'a>;
    /// The path and the JSON of the field that asks for an answer that fits `schema`, as far as the API can.
    fn write_schema(&self, schema: &str) -> (&'static str, String);
    /// The parts of each answer in a reply, or `None` if the reply is not in this API.
    fn answers<'a>(&self, reply: Node<'a>) -> Option<Vec<Vec<Node<'a>>>>;
    /// The reply to a call that counts tokens, if the API has one.
    fn token_count(&self, tokens: u64) -> Option<Json<'static>>;
    fn event_reader(&self) -> Box<dyn ReadEvents>;
    fn event_writer(&self, options: ReplyOptions) -> Box<dyn WriteEvents>;
}

pub(crate) trait ReadRequest {
    fn read_request<'a>(&self, body: Node<'a>, omissions: &mut Omissions<'_>)
    -> Result<Request<'a>, Refusal>;
}

pub(crate) trait WriteRequest {
    fn write_request<'a>(
        &self,
        request: &'a Request<'a>,
        name: &'a str,
        model: &'a Model,
        omissions: &mut Omissions<'_>,
    ) -> Result<Json<'a>, Refusal>;
}

pub(crate) type IsForeign<'f> = &'f dyn Fn(Node<'_>) -> bool;

pub(crate) trait Strip {
    /// The request without the reasoning whose signature or id `is_foreign`, and without the ids that translated
    /// replies left in it. `None` if it has none of that.
    fn strip<'a>(&self, body: Node<'a>, model: &Model, is_foreign: IsForeign<'_>) -> Option<Json<'a>>;
}

pub(crate) trait Replies {
    fn read_reply<'a>(&self, body: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error>;
    fn write_reply<'a>(&self, reply: &'a Reply, options: ReplyOptions) -> Result<Json<'a>, Error>;
}
