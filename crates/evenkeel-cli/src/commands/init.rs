//! `evenkeel init`: writes a first config, for the providers whose keys are in the environment.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};

use super::providers::{PROVIDERS, Provider};

const FILE: &str = "evenkeel.toml";

const EXAMPLES: &str = "\
Examples:
  evenkeel init    then: evenkeel run --config evenkeel.toml -- python app.py

It looks for OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY and other providers' usual variables.
The file names the variables, and holds no key. An existing file is never overwritten.";

const OPENING: &str = r#"# The config of evenkeel. It holds no key, so you can commit it.
# To test a change, run: evenkeel check --config evenkeel.toml

# Timeouts are long by default. If a person waits for each answer, turn this on to give up after 45 seconds.
# preset = "interactive"

# Turn this on to refuse calls after this many US dollars have been spent in a day.
# spend = { limit = 20, per = "1d", file = "evenkeel-spend.json" }

# A deployment is one place to send calls. `api_key_env` names the variable that holds its key. `apis` lists the APIs
# that it serves, and a request in any other API is translated into `translate_to`.
"#;

const ROUTES: &str = r#"
# A route lists the deployments to try for a model, in order. The first gets the model that the caller asked for, and
# each fallback gets the `model` that is named here. The route "*" takes every model that no other route does.
"#;

/// Write evenkeel.toml for the providers whose API keys are set, with fallback between them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let found: Vec<_> = PROVIDERS.iter().filter_map(|one| Some((one, one.key_variable()?))).collect();
        let variables: Vec<_> = PROVIDERS.iter().flat_map(|one| one.key_variables).copied().collect();
        ensure!(
            !found.is_empty(),
            "no provider's API key is set, so nothing was written; export one or more of {}. To try evenkeel \
             without a key, run `evenkeel serve --demo`",
            variables.join(", ")
        );
        create(&config(&found))?;

        let names: Vec<_> = found.iter().map(|(provider, _)| provider.name).collect();
        match names[..] {
            [only] => {
                eprintln!("Wrote {FILE} for {only}. There is no fallback, because no other key is set.")
            }
            _ => eprintln!("Wrote {FILE} for {}. Each falls back to the others.", names.join(", ")),
        }
        // Such a key often belongs to a proxy or a compatible server, and not to the provider.
        for (provider, key) in &found {
            let url = key.replace("_API_KEY", "_BASE_URL");
            if std::env::var(&url).is_ok_and(|url| !url.is_empty()) {
                let usual = provider.base_url;
                eprintln!(
                    "warning: {url} is set. If {key} is not for {usual}, change `base_url` in the file."
                );
            }
        }
        eprintln!("\n  evenkeel run --config {FILE} -- COMMAND    runs one program through a gateway");
        eprintln!("  evenkeel serve --config {FILE}             runs a gateway for all your programs");
        Ok(ExitCode::SUCCESS)
    }
}

fn create(text: &str) -> anyhow::Result<()> {
    let mut file = match File::create_new(FILE) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{FILE} already exists, and was left as it is; to get a new one, move it away first")
        }
        created => created.with_context(|| format!("cannot create {FILE}"))?,
    };
    let written = file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(FILE)));
    written.with_context(|| format!("cannot write {FILE}"))
}

/// The config for these providers, each with the variable that holds its key.
fn config(found: &[(&Provider, &str)]) -> String {
    let mut text = OPENING.to_owned();
    for (Provider { name, base_url, apis, .. }, variable) in found {
        text += &format!("\n[deployments.{name}]\nbase_url = {base_url:?}\napi_key_env = {variable:?}\n");
        text += &format!("apis = {apis:?}\ntranslate_to = {:?}\n", apis[0]);
    }
    if found.len() == 1 {
        return text;
    }
    text += ROUTES;
    for (place, (first, _)) in found.iter().enumerate() {
        let Some(models) = (if place == 0 { Some("*") } else { first.models }) else { continue };
        text += &format!("\n[routes.{models:?}]\ndeployments = [\n  {:?},\n", first.name);
        for (other, _) in found.iter().filter(|(other, _)| other.name != first.name) {
            text += &format!("  {{ name = {:?}, model = {:?} }},\n", other.name, other.fallback_model);
        }
        text += "]\n";
    }
    text
}
