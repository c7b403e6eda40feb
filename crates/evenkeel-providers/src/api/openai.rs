//! The parts of a request that OpenAI's two APIs spell alike.

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::translate::models::Model;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{Choice, Format, Level, Media, Part, Request, Tool};
use crate::translate::schema::{Strictness, is_not_an_object};

const STRICT: Strictness = Strictness {
    requires_every_property: true,
    lacks: "",
    refuses: "allOf oneOf not if dependentRequired dependentSchemas patternProperties propertyNames uniqueItems contains \
              prefixItems minProperties",
    formats: "date-time time date duration email hostname ipv4 ipv6 uuid",
    takes_recursion: true,
};

/// A schema as it was written, which is strict only if it fits that mode as it is.
pub(super) fn named_schema(schema: &str) -> Json<'_> {
    let value = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
    let is_strict = STRICT.apply(schema).is_some_and(|strict| value(&strict.schema) == value(schema));
    object! { "name": "answer", "strict": is_strict, "schema": Json::raw(schema) }
}

pub(super) fn read_mode<'a>(mode: Node<'_>) -> Result<Choice<'a>, Refusal> {
    match mode.keyword()? {
        "auto" => Ok(Choice::Auto),
        "none" => Ok(Choice::None),
        "required" | "any" => Ok(Choice::Required),
        _ => Err(mode.wrong("auto, none or required")),
    }
}

/// `spec` is the object that holds the schema.
pub(super) fn read_format<'a>(
    kind: Node<'a>,
    spec: Node<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Format<'a>>, Refusal> {
    omissions.others(spec, &["type", "name", "schema", "strict", "description"])?;
    match kind.keyword()? {
        "text" => Ok(None),
        "json_object" => Ok(Some(Format::AnyJson)),
        "json_schema" => Ok(Some(Format::Schema {
            schema: spec.at("schema").object()?.raw().into(),
            is_strict: spec.at("strict").is_true(),
            description: spec.at("description").text_or_empty(),
        })),
        other => omissions.block(other).map(|()| None),
    }
}

pub(super) fn read_file<'a>(
    file: Node<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Part<'a>>, Refusal> {
    if file.at("file_id").is_set() {
        return omissions.block("file_id").map(|()| None);
    }
    omissions.others(file, &["type", "file_id", "file_data", "file_url", "filename"])?;
    let media = Media::from_url(file.at("file_data").or(file.at("file_url")), true, omissions)?;
    Ok(media.map(|media| media.named(file.at("filename")).into_part()))
}

/// The format's type and, for a schema, the members that describe it.
pub(super) fn write_format<'a>(
    request: &'a Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<(&'static str, Json<'a>)>, Refusal> {
    let Some(format) = &request.format else { return Ok(None) };
    match &format.value {
        Format::AnyJson => Ok(Some(("json_object", object! {}))),
        Format::Schema { schema, .. } if is_not_an_object(schema) => {
            omissions.block(format.field).map(|()| None)
        }
        Format::Schema { schema, is_strict, description } => {
            let (schema, is_strict) = STRICT.apply_if(*is_strict, schema, |_| true, omissions);
            let description = Json::from(description).unless_empty();
            let spec = object! { "name": "response", "description": description, "schema": schema, "strict": is_strict };
            Ok(Some(("json_schema", spec)))
        }
    }
}

/// A function's members but for `strict`, and whether it is strict.
pub(super) fn write_function<'a>(tool: &'a Tool<'a>, omissions: &mut Omissions<'_>) -> (Json<'a>, bool) {
    let (schema, is_strict) = STRICT.apply_if(tool.is_strict, &tool.schema, |_| true, omissions);
    let description = Json::from(&tool.description).unless_empty();
    (object! { "name": &tool.name.name, "description": description, "parameters": schema }, is_strict)
}

pub(super) fn write_level(
    request: &Request<'_>,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Option<Level> {
    let wanted = request.level()?;
    let level = model.level(wanted);
    if level.is_none() && wanted != Level::None {
        omissions.discard(&request.effort);
    }
    level
}
