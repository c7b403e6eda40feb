//! The shape of an answer, from `--field` or `--schema`: its columns, and the check that it must pass.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use boon::{Compiler, Schemas, SchemeUrlLoader, ValidationError};
use evenkeel::output::Validator;
use evenkeel_tables::json::{Members, compact, object, quoted};
use evenkeel_tables::text;
use evenkeel_tables::{Cell, Column, Kind};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_SCHEMA_BYTES: u64 = 1 << 20;
const MAX_FIELDS: usize = 500;
/// The model is told of this many problems at a time.
const MAX_PROBLEMS: usize = 10;
/// A `$ref` can lead back to itself.
const MAX_DEPTH: usize = 8;
const TYPES: &str = "text, integer, number, boolean, a range of integers as in score:1..5, or choices split by bars, as in 'mood:glad|sad'";

/// One `--field`.
#[derive(Clone)]
pub struct Field {
    name: String,
    schema: String,
}

pub struct Shape {
    /// Compact, and with its properties in their order, which is the order that the model writes them in.
    pub schema: String,
    pub columns: Vec<Column>,
    pub validator: Validator<'static, Object>,
}

/// An answer's JSON, as the model spelt it.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Object(pub String);

impl TryFrom<Box<RawValue>> for Object {
    type Error = &'static str;

    fn try_from(json: Box<RawValue>) -> Result<Self, &'static str> {
        if json.get().starts_with('{') { Ok(Self(compact(json.get()))) } else { Err("it must be an object") }
    }
}

impl Field {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, kind) =
            text.split_once(':').with_context(|| format!("write it as NAME:TYPE, where TYPE is {TYPES}"))?;
        ensure!(!name.trim().is_empty(), "the name is empty. Write it as NAME:TYPE");
        let schema = match kind.trim() {
            "text" => r#"{"type":"string"}"#.to_owned(),
            kind @ ("integer" | "number" | "boolean") => format!(r#"{{"type":"{kind}"}}"#),
            schema if schema.starts_with('{') && serde_json::from_str::<Value>(schema).is_ok() => {
                compact(schema)
            }
            choices if choices.contains('|') => {
                let choices: Vec<_> = choices.split('|').map(str::trim).collect();
                let is_sound = |(index, choice): (usize, &&str)| {
                    !choice.is_empty() && !choices[..index].contains(choice)
                };
                ensure!(choices.iter().enumerate().all(is_sound), "a choice is empty, or is listed twice");
                format!(r#"{{"type":"string","enum":{}}}"#, Value::from(choices))
            }
            other => {
                let (least, most) =
                    bounds(other).with_context(|| format!("{other:?} is not a type. Use {TYPES}"))?;
                ensure!(least <= most, "the lower bound must come first, as in {most}..{least}");
                format!(r#"{{"type":"integer","minimum":{least},"maximum":{most}}}"#)
            }
        };
        Ok(Self { name: name.trim().to_owned(), schema })
    }
}

fn bounds(range: &str) -> Option<(i64, i64)> {
    let (least, most) = range.split_once("..")?;
    least.trim().parse().ok().zip(most.trim().parse().ok())
}

impl Shape {
    pub fn of_fields(fields: &[Field]) -> Result<Self> {
        super::ensure_different(fields.iter().map(|field| &*field.name))?;
        let properties = object(fields.iter().map(|field| (&*field.name, &field.schema)));
        let required: Vec<_> = fields.iter().map(|field| quoted(&field.name)).collect();
        let required = required.join(",");
        Self::of(&format!(
            r#"{{"type":"object","properties":{properties},"required":[{required}],"additionalProperties":false}}"#
        ))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Self::of(&text::read(path, MAX_SCHEMA_BYTES)?)
            .with_context(|| format!("cannot use the schema {}", path.display()))
    }

    fn of(text: &str) -> Result<Self> {
        let root: Value = serde_json::from_str(text).context("it is not JSON")?;
        super::schema_size::check(&root)?;
        let properties =
            Members::parse(text).ok().and_then(|schema| Members::parse(schema.get("properties")?.get()).ok());
        let properties = properties.filter(|properties| {
            !properties.0.is_empty() && root.get("type").is_none_or(|kind| kind == "object")
        });
        let properties = properties
            .context("it must describe an object, with the new columns as its top-level `properties`")?
            .0;
        ensure!(properties.len() <= MAX_FIELDS, "an answer can have at most {MAX_FIELDS} fields");
        let column = |(name, _): (String, _)| {
            let (kind, is_list) = type_of(&root["properties"][&name], &root, 0);
            Column { name, kind, is_list }
        };
        let columns: Vec<_> = properties.into_iter().map(column).collect();

        const ADDRESS: &str = "file:///schema.json";
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // With no loader for any scheme, a `$ref` can lead only to the schema itself.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let explain = |error| match error {
            boon::CompileError::LoadUrlError { url, .. }
            | boon::CompileError::UnsupportedUrlScheme { url } => {
                anyhow!("it refers to {url}, and evenkeel fetches nothing. Copy that part into `$defs`")
            }
            error => anyhow!("{}", format!("{error:#}").replace(ADDRESS, "the file")),
        };
        compiler.add_resource(ADDRESS, root).map_err(explain)?;
        let index = compiler.compile(ADDRESS, &mut schemas).map_err(explain)?;

        let integers: Vec<_> = columns
            .iter()
            .filter(|column| column.kind == Kind::Integer)
            .map(|column| column.name.clone())
            .collect();
        let validator = Validator::new().check(move |Object(json): &Object| {
            let answer: Value =
                serde_json::from_str(json).map_err(|error| format!("the JSON cannot be read: {error}"))?;
            let mut problems = Vec::new();
            if let Err(error) = schemas.validate(&answer, index) {
                list_problems(&error, &mut problems);
            }
            let too_large = integers.iter().filter(|name| is_too_large(&answer[name]));
            problems.extend(too_large.map(|name| format!("`{name}`: the integer is too large")));
            if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
        });
        Ok(Self { schema: compact(text), columns, validator })
    }

    /// The cells of an answer that has passed the check.
    pub fn cells(&self, answer: &RawValue) -> Result<Vec<Cell>> {
        let members = Members::parse(answer.get())?;
        let cell = |column: &Column| match members.get(&column.name).map_or(Cell::Empty, Cell::from_json) {
            // JSON Schema counts `4.0` as an integer.
            Cell::Number(number) if column.kind == Kind::Integer => {
                Cell::Integer(number.parse().unwrap_or(0.0) as i64)
            }
            cell => cell,
        };
        Ok(self.columns.iter().map(cell).collect())
    }
}

fn list_problems(error: &ValidationError<'_, '_>, problems: &mut Vec<String>) {
    error.causes.iter().for_each(|cause| list_problems(cause, problems));
    if error.causes.is_empty() && problems.len() < MAX_PROBLEMS {
        problems.push(match error.instance_location.to_string().strip_prefix('/') {
            Some(field) => format!("`{field}`: {}", error.kind),
            None => error.kind.to_string(),
        });
    }
}

fn is_too_large(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_too_large),
        _ => !value.is_i64() && value.as_f64().is_some_and(|number| number.abs() >= (1_u64 << 53) as f64),
    }
}

/// The kind of a property's values, and whether they come in a list.
fn type_of(schema: &Value, root: &Value, depth: usize) -> (Kind, bool) {
    const ANY: (Kind, bool) = (Kind::Mixed, false);
    if depth > MAX_DEPTH {
        return ANY;
    }
    let inner = |schema| type_of(schema, root, depth + 1);
    let union = |all: Vec<(Kind, bool)>| {
        let mut all = all.into_iter().filter(|(kind, _)| *kind != Kind::Empty);
        let first = all.next().unwrap_or_default();
        let (kind, is_list) = all.fold(first, |a, b| if a.1 == b.1 { (a.0.with(b.0), a.1) } else { ANY });
        (kind, is_list && kind != Kind::Mixed)
    };
    let named = |name: &Value| match name.as_str() {
        Some("null") => (Kind::Empty, false),
        Some("string") => (Kind::Text, false),
        Some("integer") => (Kind::Integer, false),
        Some("number") => (Kind::Number, false),
        Some("boolean") => (Kind::Boolean, false),
        Some("array") if schema.get("prefixItems").is_none() => match inner(&schema["items"]) {
            (kind, false) if !matches!(kind, Kind::Mixed | Kind::Empty) => (kind, true),
            _ => ANY,
        },
        _ => ANY,
    };
    let constant = |value: &Value| {
        (
            serde_json::value::to_raw_value(value)
                .map_or(Kind::Mixed, |json| Kind::of(&Cell::from_json(&json))),
            false,
        )
    };
    if let Some(reference) = schema["$ref"].as_str() {
        return reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer)).map_or(ANY, inner);
    }
    match (&schema["type"], &schema["enum"], schema["anyOf"].as_array().or(schema["oneOf"].as_array())) {
        (name @ Value::String(_), ..) => named(name),
        (Value::Array(names), ..) => union(names.iter().map(named).collect()),
        (_, Value::Array(values), _) => union(values.iter().map(constant).collect()),
        (.., Some(branches)) if branches.len() <= MAX_DEPTH => union(branches.iter().map(inner).collect()),
        _ => schema.get("const").map(constant).or(schema["allOf"].get(0).map(inner)).unwrap_or(ANY),
    }
}

#[cfg(test)]
mod tests {
    use evenkeel::output::InvalidOutput;

    use super::*;

    const SCHEMA: &str = r##"{"$defs": {"mood": {"enum": ["glad", "sad"]}}, "required": ["stars"], "properties": {
        "stars": {"type": "integer", "maximum": 5},
        "mood": {"$ref": "#/$defs/mood"},
        "share": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "place": {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
    }}"##;

    #[test]
    fn each_property_becomes_a_typed_column_in_its_order() {
        let shape = Shape::of(SCHEMA).unwrap();
        let columns: Vec<_> =
            shape.columns.iter().map(|column| (&*column.name, column.kind, column.is_list)).collect();
        let expected = [
            ("stars", Kind::Integer, false),
            ("mood", Kind::Text, false),
            ("share", Kind::Number, false),
            ("tags", Kind::Text, true),
            ("place", Kind::Mixed, false),
        ];
        assert_eq!(columns, expected);

        let Object(answer) = shape.validator.parse("As in [1]: {\"share\": 0.10, \"stars\": 4.0}").unwrap();
        let cells = shape.cells(serde_json::from_str(&answer).unwrap()).unwrap();
        assert_eq!(cells[..3], [Cell::Integer(4), Cell::Empty, Cell::Number("0.10".into())]);
    }

    #[test]
    fn an_answer_is_checked_against_the_whole_schema_and_the_problem_names_its_field() {
        let shape = Shape::of(SCHEMA).unwrap();
        for (answer, words) in [
            (r#"{"mood": "glad"}"#, "'stars'"),
            (r#"{"stars": 6}"#, "`stars`: "),
            (r#"{"stars": -1e30}"#, "`stars`: the integer is too large"),
            (r#"{"stars": 1, "mood": "Glad"}"#, "`mood`: value must be one of 'glad', 'sad'"),
            (r#"{"stars": 1, "place": {"day": "today"}}"#, "`place/day`: "),
            ("[1]", "must be an object"),
        ] {
            let error = shape.validator.parse(answer).err().unwrap();
            let problems = InvalidOutput::of(&error).unwrap().to_string();
            assert!(problems.contains(words), "{problems}");
        }
    }

    #[test]
    fn a_schema_or_a_field_that_cannot_work_is_refused_with_the_cause() {
        for (schema, words) in [
            ("{", "not JSON"),
            (r#"{"type": "array"}"#, "must describe an object"),
            (r#"{"properties": {"a": {"type": "text"}}}"#, "/properties/a/type"),
            (r#"{"properties": {"a": {"$ref": "other.json"}}}"#, "fetches nothing"),
        ] {
            let message = format!("{:#}", Shape::of(schema).err().unwrap());
            assert!(message.contains(words), "{message}");
        }
        for (field, words) in [
            ("a", "NAME:TYPE"),
            ("a:int", "not a type"),
            ("a:x||y", "empty"),
            (":text", "empty"),
            ("a:5..1", "1..5"),
            ("a:0..0.5", "not a type"),
        ] {
            assert!(Field::parse(field).err().unwrap().to_string().contains(words), "{field}");
        }
    }
}
