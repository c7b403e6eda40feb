//! Makes up an answer that fits a request's JSON Schema. It knows the common keywords, and not `pattern`.

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// A schema can refer to itself, or ask for any number of items.
const MAX_VALUES: u32 = 1000;
const MAX_DEPTH: u32 = 16;
const TEXT: &str = "This is a simulated answer.";
const FORMATS: [(&str, &str); 7] = [
    ("date", "2025-01-31"),
    ("time", "09:30:00Z"),
    ("date-time", "2025-01-31T09:30:00Z"),
    ("duration", "PT1H"),
    ("email", "someone@example.com"),
    ("uri", "https://example.com/"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
];

/// The JSON, escaped so that it can stand inside a JSON string. One seed gives one answer.
pub fn answer(schema: &Value, seed: u64) -> String {
    let value = Maker { root: schema, rng: Rng::with_seed(seed), values: 0 }.value(schema, 0);
    let quoted = Value::from(value.to_string()).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

struct Maker<'a> {
    root: &'a Value,
    rng: Rng,
    values: u32,
}

impl Maker<'_> {
    fn value(&mut self, schema: &Value, depth: u32) -> Value {
        self.values += 1;
        if self.values > MAX_VALUES || depth > MAX_DEPTH {
            return Value::Null;
        }
        let root = self.root;
        let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        let branch = ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| schema[keyword].get(0));
        if let Some(other) = referred.or(branch) {
            return self.value(other, depth + 1);
        }
        let choice = schema["enum"].as_array().and_then(|choices| self.rng.choice(choices));
        if let Some(choice) = choice.or(schema.get("const")) {
            return choice.clone();
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("boolean") => self.rng.bool().into(),
            Some("integer") => (self.number(schema).round() as i64).into(),
            Some("number") => json!((self.number(schema) * 100.0).round() / 100.0),
            Some("null") => Value::Null,
            Some("array") => {
                let length = schema["minItems"].as_u64().unwrap_or(1).clamp(1, MAX_VALUES.into());
                (0..length).map(|_| self.value(&schema["items"], depth + 1)).collect()
            }
            kind if kind == Some("object") || schema["properties"].is_object() => {
                let properties = schema["properties"].as_object().into_iter().flatten();
                let members = properties.map(|(name, schema)| (name.clone(), self.value(schema, depth + 1)));
                members.collect::<Map<_, _>>().into()
            }
            _ => {
                if let Some((_, example)) = FORMATS.iter().find(|(format, _)| schema["format"] == *format) {
                    return (*example).into();
                }
                let length = schema["maxLength"].as_u64().unwrap_or(u64::MAX).min(TEXT.len() as u64);
                TEXT[..length as usize].into()
            }
        }
    }

    fn number(&mut self, schema: &Value) -> f64 {
        let (least, most) = (schema["minimum"].as_f64(), schema["maximum"].as_f64());
        let least = least.unwrap_or(most.map_or(1.0, |most| (most - 1.0).min(1.0)));
        least + self.rng.f64() * (most.unwrap_or(least + 4.0) - least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made(schema: &Value) -> Value {
        let text: String = serde_json::from_str(&format!("\"{}\"", answer(schema, 1))).unwrap();
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn the_answer_has_the_shape_that_was_asked_for() {
        let schema = json!({"$defs": {"mood": {"enum": ["\"glad\""]}}, "properties": {
            "day": {"type": "string", "format": "date"},
            "mood": {"$ref": "#/$defs/mood"},
            "stars": {"type": "integer", "minimum": 7, "maximum": 7},
            "tags": {"type": "array", "items": {"type": ["string", "null"], "maxLength": 4}},
        }});
        assert_eq!(
            made(&schema),
            json!({"day": "2025-01-31", "mood": "\"glad\"", "stars": 7, "tags": ["This"]})
        );
        assert_eq!(made(&json!({"$ref": "#"})), Value::Null);
    }
}
