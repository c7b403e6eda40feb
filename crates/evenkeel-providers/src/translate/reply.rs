//! The neutral form of a reply, and of the events that a reply or a stream is read into.

use std::borrow::Cow;
use std::sync::Arc;

use super::mark::SignedReasoning;
use crate::json::node::Node;
use crate::json::text::Text;
use evenkeel_core::{Error, ErrorKind};

/// What a provider said. A whole reply is read into the same events as a stream.
#[derive(Debug)]
pub(crate) enum Event<'a> {
    Start(Head),
    Text(Text<'a>),
    /// A new message of the same turn begins. Commentary is what the model says on the way to its answer.
    Message {
        is_commentary: bool,
    },
    Refusal(Text<'a>),
    Reasoning(Text<'a>),
    /// Ends the reasoning so far, and signs it.
    Sealed(SignedReasoning),
    /// `slot` is any number that tells this call from the reply's others. The id may be empty.
    Call {
        slot: u64,
        id: String,
        name: String,
    },
    Arguments {
        slot: u64,
        text: Text<'a>,
    },
    CallEnd {
        slot: u64,
    },
    /// Content of the named kind, such as an image, that the neutral form has no place for.
    Foreign(&'a str),
    /// The counts so far.
    Usage(Usage),
    Finish(Finish),
    /// The answer is whole.
    End,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Head {
    pub(crate) id: String,
    pub(crate) model: String,
    /// In seconds since 1970, or 0 if the provider does not say.
    pub(crate) created: u64,
}

impl Head {
    pub(crate) fn read(id: Node<'_>, model: Node<'_>, created: Option<u64>) -> Self {
        Self { id: id.string_or_empty(), model: model.string_or_empty(), created: created.unwrap_or(0) }
    }
}

/// `input` includes `cached` and `cache_written`, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) input: u64,
    pub(crate) cached: u64,
    pub(crate) cache_written: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    /// The model ended its turn, with tool calls or without.
    Stop,
    Length,
    Filtered,
    /// Any other reason. It is written as an answer that is not complete, never as a normal stop.
    Unknown,
}

/// The request's settings, by name and as JSON, for an API whose replies repeat them.
pub(crate) type Echo = Arc<[(&'static str, Cow<'static, str>)]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reply {
    pub(crate) echo: Echo,
    pub(crate) head: Head,
    pub(crate) blocks: Vec<Block>,
    pub(crate) finish: Option<Finish>,
    /// The stop sequence at which we cut the text.
    pub(crate) stop_sequence: Option<String>,
    pub(crate) usage: Usage,
}

impl Reply {
    pub(crate) fn finish(&self) -> Finish {
        self.finish.unwrap_or(Finish::Unknown)
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block.kind, Kind::Call(_)))
    }

    /// The finish for an API that has no field for a refusal, and so shows it as text.
    pub(crate) fn finish_with_refusal(&self) -> Finish {
        if self.blocks.iter().any(|block| block.kind == Kind::Refusal) {
            Finish::Filtered
        } else {
            self.finish()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Block {
    pub(crate) kind: Kind,
    /// The text, or a call's arguments or free-form input.
    pub(crate) text: Text<'static>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    Refusal,
    /// With our mark if the provider signed it.
    Reasoning(Option<String>),
    Call(ToolCall),
}

/// A call under the names that the caller knows.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ToolCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) is_free_form: bool,
}

/// Reads one API's stream.
pub(crate) trait ReadEvents: Send + Sync + std::fmt::Debug {
    /// Reads the JSON of one event, which had `name` on its `event:` line.
    fn read<'a>(&mut self, name: &str, data: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error>;
}

/// Writes one API's stream. Blocks come one at a time: `open`, any number of `delta`, `close`.
pub(crate) trait WriteEvents: Send + Sync + std::fmt::Debug {
    fn start(&mut self, reply: &Reply, out: &mut String);
    fn open(&mut self, reply: &Reply, index: usize, out: &mut String);
    fn delta(&mut self, reply: &Reply, index: usize, text: &Text<'_>, out: &mut String);
    fn close(&mut self, reply: &Reply, index: usize, out: &mut String);
    fn end(&mut self, reply: &Reply, out: &mut String);
}

/// The error for a reply that cannot be given to the caller as an answer.
pub(crate) fn unusable(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidResponse, format!("The provider's reply cannot be translated: {problem}."))
}
