//! Runs the binary.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::wire::{CHAT, Reply, send};

/// Waits for something that is sure to happen, however loaded the machine is.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("waited a minute for {what}");
}

/// The binary, with an empty environment but for `env`.
pub fn evenkeel(env: &[(&str, &str)]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_evenkeel"));
    command.env_clear().envs(env.iter().copied()).stdin(Stdio::null());
    command
}

/// The binary, started by a shell that first runs `limits`.
pub fn evenkeel_under(limits: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.env_clear().stdin(Stdio::null());
    command.args(["-c", &format!(r#"{limits}; exec "$@""#), "sh", env!("CARGO_BIN_EXE_evenkeel")]);
    command
}

/// `evenkeel serve` on a free port, killed when dropped.
pub struct Gateway {
    pub port: u16,
    folder: TempDir,
    child: Child,
}

impl Gateway {
    pub async fn start(config: &str, env: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
        Self::start_in(folder, &["--config", "evenkeel.toml"], env).await
    }

    pub async fn start_under(limits: &str, config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
        Self::run(evenkeel_under(limits), folder, &["--config", "evenkeel.toml"]).await
    }

    pub async fn start_in(folder: TempDir, flags: &[&str], env: &[(&str, &str)]) -> Self {
        Self::run(evenkeel(env), folder, flags).await
    }

    async fn run(mut command: Command, folder: TempDir, flags: &[&str]) -> Self {
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(flags).current_dir(&folder).stderr(log);
        command.env("XDG_STATE_HOME", folder.path().join("state"));
        let mut gateway = Self { port: 0, child: command.spawn().unwrap(), folder };
        gateway.port = until("the gateway to listen", async || {
            assert!(gateway.child.try_wait().unwrap().is_none(), "it exited: {}", gateway.log());
            let log = gateway.log();
            let after = log.split_once("listening on http://127.0.0.1:")?.1;
            after.split_once(|c: char| !c.is_ascii_digit())?.0.parse().ok()
        })
        .await;
        gateway
    }

    /// A file in its working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    pub async fn logs(&self, words: &str) {
        until(words, async || self.log().contains(words).then_some(())).await;
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        until("the gateway to exit", async || self.child.try_wait().unwrap()).await.code()
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        send(self.port, "GET", path, headers, "").await
    }

    pub async fn chat(&self, headers: &[(&str, &str)]) -> Reply {
        send(self.port, "POST", "/v1/chat/completions", headers, CHAT).await
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
