//! A directory with an input and a config, and the binary run in it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::provider::Provider;

pub const CONCURRENCY: usize = 8;
pub const RUN: &str = "batch run in.jsonl --config evenkeel.toml --output out.jsonl";

/// Only a hang takes this long, however loaded the machine.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(180), future).await.expect("it hung")
}

pub struct Bench(TempDir);

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Bench {
    /// `settings` are TOML lines with dotted keys.
    pub fn new(provider: &Provider, lines: usize, settings: &str) -> Self {
        let bench = Self(TempDir::new().unwrap());
        let line = |n| {
            let body = json!({"model": "m", "messages": [{"role": "user", "content": format!("item {n}")}]});
            format!(
                "{}\n",
                json!({"custom_id": format!("id-{n}"), "url": "/v1/chat/completions", "body": body})
            )
        };
        bench.write("in.jsonl", &(0..lines).map(line).collect::<String>());
        bench.configure(provider, settings);
        bench
    }

    pub fn configure(&self, provider: &Provider, settings: &str) {
        let config = format!(
            "{settings}
             retry.delay = '5ms'
             retry.max_delay = '100ms'
             breaker.break_duration = '100ms'
             batch.visibility_timeout = '1s'
             routes.'*'.deployments = ['only']
             [deployments.only]
             base_url = '{}'
             concurrency = {CONCURRENCY}
             price = {{ input = 1000.0, output = 2000.0 }}",
            provider.url
        );
        self.write("evenkeel.toml", &config);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn rows(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The words are a shell's, run after `prelude`. The shell hands its process over to the binary.
    pub fn spawn_after(&self, prelude: &str, words: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{prelude}\nexec \"$0\" {words}"), env!("CARGO_BIN_EXE_evenkeel")]);
        command
            .current_dir(&self.0)
            .env("XDG_STATE_HOME", self.0.path().join("state"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    pub fn spawn(&self, words: &str) -> Child {
        self.spawn_after("", words)
    }

    pub async fn run(&self, words: &str, code: i32) -> Ended {
        ends(self.spawn(words), code).await
    }

    #[track_caller]
    pub fn assert_answered(&self, lines: impl IntoIterator<Item = usize>) {
        let answer = |row: &Value| {
            json!([row["custom_id"], row["response"]["body"]["choices"][0]["message"]["content"]])
        };
        let expected: Vec<_> =
            lines.into_iter().map(|n| json!([format!("id-{n}"), format!("re: item {n}")])).collect();
        assert_eq!(self.rows("out.jsonl").iter().map(answer).collect::<Vec<_>>(), expected);
    }
}

pub async fn ends(child: Child, code: i32) -> Ended {
    let output = in_time(child.wait_with_output()).await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let ended = Ended { code: output.status.code().unwrap_or(-1), stdout, stderr };
    assert_eq!(ended.code, code, "{}", ended.stderr);
    ended
}

/// Waits for a line of standard error with these words in it.
pub async fn hears(child: &mut Child, words: &str) -> String {
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    loop {
        let line = in_time(lines.next_line()).await.unwrap().expect("it ended first");
        if line.contains(words) {
            return line;
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words) || self.stderr.contains(words), "{}{}", self.stdout, self.stderr);
        self
    }
}
