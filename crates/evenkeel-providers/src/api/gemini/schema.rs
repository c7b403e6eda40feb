//! Google's own kind of schema.

use super::read_request::camel;
use crate::json::build::{Json, object};
use crate::json::node::Node;

/// Turns Google's own kind of schema, which comes from OpenAPI, into a JSON Schema.
pub(super) fn json_schema(schema: Node<'_>) -> Json<'_> {
    const COUNTS: [&str; 6] =
        ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];
    if !schema.is_object() {
        return schema.into();
    }
    let (kind, is_nullable) =
        (schema.at("type").word().to_ascii_lowercase(), schema.at("nullable").is_true());
    let null = |value: Json<'static>| is_nullable.then_some(value);
    let named =
        |schemas| Json::Object(Node::members(schemas).map(|(name, one)| (name, json_schema(one))).collect());
    // Counts, and the values of a numeric enum, are written as strings.
    let number = |value| match Node::word(value).parse::<i64>() {
        Ok(number) => Json::raw(number.to_string()),
        Err(_) => Json::from(value),
    };
    let members =
        schema.members().filter(|(_, value)| value.is_set()).map(|(key, value)| match &*camel(key) {
            "type" if kind == "type_unspecified" => (key, Json::Absent),
            "type" if value.is_string() && is_nullable => {
                (key, Json::list([value.word().to_ascii_lowercase(), "null".to_owned()]))
            }
            "type" if value.is_string() => (key, value.word().to_ascii_lowercase().into()),
            "nullable" | "propertyOrdering" | "example" => (key, Json::Absent),
            "format" if value.word() == "enum" => (key, Json::Absent),
            "enum" => {
                let values =
                    value.items().map(|one| if kind == "integer" { number(one) } else { one.into() });
                (key, Json::list(values.chain(null(Json::NULL))))
            }
            "items" => (key, json_schema(value)),
            "additionalProperties" => ("additionalProperties", json_schema(value)),
            "anyOf" => {
                ("anyOf", Json::list(value.items().map(json_schema).chain(null(object! { "type": "null" }))))
            }
            "properties" => (key, named(value)),
            "defs" | "$defs" => ("$defs", named(value)),
            "ref" | "$ref" => ("$ref", value.string_or_empty().replace("#/defs/", "#/$defs/").into()),
            other => COUNTS
                .into_iter()
                .find(|count| *count == other)
                .map_or((key, value.into()), |count| (count, number(value))),
        });
    Json::Object(members.collect())
}
