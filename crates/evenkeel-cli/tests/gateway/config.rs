use crate::process::{Gateway, evenkeel};
use crate::provider::{ANSWER, Provider, SERVER_ERROR};

const MAIN: &str = "[deployments.main]\nbase_url = 'http://127.0.0.1:1/v1'\n";

/// What `serve` says of `config`, which `check` must say too.
pub fn refusal(config: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.toml"), config).unwrap();
    let [checked, served] = ["check", "serve"].map(|command| {
        let mut run = evenkeel(&[("SET", "sk-1"), ("COMMAS", ",")]);
        let output = run.args([command, "--config", "a.toml"]).current_dir(&folder).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{command}: {config}");
        String::from_utf8(output.stderr).unwrap()
    });
    assert_eq!(checked, served);
    served
}

#[test]
fn a_bad_config_is_refused_with_its_line_its_key_and_the_fix() {
    for (rest, expected) in [
        (
            "[retry]\nmax_atempts = 3",
            "line 4: `retry`: unknown field `max_atempts`, expected one of `max_attempts`",
        ),
        ("[retry]\nmax_attempts = 0", "line 4: `retry.max_attempts` is 0, but must be from 1 to 1000"),
        ("\nretry = { budget = nan }", "line 4: `deployments.main.retry.budget` is NaN"),
        ("[timeouts]\ntotal = 45", "line 4: `timeouts.total`: write a duration in quotes and with a unit"),
        (
            "[timeouts]\ntotal = '5s'\nattempt = '20s'",
            "line 5: `timeouts.attempt` is 20s, above `total` (5s)",
        ),
        ("[retry]\ndelay = '2m'", "line 4: `retry.delay` is 2m0s, above `max_delay` (60s)"),
        (
            "[breaker]\nfailure_ratio = 50",
            "line 4: `breaker.failure_ratio` is 50, but must be above 0 and at most 1",
        ),
        (
            "[routes.'*']\ndeployments = ['mian']",
            "line 4: `routes.*.deployments` names \"mian\", which is not",
        ),
        ("api_key_env = 'UNSET'", "line 3: `deployments.main.api_key_env` names UNSET, which is not set"),
        (
            "api_key_env = 'sk-secret'",
            "line 3: `deployments.main.api_key_env` must be the name of an environment",
        ),
        ("api_key = 'sk-secret'", "line 3: `deployments.main`: unknown field `api_key`"),
        ("api_key_file = 'nowhere'", "line 3: `deployments.main.api_key_file` nowhere cannot be read"),
        ("api_key_env = 'SET'\nforward_key = true", "line 1: `deployments.main` may have only one of"),
        ("api_key_env = 'SET'\n[server]\nlisten = '0.0.0.0:0'", "set `client_keys_env` under [server]"),
        (
            "headers.x-api-key = 'sk-secret'\n[server]\nlisten = '[::]:0'",
            "line 5: `server.listen` is [::]:0, where",
        ),
        (
            "[server]\nclient_keys_env = 'COMMAS'",
            "line 4: `server.client_keys_env` names COMMAS, which holds no key",
        ),
        ("[server]\nmax_body = 5", "line 4: `server.max_body`: write a size"),
        ("[server]\nextra_ca_file = 'nowhere'", "line 4: `server.extra_ca_file` cannot be used"),
        (
            "[deployments.b]\nbase_url = 'https://me:sk-secret@host'",
            "line 4: `deployments.b.base_url` must not hold",
        ),
        ("[deployments.b]", "line 3: `deployments.b.base_url` is missing"),
        ("[spend]\nlimit = -1", "line 4: `spend.limit` is -1"),
        ("[spend]\nlimit = 1\nper = '2d'", "expected one of `1h`, `1d`, `1w`, `month`"),
        ("[spend]\nlimit = 1\nfile = 'no/folder'", "no/folder cannot be used"),
        ("[spend]\nlimit = 1\nfile = 'a.toml'", "a.toml is damaged, or is not evenkeel's"),
        ("[batch]\nstore = 'no/folder'", "cannot use the store no/folder: No such file"),
        ("[batch]\nstore = 'a.toml'", "file is not a database"),
        ("[batch]\nstore = 'mysql://me:sk-secret@host'", "a store is a file's path or a postgres:// URL"),
        ("[cache]\nmax_size = '1B'", "line 4: `cache.max_size` must be at least 1KiB"),
    ] {
        let message = refusal(&format!("{MAIN}{rest}"));
        assert!(message.contains(expected) && !message.contains("sk-secret"), "{rest}\n{message}");
    }
    assert!(refusal("").contains("add [deployments.NAME]"));
}

#[tokio::test]
async fn a_file_saved_on_windows_is_read_and_a_deployment_overrides_it() {
    let (first, second) =
        (Provider::start(&[SERVER_ERROR]).await, Provider::start(&[SERVER_ERROR, ANSWER]).await);
    // With no routes, the order is the file's and not the alphabet's. The preset's 20 s shrink to fit `total`.
    let config = format!(
        "\u{feff}preset = 'interactive'\n\n[retry]\nmax_attempts = 2\n[timeouts]\ntotal = '19s'\n{}retry.max_attempts = 1\n\n{}",
        first.deployment("z"),
        second.deployment("a"),
    );
    let reply = Gateway::start(&config.replace('\n', "\r\n"), &[]).await.chat(&[]).await;
    assert_eq!((reply.status, first.calls().len(), second.calls().len()), (200, 1, 2));
}
