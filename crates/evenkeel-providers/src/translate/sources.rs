//! The sources that a model cites. No two APIs share a form for them, so they are listed at the end of the text.

use std::collections::BTreeSet;

use crate::json::node::Node;

/// A longer title is left out, and anything longer is no address.
const LONGEST: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Sources {
    urls: BTreeSet<String>,
    /// Numbered in the order that they were given, which marks such as `[2]` in the text go by.
    pub(super) list: String,
    /// Gemini also names what a model has recited from memory, which nobody asked for.
    pub(super) are_searched: bool,
}

impl Sources {
    /// Reads a reply, or one event of it, in any API.
    pub(super) fn read(&mut self, node: Node<'_>) {
        node.items().for_each(|item| self.read(item));
        for (name, value) in node.members() {
            match name {
                "annotations" | "annotation" | "citations" | "citation" | "search_results"
                | "groundingChunks" => {
                    self.are_searched |= self.add(value);
                }
                "citationMetadata" => value.members().for_each(|(_, list)| _ = self.add(list)),
                "choices" | "message" | "delta" | "candidates" | "groundingMetadata" | "response"
                | "output" | "item" | "content" | "content_block" => self.read(value),
                _ => {}
            }
        }
    }

    /// Takes a source or a list of them, and says whether it had any.
    fn add(&mut self, source: Node<'_>) -> bool {
        if source.is_list() {
            return source.items().filter(|&item| self.add(item)).count() > 0;
        }
        let source =
            source.at("url_citation").or(source.at("web")).or(source.at("retrievedContext")).or(source);
        let url = source.at("url").or(source.at("uri")).or(source).string_or_empty();
        if url.is_empty() || url.len() > LONGEST {
            return false;
        }
        if !self.urls.contains(&url) {
            let title = Some(source.at("title").string_or_empty())
                .filter(|title| (1..LONGEST).contains(&title.len()));
            let title = title.map_or(String::new(), |title| title + ": ");
            self.list += &format!("\n[{}] {title}{url}", self.urls.len() + 1);
            self.urls.insert(url);
        }
        true
    }
}
