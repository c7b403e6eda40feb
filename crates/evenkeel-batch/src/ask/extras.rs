//! What a row sends besides its prompt: a conversation, and attachments.

use anyhow::{Context, Result, ensure};
use evenkeel_providers::prompt::File;
use evenkeel_queue::store::Key;
use evenkeel_tables::Cell;
use evenkeel_tables::json::{Members, object};
use serde_json::value::RawValue;

use super::attachment::{Attachment, Content, MAX_ROW_BYTES, is_pdf_url};
use super::draft::Problem;
use super::files::{FileHash, Files};

/// Data sets keep notes of their own in a message, which providers would refuse.
const MESSAGE_FIELDS: [&str; 5] = ["role", "content", "name", "tool_calls", "tool_call_id"];
const NOT_A_CONVERSATION: &str = "the cell is not a list of messages that each have a `role` and a `content`";

#[derive(Default)]
pub struct Extras {
    /// A list of messages, in JSON.
    pub history: Option<String>,
    attached: Vec<Attached>,
}

enum Attached {
    Url(String),
    File { content: Content, mime: &'static str, hash: FileHash },
}

impl Extras {
    /// Checks the cells, and does not yet read the files that they name.
    pub fn of(conversation: Option<&Cell>, attachments: &[&Cell], files: &Files) -> Result<Self, Problem> {
        let history = conversation.filter(|cell| !cell.is_blank()).map(history).transpose();
        let history = history.map_err(|cause| Problem::new(Problem::CONVERSATION, cause))?.flatten();
        let attached =
            examine(attachments, files).map_err(|cause| Problem::new(Problem::ATTACHMENT, cause))?;
        Ok(Self { history, attached })
    }

    pub fn with_hashes(mut self, files: &Files) -> Result<Self, Problem> {
        for attached in &mut self.attached {
            if let Attached::File { content, hash, .. } = attached {
                *hash = files.hash(content).map_err(|cause| Problem::new(Problem::ATTACHMENT, cause))?;
            }
        }
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.history.is_none() && self.attached.is_empty()
    }

    /// The key of a request that has these as well as a `prompt`.
    pub fn key(&self, prompt: Key) -> Key {
        if self.is_empty() {
            return prompt;
        }
        let attached = self.attached.iter().map(|attached| match attached {
            Attached::Url(url) => url.as_bytes(),
            Attached::File { hash, .. } => hash,
        });
        let history = self.history.as_deref().unwrap_or_default();
        Key::of([b"extras", &prompt.bytes()[..], history.as_bytes()].into_iter().chain(attached))
    }

    /// The attachments, with a `mark` in place of each file's content.
    pub fn marked<'a>(&'a self, mark: &'a str) -> Vec<File<'a>> {
        let marked = |attached: &'a Attached| match attached {
            Attached::Url(url) => File::Url { url, is_pdf: is_pdf_url(url) },
            Attached::File { mime, .. } => File::Base64 { mime, data: mark },
        };
        self.attached.iter().map(marked).collect()
    }

    /// Has `files` remember where each file is, and gives their hashes in order.
    pub fn keep(&self, files: &Files) -> Result<Vec<FileHash>> {
        let mut hashes = Vec::new();
        for attached in &self.attached {
            if let Attached::File { content, hash, .. } = attached {
                files.keep(*hash, content)?;
                hashes.push(*hash);
            }
        }
        Ok(hashes)
    }
}

fn examine(cells: &[&Cell], files: &Files) -> Result<Vec<Attached>> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for cell in cells {
        for attachment in Attachment::all_in(cell)? {
            all.push(match attachment {
                Attachment::Url(url) => Attached::Url(url),
                Attachment::File(content) => {
                    let (mime, size) = content.examine(&files.folders)?;
                    bytes += size;
                    ensure!(
                        bytes <= MAX_ROW_BYTES,
                        "the row's files take more than 48 MiB, which is the limit for a row"
                    );
                    Attached::File { content, mime, hash: FileHash::default() }
                }
            });
        }
    }
    Ok(all)
}

/// The messages, spelt alike whichever format they came in. `None` for an empty list.
fn history(cell: &Cell) -> Result<Option<String>> {
    let text = cell.text();
    let messages: Vec<&RawValue> = serde_json::from_str(&text).ok().context(NOT_A_CONVERSATION)?;
    let message = |json: &&RawValue| {
        let members = Members::parse(json.get()).ok()?;
        // Parquet gives every message all the fields that any has.
        let field = |name| {
            Some((name, Cell::from_json(members.get(name)?))).filter(|(_, value)| *value != Cell::Empty)
        };
        field("role")?;
        field("content").or_else(|| field("tool_calls"))?;
        Some(object(
            MESSAGE_FIELDS
                .into_iter()
                .filter_map(field)
                .map(|(name, value)| (name, value.json().into_owned())),
        ))
    };
    let messages = messages.iter().map(message).collect::<Option<Vec<_>>>().context(NOT_A_CONVERSATION)?;
    Ok((!messages.is_empty()).then(|| format!("[{}]", messages.join(","))))
}
