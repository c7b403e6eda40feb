//! `evenkeel init`: writes a first config, for the providers whose keys are in the environment.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use evenkeel_core::secrets::may_carry_key;

use super::providers::{PROVIDERS, Provider, has_same_host};

const FILE: &str = "evenkeel.toml";

const EXAMPLES: &str = "\
Examples:
  evenkeel init    then: evenkeel run --config evenkeel.toml -- python app.py

It looks for OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY and other providers' usual variables.
A key goes to the address in OPENAI_BASE_URL, or its provider's like variable, if that is set.
The file names the variables, and holds no key. An existing file is never overwritten.";

const OPENING: &str = r#"# The config of evenkeel. It holds no key, so you can commit it.
# To test a change, run: evenkeel check --config evenkeel.toml

# Timeouts are long by default. If a person waits for each answer, turn this on to give up after 45 seconds.
# preset = "interactive"

# Turn this on to refuse calls after this many US dollars have been spent in a day.
# spend = { limit = 20, per = "1d" }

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
        found.iter().try_for_each(|(provider, _)| check_address(provider))?;
        create(&config(&found))?;

        let names: Vec<_> = found.iter().map(|(provider, _)| provider.name).collect();
        match names[..] {
            [only] => {
                eprintln!("Wrote {FILE} for {only}. There is no fallback, because no other key is set.")
            }
            _ => eprintln!("Wrote {FILE} for {}. Each falls back to the others.", names.join(", ")),
        }
        for (provider, key) in &found {
            if let Some(variable) = provider.url_variable() {
                eprintln!("{key} goes to {}, as {variable} says.", provider.address());
            }
        }
        eprintln!("\n  evenkeel run --config {FILE} -- COMMAND    runs one program through a gateway");
        eprintln!("  evenkeel serve --config {FILE}             runs a gateway for all your programs");
        let example = found.first().map_or("", |(provider, _)| provider.fallback_model);
        eprintln!("\nTo try each provider now with a few tiny calls, which cost some cents, run:\n");
        eprintln!("  evenkeel check --config {FILE} --live --model {example}");
        Ok(ExitCode::SUCCESS)
    }
}

/// The file is meant to be committed, so an address that holds a secret is refused.
fn check_address(provider: &Provider) -> anyhow::Result<()> {
    let (Some(variable), url) = (provider.url_variable(), provider.address()) else { return Ok(()) };
    provider.forwarding_config().context("nothing was written")?;
    ensure!(
        !url.split_once('?').is_some_and(|(_, query)| may_carry_key(query)),
        "{variable} seems to have a key in its query, so nothing was written; take the key out of it"
    );
    Ok(())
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
    for (provider, variable) in found {
        let (Provider { name, apis, .. }, mut url) = (provider, provider.address());
        let is_usual = has_same_host(&url, provider.base_url);
        if is_usual {
            // Some SDKs add a part of the path themselves.
            url = provider.base_url.into();
        }
        // Nearly every server that copies OpenAI has Chat Completions, and fewer have Responses.
        let api = if apis.contains(&"chat") && !is_usual { "chat" } else { apis[0] };
        text += &format!("\n[deployments.{name}]\nbase_url = {url:?}\napi_key_env = {variable:?}\n");
        text += &format!("apis = {apis:?}\ntranslate_to = {api:?}\n");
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
