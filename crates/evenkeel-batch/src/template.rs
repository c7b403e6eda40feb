//! Text in which `{{column}}` stands for a cell.

/// Parsed once, so that braces inside a cell are never taken for a placeholder.
pub struct Template<'a> {
    /// Each placeholder's name, with the text before it.
    pieces: Vec<(&'a str, &'a str)>,
    tail: &'a str,
}

impl<'a> Template<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (mut pieces, mut start) = (Vec::new(), 0);
        // From each `}}` back to the nearest `{{`, so that JSON around a placeholder stays as it is.
        for (close, _) in text.match_indices("}}") {
            let Some((before, name)) = text[start..close].rsplit_once("{{") else { continue };
            if !name.trim().is_empty() && !name.contains(['"', '{', '}']) {
                pieces.push((before, name.trim()));
                start = close + 2;
            }
        }
        Self { pieces, tail: &text[start..] }
    }

    pub fn columns(&self) -> impl Iterator<Item = &'a str> {
        self.pieces.iter().map(|(_, name)| *name)
    }

    /// Takes one cell for each of [`columns`](Self::columns).
    pub fn fill<'c>(&self, cells: &mut impl Iterator<Item = &'c str>) -> String {
        let mut text = String::new();
        for ((before, _), cell) in self.pieces.iter().zip(cells) {
            text += before;
            text += cell;
        }
        text + self.tail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_replaced() {
        let template = Template::parse(r#"{{ a }} as {"x":{"y":{{b}}}} or {{"z":1}} {{"#);
        assert_eq!(template.columns().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(
            template.fill(&mut ["{{b}}", "2"].into_iter()),
            r#"{{b}} as {"x":{"y":2}} or {{"z":1}} {{"#
        );
    }
}
