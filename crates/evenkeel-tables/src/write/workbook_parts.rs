//! Finds a worksheet's own parts among those of a workbook's zip archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::text::Source;

pub type Archive = zip::ZipArchive<BufReader<File>>;
type Attributes = BTreeMap<String, String>;

pub struct Parts {
    pub archive: Archive,
    /// Where in the archive the worksheet is.
    pub sheet: usize,
    /// And where the ranges are that it has formatted as tables.
    pub tables: Vec<usize>,
}

struct Relation {
    id: String,
    kind: String,
    path: String,
}

impl Parts {
    pub fn find(source: &Source, sheet: &str) -> Result<Self> {
        let missing =
            || format!("cannot find the worksheet in {}. Save the workbook again", source.path.display());
        let mut archive = Archive::new(BufReader::new(source.bytes()?))?;
        let book = relations(&mut archive, "")?.into_iter().find(|it| it.kind.ends_with("/officeDocument"));
        let book = book.map_or("xl/workbook.xml".into(), |book| book.path);
        let sheets = elements(&mut archive, &book, "sheet")?;
        let entry = sheets.iter().find(|it| it.get("name").is_some_and(|name| name == sheet));
        let id = entry.and_then(|entry| entry.get("id")).with_context(missing)?;
        let path =
            relations(&mut archive, &book)?.into_iter().find(|it| it.id == *id).with_context(missing)?.path;
        let tables = relations(&mut archive, &path)?.into_iter().filter(|it| it.kind.ends_with("/table"));
        let tables = tables.filter_map(|table| place(&archive, &table.path)).collect();
        Ok(Self { sheet: place(&archive, &path).with_context(missing)?, tables, archive })
    }
}

/// By their names without a prefix.
pub fn attributes(element: &BytesStart<'_>) -> Result<Attributes> {
    let mut all = Attributes::new();
    for attribute in element.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        all.insert(attribute.key.local_name().into_inner().to_owned(), value.into_owned());
    }
    Ok(all)
}

/// Names in an archive match in any case.
fn place(archive: &Archive, path: &str) -> Option<usize> {
    archive
        .file_names()
        .position(|name| name.is_ok_and(|name| name.replace('\\', "/").eq_ignore_ascii_case(path)))
}

/// The elements of this name in a part, if there is such a part.
fn elements(archive: &mut Archive, path: &str, name: &str) -> Result<Vec<Attributes>> {
    let Some(index) = place(archive, path) else { return Ok(Vec::new()) };
    let mut reader = Reader::from_reader(BufReader::new(archive.by_index(index)?));
    let (mut found, mut buffer) = (Vec::new(), Vec::new());
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(it) | Event::Empty(it) if it.local_name().into_inner() == name => {
                found.push(attributes(&it)?)
            }
            Event::Eof => return Ok(found),
            _ => {}
        }
    }
}

/// The parts that the one at `path` refers to.
fn relations(archive: &mut Archive, path: &str) -> Result<Vec<Relation>> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
    let relation = |mut attributes: Attributes| {
        let target = attributes.remove("Target")?;
        let start = if target.starts_with('/') { "" } else { folder };
        let mut steps = Vec::new();
        for step in start.split('/').chain(target.split('/')) {
            match step {
                "" | "." => {}
                ".." => _ = steps.pop(),
                _ => steps.push(step),
            }
        }
        Some(Relation {
            id: attributes.remove("Id")?,
            kind: attributes.remove("Type")?,
            path: steps.join("/"),
        })
    };
    let listed = elements(archive, &format!("{folder}_rels/{name}.rels"), "Relationship")?;
    Ok(listed.into_iter().filter_map(relation).collect())
}
