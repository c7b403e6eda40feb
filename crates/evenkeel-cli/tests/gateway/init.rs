//! `evenkeel init`

use std::fs;
use std::path::Path;

use crate::process::{Gateway, evenkeel};
use crate::provider::{ANSWER, NO_CREDIT, Provider};
use crate::wire::{CHAT, send};

const MESSAGE: (u16, &str) = (
    200,
    r#"{"id":"m","type":"message","role":"assistant","model":"m","content":[{"type":"text","text":"Hi"}],
        "stop_reason":"end_turn","usage":{"input_tokens":1,"output_tokens":1}}"#,
);

/// Its exit code and its messages.
fn run_in(folder: &Path, words: &[&str], env: &[(&str, &str)]) -> (Option<i32>, String) {
    let output = evenkeel(env).args(words).current_dir(folder).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn written_for(env: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run_in(folder.path(), &["init"], env).0, Some(0));
    fs::read_to_string(folder.path().join("evenkeel.toml")).unwrap()
}

#[test]
fn each_key_alone_and_all_together_give_a_config_with_no_warning() {
    let folder = tempfile::tempdir().unwrap();
    let (code, message) = run_in(folder.path(), &["init"], &[("OPENAI_API_KEY", " ")]);
    assert_eq!((code, fs::read_dir(&folder).unwrap().count()), (Some(2), 0));
    let variables = message.split([' ', ',', '.']).filter(|word| word.ends_with("_API_KEY"));
    let all: Vec<_> = variables.map(|name| (name, "sk-secret")).collect();
    assert!(all.len() > 3, "{message}");

    for env in all.chunks(1).chain([&all[..], &all[1..]]) {
        let config = written_for(env);
        assert!(config.contains(env[0].0) && !config.contains("sk-secret"), "{config}");
        // The settings that the comments offer work too.
        let config = config.replace("# preset =", "preset =").replace("# spend =", "spend =");
        fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
        let (code, report) = run_in(folder.path(), &["check", "--config", "evenkeel.toml"], env);
        assert!(code == Some(0) && !report.contains("warning:"), "{env:?}: {report}");
    }
}

#[tokio::test]
async fn a_model_goes_to_its_own_provider_and_falls_back_to_the_other() {
    let env = [("OPENAI_API_KEY", "sk-openai"), ("ANTHROPIC_API_KEY", "sk-anthropic")];
    let (openai, anthropic) =
        (Provider::start(&[ANSWER, NO_CREDIT]).await, Provider::start(&[MESSAGE]).await);
    let config = written_for(&env)
        .replace("https://api.openai.com", &openai.url)
        .replace("https://api.anthropic.com", &anthropic.url);
    assert_eq!(config.matches("base_url = \"http://127.0.0.1").count(), config.matches("base_url").count());
    let gateway = Gateway::start(&config, &env).await;

    for (model, deployment) in
        [("gpt-4o", "openai"), ("claude-haiku-4-5", "anthropic"), ("gpt-4o", "anthropic")]
    {
        let body = CHAT.replace("gpt-4o", model);
        let reply = send(gateway.port, "POST", "/v1/chat/completions", &[], &body).await;
        assert_eq!((reply.status, reply.header("x-evenkeel-deployment")), (200, deployment), "{reply:?}");
    }
    let models = |provider: &Provider| -> Vec<serde_json::Value> {
        let bodies = provider.calls().into_iter().map(|call| serde_json::from_slice(call.body()).unwrap());
        bodies.map(|body: serde_json::Value| body["model"].clone()).collect()
    };
    assert_eq!(models(&openai), ["gpt-4o", "gpt-4o"]);
    assert_eq!(models(&anthropic), ["claude-haiku-4-5", "claude-sonnet-5-5"]);
}

#[test]
fn nothing_is_overwritten_or_written_through_a_link() {
    let (folder, env) = (tempfile::tempdir().unwrap(), [("OPENAI_API_KEY", "sk-secret")]);
    let (file, target) = (folder.path().join("evenkeel.toml"), folder.path().join("target"));
    std::os::unix::fs::symlink(&target, &file).unwrap();
    assert_eq!((run_in(folder.path(), &["init"], &env).0, target.exists()), (Some(2), false));

    fs::write(&file, "# mine").unwrap();
    let (code, message) = run_in(folder.path(), &["init"], &env);
    assert!(code == Some(2) && message.contains("already exists"), "{message}");
    assert_eq!(fs::read_to_string(file).unwrap(), "# mine");
}

#[test]
fn a_key_goes_to_the_address_that_is_set_beside_it_unless_that_holds_a_secret() {
    let config = written_for(&[("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")]);
    assert!(
        config.contains(r#"base_url = "http://127.0.0.1:1/v1""#) && !config.contains("openai.com"),
        "{config}"
    );
    for url in ["http://me:hunter2@127.0.0.1:1", "http://127.0.0.1:1?key=hunter2"] {
        let folder = tempfile::tempdir().unwrap();
        let (code, message) =
            run_in(folder.path(), &["init"], &[("GROQ_API_KEY", "k"), ("GROQ_BASE_URL", url)]);
        assert_eq!((code, fs::read_dir(&folder).unwrap().count()), (Some(2), 0));
        assert!(message.contains("GROQ_BASE_URL") && !message.contains("hunter2"), "{message}");
    }
}
