//! What a cell attaches: images and PDFs, by their path, their address or their bytes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use evenkeel_tables::json::Members;
use evenkeel_tables::{Cell, media};

/// Anthropic takes no larger request, and OpenAI little more.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// In base64, these fill the 64 MiB that a request may have.
pub const MAX_ROW_BYTES: u64 = 48 << 20;
const MAX_IN_A_CELL: usize = 1000;
const TYPES: &str = "a PNG, JPEG, GIF or WebP image, or a PDF";

pub enum Attachment {
    /// It is passed on, and never fetched.
    Url(String),
    File(Content),
}

pub enum Content {
    /// As the cell spells it.
    Path(String),
    Bytes(Vec<u8>),
}

/// Where paths start, and where they may lead. A table can come from anywhere, and must not send the user's own files away.
pub struct Folders {
    base: PathBuf,
    root: Option<PathBuf>,
}

impl Attachment {
    /// A cell may hold nothing, one attachment or a list of them.
    pub fn all_in(cell: &Cell) -> Result<Vec<Self>> {
        let parsed;
        let cell = match cell {
            Cell::Binary(inner) if matches!(**inner, Cell::Json(_)) => inner,
            // As a CSV file holds a list or an object.
            Cell::Text(text) if text.starts_with(['[', '{']) => {
                parsed = serde_json::from_str(text).map(Cell::from_json);
                parsed.as_ref().unwrap_or(cell)
            }
            _ => cell,
        };
        let Some(items) = cell.items() else { return Ok(Vec::from_iter(Self::of(cell)?)) };
        ensure!(items.len() <= MAX_IN_A_CELL, "the cell lists more than {MAX_IN_A_CELL} files");
        items.iter().filter_map(|item| Self::of(item).transpose()).collect()
    }

    fn of(cell: &Cell) -> Result<Option<Self>> {
        if cell.is_blank() {
            return Ok(None);
        }
        let text = cell.text();
        let bytes = match cell {
            Cell::Json(json) => return Self::of_hugging_face(json),
            _ if is_raw(&text) => text.as_bytes().to_vec(),
            _ if cell.is_file() => decode(&text)?,
            _ => return Self::named(text.trim()).map(Some),
        };
        Ok(Some(Self::File(Content::Bytes(bytes))))
    }

    fn of_hugging_face(json: &str) -> Result<Option<Self>> {
        let members = Members::parse(json)
            .ok()
            .filter(|members| members.get("bytes").or(members.get("path")).is_some());
        let members =
            members.context("the cell is not a path, a URL, bytes, or an object with `bytes` or `path`")?;
        let member = |name| members.get(name).map(Cell::from_json).filter(|cell| !cell.is_blank());
        match (member("bytes"), member("path")) {
            (Some(bytes), _) => Self::of(&Cell::Binary(bytes.into())),
            (None, Some(path)) => Self::named(path.text().trim()).map(Some),
            (None, None) => Ok(None),
        }
    }

    fn named(name: &str) -> Result<Self> {
        let scheme = name.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            None => Ok(Self::File(Content::Path(name.to_owned()))),
            Some("http" | "https") => Ok(Self::Url(name.to_owned())),
            Some(_) => bail!("{} is not a path, or a URL that starts with http:// or https://", shown(name)),
        }
    }
}

/// The bytes of a PDF can all be letters, and are then read as text.
fn is_raw(text: &str) -> bool {
    media::type_of(text.as_bytes()).is_some() && text.contains(['\n', '\r'])
}

/// Base64, which may be in a data URL and in lines.
fn decode(text: &str) -> Result<Vec<u8>> {
    let encoded =
        text.strip_prefix("data:").and_then(|url| url.split_once(";base64,")).map_or(text, |(_, data)| data);
    let decoded = match encoded.contains(['\n', '\r']) {
        true => BASE64_STANDARD.decode(encoded.replace(['\n', '\r'], "")),
        false => BASE64_STANDARD.decode(encoded),
    };
    decoded.map_err(|_| anyhow!("the cell does not hold {TYPES}"))
}

pub fn is_pdf_url(url: &str) -> bool {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    [path, url].iter().any(|text| text.to_ascii_lowercase().ends_with(".pdf"))
}

fn shown(name: &str) -> String {
    format!("{:?}", format!("{name:.200}"))
}

impl Content {
    /// Its type and its size, if it can be sent. This reads only the start of a file.
    pub fn examine(&self, folders: &Folders) -> Result<(&'static str, u64)> {
        let mut read = Vec::new();
        let (name, opening, size) = match self {
            Self::Bytes(bytes) => ("the cell's file".to_owned(), bytes, bytes.len() as u64),
            Self::Path(path) => {
                let file = folders.open(path)?;
                let size = file.metadata()?.len();
                file.take(media::OPENING_BYTES).read_to_end(&mut read).with_context(|| cannot_read(path))?;
                (shown(path), &read, size)
            }
        };
        ensure!(size > 0, "{name} is empty");
        ensure!(size <= MAX_FILE_BYTES, "{name} is larger than 32 MiB, which is the limit for one file");
        Ok((media::type_of(opening).with_context(|| format!("{name} is not {TYPES}"))?, size))
    }
}

fn cannot_read(path: &str) -> String {
    format!("cannot read {}", shown(path))
}

impl Folders {
    pub fn new(base: &Path, root: Option<&Path>) -> Result<Self> {
        let real = |path: &Path| {
            let real = path.canonicalize().ok().filter(|real| real.is_dir());
            real.with_context(|| format!("there is no folder {}", path.display()))
        };
        Ok(Self { base: real(base)?, root: root.map(real).transpose().context("cannot use --attach-root")? })
    }

    fn open(&self, path: &str) -> Result<File> {
        let real = self.base.join(path).canonicalize();
        let real = real.with_context(|| format!("cannot find {} in {}", shown(path), self.base.display()))?;
        ensure!(
            real.starts_with(&self.base) || self.root.as_ref().is_some_and(|root| real.starts_with(root)),
            "{} leads out of {}. To send it, give --attach-root a folder that holds it",
            shown(path),
            self.base.display()
        );
        // Opening a pipe would wait for ever.
        ensure!(real.is_file(), "{} is not a file", shown(path));
        File::open(real).with_context(|| cannot_read(path))
    }

    /// A file that has grown past the limit is cut there.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        let file = self.open(path)?;
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_BYTES) as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).with_context(|| cannot_read(path))?;
        Ok(bytes)
    }
}
