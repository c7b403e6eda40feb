//! Builds JSON from borrowed pieces, which are copied once, when the whole is written. Members keep their order.

use std::borrow::Cow;

use super::node::Node;
use super::text::Text;

/// Takes the next item of a list.
pub(crate) type Add<'f> = &'f mut dyn FnMut(Json<'_>);

#[derive(Default)]
pub(crate) enum Json<'a> {
    /// Left out of its object or list.
    #[default]
    Absent,
    Raw(Cow<'a, str>),
    Text(Text<'a>),
    /// One string, from pieces that are already escaped.
    Pieces(Vec<&'a str>),
    List(Vec<Json<'a>>),
    /// A list whose items are made as it is written, so that a long one is never in memory as a tree.
    Lazy(Box<dyn Fn(Add<'_>) + 'a>),
    Object(Vec<(&'a str, Json<'a>)>),
}

/// `object! { "key": value }`. A value that is `None` is left out.
macro_rules! object {
    ($($key:tt: $value:expr),* $(,)?) => {
        $crate::json::build::Json::Object(vec![$(($key, $value.into())),*])
    };
}
pub(crate) use object;

impl<'a> Json<'a> {
    pub(crate) const NULL: Self = Self::Raw(Cow::Borrowed("null"));
    pub(crate) const EMPTY_LIST: Self = Self::Raw(Cow::Borrowed("[]"));

    pub(crate) fn raw(json: impl Into<Cow<'a, str>>) -> Self {
        Self::Raw(json.into())
    }

    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).filter(|item| !matches!(item, Self::Absent)).collect())
    }

    /// A list of what `items` adds. It may be called more than once.
    pub(crate) fn lazy(items: impl Fn(Add<'_>) + 'a) -> Self {
        Self::Lazy(Box::new(items))
    }

    /// A long list whose items can be made only once. Each is written as it comes.
    pub(crate) fn written(items: impl Iterator<Item = Self>) -> Self {
        let mut out = String::from("[");
        for (place, item) in items.filter(|item| !matches!(item, Self::Absent)).enumerate() {
            out.push_str(if place == 0 { "" } else { "," });
            item.write(&mut out);
        }
        Self::raw(out + "]")
    }

    /// One string, with a blank line between each two texts.
    pub(crate) fn paragraphs(texts: impl IntoIterator<Item = &'a Text<'a>>) -> Self {
        Self::Pieces(texts.into_iter().flat_map(|text| ["\\n\\n", text.as_escaped()]).skip(1).collect())
    }

    /// An object from a document, to be changed by [`Self::with`].
    pub(crate) fn copy(object: Node<'a>) -> Self {
        Self::Object(object.members().map(|(key, value)| (key, Self::raw(value.raw()))).collect())
    }

    /// Sets a member of an object, or removes it if the value is absent.
    pub(crate) fn with(mut self, key: &'a str, value: impl Into<Self>) -> Self {
        if let Self::Object(members) = &mut self {
            match members.iter_mut().find(|(name, _)| *name == key) {
                Some(member) => member.1 = value.into(),
                None => members.push((key, value.into())),
            }
        }
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Raw(_) | Self::Lazy(_) => false,
            Self::Text(text) => text.is_empty(),
            Self::Pieces(pieces) => pieces.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Object(members) => members.iter().all(|(_, value)| matches!(value, Self::Absent)),
        }
    }

    pub(crate) fn unless_empty(self) -> Self {
        if self.is_empty() { Self::Absent } else { self }
    }

    pub(crate) fn or_null(self) -> Self {
        if self.is_empty() { Self::NULL } else { self }
    }

    pub(crate) fn finish(&self) -> String {
        let mut size = 0;
        self.emit(&mut |piece| size += piece.len());
        let mut out = String::with_capacity(size);
        self.write(&mut out);
        out
    }

    pub(crate) fn write(&self, out: &mut String) {
        self.emit(&mut |piece| out.push_str(piece));
    }

    /// Writes a server-sent event.
    pub(crate) fn write_event(&self, name: Option<&str>, out: &mut String) {
        if let Some(name) = name {
            out.extend(["event: ", name, "\n"]);
        }
        out.push_str("data: ");
        // Outside strings a line break is only space, and here it would end the event.
        self.emit(&mut |piece| match memchr::memchr2(b'\n', b'\r', piece.as_bytes()) {
            Some(_) => out.extend(piece.split(['\n', '\r'])),
            None => out.push_str(piece),
        });
        out.push_str("\n\n");
    }

    fn emit(&self, out: &mut impl FnMut(&str)) {
        match self {
            Self::Absent => out("null"),
            Self::Raw(json) => out(json),
            Self::Text(text) => ["\"", text.as_escaped(), "\""].into_iter().for_each(out),
            Self::Pieces(pieces) => ["\""].iter().chain(pieces).chain(&["\""]).for_each(|piece| out(piece)),
            Self::List(items) => {
                out("[");
                for (place, item) in items.iter().filter(|item| !matches!(item, Self::Absent)).enumerate() {
                    out(if place == 0 { "" } else { "," });
                    item.emit(out);
                }
                out("]");
            }
            Self::Lazy(items) => {
                out("[");
                let mut comma = "";
                items(&mut |item| {
                    if !matches!(item, Json::Absent) {
                        out(std::mem::replace(&mut comma, ","));
                        item.emit(out);
                    }
                });
                out("]");
            }
            Self::Object(members) => {
                out("{");
                let present = members.iter().filter(|(_, value)| !matches!(value, Self::Absent));
                for (place, (key, value)) in present.enumerate() {
                    out(if place == 0 { "\"" } else { ",\"" });
                    out(key);
                    out("\":");
                    value.emit(out);
                }
                out("}");
            }
        }
    }
}

macro_rules! conversions {
    ($life:lifetime; $($value:ident: $from:ty => $json:expr,)*) => {
        $(impl<$life> From<$from> for Json<$life> {
            fn from($value: $from) -> Self {
                $json
            }
        })*
    };
}

conversions! { 'a;
    text: &'a str => Self::Text(Text::plain(text)),
    text: &'a String => text.as_str().into(),
    text: &'a Cow<'a, str> => (&**text).into(),
    text: String => Self::Text(Text::plain(&text).into_owned()),
    text: Text<'a> => Self::Text(text),
    text: &'a Text<'a> => Self::Text(Text::escaped(text.as_escaped())),
    flag: bool => Self::raw(if flag { "true" } else { "false" }),
    number: u64 => Self::raw(number.to_string()),
    number: usize => Self::raw(number.to_string()),
    number: f64 => Self::raw(number.to_string()),
    node: Node<'a> => Self::raw(node.raw()),
    items: Vec<Json<'a>> => Self::list(items),
}

impl<'a, T: Into<Json<'a>>> From<Option<T>> for Json<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
