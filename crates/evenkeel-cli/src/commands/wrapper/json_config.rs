//! A config that is given as a dictionary or an object. It becomes TOML, so that it is checked as a file is.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// What errors call such a config.
pub const NAME: &str = "<config>";

/// `object` must have been parsed once, which bounds its depth.
pub fn to_toml(object: &RawValue) -> serde_json::Result<String> {
    Ok(entries(object)?.join("\n"))
}

/// Each `key = value` in the order given, which is the order of fallback. A null is a key that is not set.
fn entries(object: &RawValue) -> serde_json::Result<Vec<String>> {
    let mut entries = Vec::from_iter(serde_json::from_str::<BTreeMap<String, &RawValue>>(object.get())?);
    entries.retain(|(_, value)| value.get() != "null");
    // Each value is a slice of the object's text.
    entries.sort_by_key(|(_, value)| value.get().as_ptr());
    let entry = |(key, value)| Ok(format!("{} = {}", serde_json::to_string(&key)?, inline(value)?));
    entries.into_iter().map(entry).collect()
}

fn inline(value: &RawValue) -> serde_json::Result<String> {
    Ok(match value.get().chars().next() {
        Some('{') => format!("{{ {} }}", entries(value)?.join(", ")),
        Some('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(value.get())?;
            let items = items.into_iter().filter(|item| item.get() != "null").map(inline);
            format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        // Written again, because TOML lacks some of JSON's escapes.
        Some('"') => serde_json::to_string(&serde_json::from_str::<String>(value.get())?)?,
        _ => value.get().to_owned(),
    })
}

/// An error's message, without the line of a text that the user never saw.
pub fn without_line(message: String) -> String {
    match message.strip_prefix(NAME).and_then(|rest| rest.split_once(": ")) {
        Some((_, cause)) => format!("config: {cause}"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Config;

    use super::*;

    fn parse(json: &str) -> anyhow::Result<Config> {
        Config::parse(NAME, to_toml(serde_json::from_str(json)?)?)
    }

    #[test]
    fn order_nulls_and_escapes_survive() {
        let config = parse(
            r#"{"cache": null, "retry": {"budget": 1e-1}, "deployments": {
                "z": {"base_url": "http:\/\/z.example", "model": "\ud83d\ude00 \"a\"\n", "apis": ["chat", null]},
                "gpt-4.1": {"base_url": "http://a.example", "model": null, "headers": {}}}}"#,
        )
        .unwrap();
        let deployments: Vec<_> = config.deployments().map(|(name, own)| (&**name, &*own.base_url)).collect();
        assert_eq!(deployments, [("z", "http://z.example"), ("gpt-4.1", "http://a.example")]);
        assert_eq!(config.file.deployments["z"].model.as_deref(), Some("😀 \"a\"\n"));
        assert_eq!((config.file.retry.budget, config.file.cache.is_none()), (Some(0.1), true));
    }

    #[test]
    fn an_error_names_the_whole_key_and_no_line() {
        let error = parse(r#"{"deployments": {"a": {"base_url": "http://a.example", "concurrency": 0}}}"#);
        let message = without_line(error.err().unwrap().to_string());
        assert!(message.starts_with("config: `deployments.a.concurrency` is 0"), "{message}");
    }
}
