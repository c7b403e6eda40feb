//! `evenkeel run`

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::process::{evenkeel, evenkeel_under, until};
use crate::provider::{ANSWER, Provider};
use crate::wire::{CHAT, send};

const STORED: (&str, &str) = ("OPENAI_API_KEY", "sk-stored");
/// Saves its environment, and exits with the code that it reads.
const SCRIPT: &str = "env > draft; mv draft env; until read code; do :; done; exit $code";

/// A shell under `evenkeel run`.
struct Running {
    child: Child,
    env: BTreeMap<String, String>,
    port: u16,
    _folder: TempDir,
}

fn port_in(url: &str) -> u16 {
    url.parse::<http::Uri>().unwrap().port_u16().unwrap()
}

impl Running {
    async fn start(command: Command, config: &str, traps: &str) -> Self {
        Self::with_flags(command, &["--config", "evenkeel.toml"], config, traps).await
    }

    async fn with_flags(mut command: Command, flags: &[&str], config: &str, traps: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
        command.arg("run").args(flags).args(["--", "/bin/sh", "-c", &format!("{traps}\n{SCRIPT}")]);
        let mut child = command.current_dir(&folder).stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let text = until("the command to start", async || {
            assert!(child.try_wait().unwrap().is_none());
            std::fs::read_to_string(folder.path().join("env")).ok()
        })
        .await;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let env: BTreeMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let port = port_in(&env["OPENAI_BASE_URL"]);
        Self { child, env, port, _folder: folder }
    }

    async fn chat(&self, headers: &[(&str, &str)]) -> u16 {
        send(self.port, "POST", "/v1/chat/completions", headers, CHAT).await.status
    }

    /// A `target` of "-" is its whole process group, as for a terminal's Ctrl-C.
    fn signal(&self, name: &str, target: &str) -> bool {
        let kill = format!("kill -s {name} -- {target}{} 2>/dev/null", self.child.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap().success()
    }

    async fn exit_code(&mut self) -> Option<i32> {
        until("it to exit", async || self.child.try_wait().unwrap()).await.code()
    }

    async fn exit_with(&mut self, code: u8) -> Option<i32> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{code}").unwrap();
        self.exit_code().await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal("KILL", "-");
            self.child.wait().unwrap();
        }
    }
}

#[tokio::test]
async fn a_stored_key_is_replaced_by_the_only_key_that_the_gateway_takes() {
    let provider = Provider::start(&[ANSWER]).await;
    let server = "server = { listen = '0.0.0.0:1', client_keys_env = 'TEAM', admin_keys_env = 'UNSET' }
        spend.file = 'spend.json'
        clients.search = { key_env = 'UNSET', spend.limit = 1 }";
    let config = format!("{server}\n{}api_key_env = 'OPENAI_API_KEY'", provider.deployment("main"));
    let command = evenkeel(&[STORED, ("TEAM", "team-key"), ("ANTHROPIC_AUTH_TOKEN", "old")]);
    let mut running = Running::start(command, &config, "").await;
    let (env, url) = (&running.env, format!("http://127.0.0.1:{}", running.port));
    assert_eq!((&env["OPENAI_BASE_URL"], &env["GOOGLE_GEMINI_BASE_URL"]), (&format!("{url}/v1"), &url));
    let key = &*env["OPENAI_API_KEY"];
    assert!(
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY"].iter().all(|name| env[*name] == key)
    );

    for (offered, status) in [("", 401), (STORED.1, 401), ("team-key", 401), (key, 200)] {
        assert_eq!(running.chat(&[("x-api-key", offered)]).await, status, "{offered}");
    }
    assert_eq!(provider.calls()[0].headers()["authorization"], "Bearer sk-stored");
    assert_eq!(running.exit_with(7).await, Some(7));
    assert!(TcpStream::connect(("127.0.0.1", running.port)).await.is_err());
}

#[tokio::test]
async fn the_commands_own_key_is_left_alone_and_forwarded() {
    let provider = Provider::start(&[ANSWER]).await;
    let config = provider.deployment("main") + "forward_key = true";
    let running = Running::start(evenkeel(&[("OPENAI_API_KEY", "sk-own")]), &config, "").await;
    let keys = running.env.iter().filter(|(name, _)| name.contains("_KEY") || name.contains("HEADERS"));
    assert_eq!(keys.map(|(_, value)| value).collect::<Vec<_>>(), ["sk-own"]);
    assert_eq!(running.chat(&[("authorization", "Bearer sk-own")]).await, 200);
    assert_eq!(provider.calls()[0].headers()["authorization"], "Bearer sk-own");
}

#[tokio::test]
async fn with_both_kinds_of_key_the_gateways_goes_in_a_header_of_its_own() {
    let provider = Provider::start(&[ANSWER]).await;
    let (own, stored) = (provider.deployment("own"), provider.deployment("stored"));
    let config = format!("{own}forward_key = true\n{stored}api_key_env = 'OPENAI_API_KEY'");
    let running = Running::start(evenkeel(&[STORED, ("ANTHROPIC_API_KEY", "sk-own")]), &config, "").await;
    let header = running.env["ANTHROPIC_CUSTOM_HEADERS"].split_once(": ").unwrap();
    assert_eq!((&*running.env["ANTHROPIC_API_KEY"], &*running.env["OPENAI_API_KEY"]), ("sk-own", header.1));
    assert_eq!(running.chat(&[("authorization", "Bearer sk-own")]).await, 401);
    assert_eq!(running.chat(&[("authorization", "Bearer sk-own"), header]).await, 200);
    assert_eq!(provider.calls()[0].headers()["authorization"], "Bearer sk-own");
}

#[tokio::test]
async fn calls_to_the_gateway_are_kept_from_a_proxy() {
    let command = evenkeel(&[("HTTP_PROXY", "http://127.0.0.1:1"), ("NO_PROXY", "a.example")]);
    let running = Running::start(command, "deployments.a.base_url = 'http://127.0.0.1:1'", "").await;
    assert_eq!([&running.env["no_proxy"], &running.env["NO_PROXY"]], ["a.example,127.0.0.1"; 2]);
}

#[tokio::test]
async fn the_gateway_outlasts_a_ctrl_c_that_the_command_handles_and_sigterm_is_passed_on() {
    let config = Provider::start(&[ANSWER]).await.deployment("main");
    let mut running = Running::start(evenkeel(&[]), &config, "trap : INT").await;
    assert!(running.signal("INT", "-"));
    assert_eq!(running.chat(&[]).await, 200);
    assert!(running.signal("TERM", ""));
    assert_eq!(running.exit_code().await, Some(128 + 15));
}

#[tokio::test]
async fn the_command_inherits_nohup_and_the_limit_on_open_files() {
    let config = Provider::start(&[ANSWER]).await.deployment("main");
    let command = evenkeel_under("trap '' HUP; ulimit -Sn 300");
    let mut running = Running::start(command, &config, "export FILES=$(ulimit -Sn)").await;
    assert!(running.signal("HUP", "-"));
    assert_eq!((running.chat(&[]).await, &*running.env["FILES"]), (200, "300"));
    assert_eq!(running.exit_with(0).await, Some(0));
}

#[test]
fn what_cannot_be_run_is_named_and_a_bad_config_runs_nothing() {
    for (words, code, cause) in [
        (&["--demo", "--", "/no/such/command"][..], 127, "/no/such/command"),
        (&["--demo", "--", "/dev/null"], 126, "/dev/null"),
        (&["--demo"], 2, "<COMMAND>"),
        (&["--config", "/no/such.toml", "--", "/bin/echo", "ran"], 2, "/no/such.toml"),
    ] {
        let output = evenkeel(&[]).arg("run").args(words).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{words:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn with_no_flag_each_sdks_calls_go_where_they_would_have_gone() {
    let (openai, anthropic) = (Provider::start(&[ANSWER]).await, Provider::start(&[(400, "{}")]).await);
    let env =
        [("OPENAI_BASE_URL", &*openai.url), ("ANTHROPIC_BASE_URL", &*format!("{}/claude", anthropic.url))];
    let running = Running::with_flags(evenkeel(&env), &[], "", "").await;
    for (name, path, provider, reached) in [
        ("OPENAI_BASE_URL", "/chat/completions", &openai, "/chat/completions"),
        ("ANTHROPIC_BASE_URL", "/v1/messages", &anthropic, "/claude/v1/messages"),
    ] {
        let (base, port) = (&running.env[name], port_in(&running.env[name]));
        let path = base.split_once(&format!(":{port}")).unwrap().1.to_owned() + path;
        assert_eq!(
            send(port, "POST", &path, &[("x-api-key", name)], CHAT).await.header("x-evenkeel-attempts"),
            "1"
        );
        let [call] = &provider.calls()[..] else { panic!("one call was expected") };
        assert_eq!((call.uri().path(), call.headers()["x-api-key"].to_str().unwrap()), (reached, name));
    }
}

#[tokio::test]
async fn an_sdk_with_a_key_or_address_for_another_host_is_left_alone() {
    let config = "deployments.a = { base_url = 'http://127.0.0.1:1/v1', forward_key = true }";
    for flags in [["--upstream", "http://127.0.0.1:1/v1"], ["--config", "evenkeel.toml"]] {
        for (own, address) in [
            (("ANTHROPIC_API_KEY", "sk-own"), None),
            (("ANTHROPIC_AUTH_TOKEN", "token"), None),
            (("ANTHROPIC_BASE_URL", "http://127.0.0.1:2"), Some("http://127.0.0.1:2")),
        ] {
            let running = Running::with_flags(evenkeel(&[own, STORED]), &flags, config, "").await;
            assert_eq!(running.env.get("ANTHROPIC_BASE_URL").map(String::as_str), address);
            assert_eq!(port_in(&running.env["GOOGLE_GEMINI_BASE_URL"]), running.port);
        }
    }
}

#[test]
fn an_sdk_that_an_env_file_sets_up_for_another_host_is_left_alone() {
    let (elsewhere, upstream) = ("OPENAI_BASE_URL=http://127.0.0.1:2/v1", "--upstream=http://127.0.0.1:1/v1");
    for (file, text, flag, argument, redirected) in [
        ("app/.env", elsewhere, None, "", "anthropic"),
        (".env.local", "export ANTHROPIC_BASE_URL = 'http://127.0.0.1:2'", None, "", "openai"),
        ("app/src/.env", elsewhere, None, "src", "anthropic"),
        ("app/src/keys", elsewhere, None, "--env-file=src/keys", "anthropic"),
        ("app/.env", "ANTHROPIC_API_KEY=sk-own", Some(upstream), "", "openai"),
        ("app/.env", "OPENAI_API_KEY=sk-own\n# OPENAI_BASE_URL=x", None, "", "openai anthropic"),
        ("app/.env.example", elsewhere, None, "", "openai anthropic"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("app/src")).unwrap();
        std::fs::write(folder.path().join(file), text).unwrap();
        let script = "echo ${OPENAI_BASE_URL:+openai} ${ANTHROPIC_BASE_URL:+anthropic}";
        let mut run = evenkeel(&[]);
        run.arg("run").args(flag).args(["--", "/bin/sh", "-c", script, argument]);
        let output = run.current_dir(folder.path().join("app")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), redirected, "{file}: {text}");
    }
}
