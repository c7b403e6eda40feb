//! The providers' Batch APIs: how rows are handed in, what a batch says of itself, and how its results are read.

mod anthropic;
mod openai;
mod results;
#[cfg(test)]
mod tests;
pub mod usage;

use std::io::{self, Write};

use serde_json::Value;

pub use results::{LONGEST_RESULT, ResultsReader, RowOutcome, RowResult};

/// The calls that can go in a batch.
const URLS: [&str; 5] =
    ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/messages"];

pub trait BatchApi: Sync {
    /// Where batches are created and listed. Each has its own path below this.
    fn path(&self) -> &'static str;

    /// The query parameter that names the last batch of the page before.
    fn page_parameter(&self) -> &'static str;

    /// The most rows in a batch, each text of an embeddings request counting as one.
    fn most_rows(&self) -> u64;

    fn most_bytes(&self) -> u64;

    /// What goes around the rows of the batch that has this label.
    fn envelope(&self, label: &str) -> Envelope;

    /// What goes before a row's body. A closing brace follows that.
    fn row_opening(&self, id: &str, url: &str) -> String;

    /// Set if the rows are uploaded as a file, which the batch then names. Otherwise they are the body of the create.
    fn files(&self) -> Option<&'static dyn FileApi>;

    fn read_batch(&self, batch: &Value) -> Option<Batch>;

    fn read_result<'a>(&self, line: &'a [u8]) -> Option<RowResult<'a>>;
}

pub trait FileApi {
    /// Where files are uploaded and listed. Each has its own path below this.
    fn path(&self) -> &'static str;

    /// The name under which the rows of a batch are uploaded.
    fn name(&self, label: &str) -> String;

    /// The body that creates a batch.
    fn create(&self, file: &str, url: &str, label: &str) -> String;
}

pub struct Envelope {
    pub content_type: String,
    pub opening: String,
    pub separator: &'static str,
    pub closing: String,
}

/// A batch, as its provider describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub id: String,
    /// By the provider's clock, in Unix seconds.
    pub created: i64,
    /// `None` if the API has no labels, and empty if this batch has none of ours.
    pub label: Option<String>,
    /// The provider's own word, such as `in_progress`.
    pub status: String,
    pub has_ended: bool,
    pub is_cancelling: bool,
    pub rows: u64,
    pub succeeded: u64,
    /// Why it was refused as a whole.
    pub refusal: Option<Refusal>,
    /// The paths from which its results are read.
    pub results: Vec<String>,
    /// The paths to delete when it is done with.
    pub leftovers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// It does not fit in the account's queue, which holds this many input tokens if that is stated.
    QueueFull {
        tokens: Option<u64>,
    },
    /// Nothing is wrong with the batch itself.
    Passing,
    Lasting(String),
}

/// The usual form of a call's path, if such a call can go in a batch.
pub fn batch_url(path: &str) -> Option<&'static str> {
    URLS.into_iter().find(|url| path.trim_end_matches('/').ends_with(&url["/v1".len()..]))
}

/// The Batch API for calls to a [`batch_url`].
pub fn api_for(url: &str) -> &'static dyn BatchApi {
    if url == "/v1/messages" { &anthropic::MessageBatches } else { &openai::Batches }
}

/// What a request counts as, against [`BatchApi::most_rows`].
pub fn rows_in(url: &str, body: &[u8]) -> u64 {
    let texts = || {
        let body: Value = serde_json::from_slice(body).ok()?;
        // A list of numbers is the tokens of one text.
        body["input"].as_array().filter(|input| !input.iter().all(Value::is_number)).map(Vec::len)
    };
    if url == "/v1/embeddings" { texts().unwrap_or(1) as u64 } else { 1 }
}

/// Writes a row's body on one line. Valid JSON has line breaks only between its tokens.
pub fn write_body(out: &mut impl Write, body: &[u8]) -> io::Result<()> {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', body).chain([body.len()]) {
        out.write_all(&body[start..end])?;
        start = end + 1;
    }
    out.write_all(b"}")
}

/// A provider's id for a batch or a file, if it is safe to put in a path.
pub fn read_id(id: &Value) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=".contains(&byte);
    id.as_str().filter(|id| (1..=512).contains(&id.len()) && !id.starts_with('.') && id.bytes().all(is_plain))
}

/// A status goes to a terminal.
fn read_status(status: &Value) -> Option<String> {
    Some(status.as_str()?.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(40).collect())
}
