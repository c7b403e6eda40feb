//! Starts a temporary Redis server for a test.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::{free_port, succeed};

/// A Redis server on loopback that keeps nothing on disk. Dropping it stops it.
///
/// `REDIS_SERVER` names a program to run in place of `redis-server`, such as `valkey-server`.
#[derive(Debug)]
pub struct Redis {
    directory: TempDir,
    options: Vec<String>,
    process: Option<Child>,
    port: u16,
    is_secure: bool,
}

impl Redis {
    /// Starts a server, and blocks until it accepts connections.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with more command-line options, such as `--requirepass`.
    pub fn start_with(options: &[&str]) -> Self {
        Self::new(options, false)
    }

    /// Starts a server that speaks only TLS, with a certificate that [`ca_pem`](Self::ca_pem) vouches for.
    pub fn start_with_tls(options: &[&str]) -> Self {
        let tls = ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem", "--tls-auth-clients", "no"];
        Self::new(&[&tls, options].concat(), true)
    }

    fn new(options: &[&str], is_secure: bool) -> Self {
        let directory = TempDir::with_prefix("evenkeel-redis-").expect("a temporary directory");
        if is_secure {
            let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
            for (name, pem) in
                [("cert.pem", issued.cert.pem()), ("key.pem", issued.signing_key.serialize_pem())]
            {
                fs::write(directory.path().join(name), pem).expect("saving the certificate");
            }
        }
        let options = options.iter().map(ToString::to_string).collect();
        let mut server = Self { directory, options, process: None, port: 0, is_secure };
        // Another test may take the port between our finding it free and the server binding it.
        for _ in 0..5 {
            server.port = free_port();
            if server.launch() {
                return server;
            }
        }
        panic!("Redis did not start:\n{}", server.read("server.log"));
    }

    /// Its host and port.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Its URL, with no password.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.is_secure { "rediss" } else { "redis" }, self.address())
    }

    /// The certificate of a server that speaks TLS.
    pub fn ca_pem(&self) -> String {
        self.read("cert.pem")
    }

    /// Runs a command on a server with no password or TLS, and returns the reply, one value on each line.
    pub fn command(&self, words: &[&str]) -> String {
        succeed(Command::new("redis-cli").args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(words))
    }

    /// Kills the server, and all its data with it.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Starts an empty server at the same URL.
    pub fn restart(&mut self) {
        self.stop();
        assert!(self.launch(), "Redis did not restart:\n{}", self.read("server.log"));
    }

    /// Freezes the server: connections stay open, and nothing is answered.
    pub fn stall(&self) {
        self.signal("STOP");
    }

    /// Ends a [`stall`](Self::stall).
    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let id = self.process.as_ref().expect("a running server").id();
        succeed(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]));
    }

    #[expect(clippy::disallowed_methods, reason = "it waits for a process, on no runtime")]
    fn launch(&mut self) -> bool {
        let port = self.port.to_string();
        let ports =
            if self.is_secure { vec!["--port", "0", "--tls-port", &port] } else { vec!["--port", &port] };
        let log = fs::File::create(self.directory.path().join("server.log")).expect("a log file");
        let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.args(["--bind", "127.0.0.1", "--save", ""]).args(ports).args(&self.options);
        command.current_dir(&self.directory).stdin(Stdio::null()).stdout(log);
        self.process =
            Some(command.spawn().expect("this test needs Redis: install the `redis-server` package"));
        while self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
            if self.read("server.log").contains("Ready to accept connections") {
                return true;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        false
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
