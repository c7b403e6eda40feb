//! Starts a temporary PostgreSQL server for a test.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{free_port, succeed};

/// A PostgreSQL server on loopback with an empty database. Dropping it stops it and deletes its data.
#[derive(Debug)]
pub struct Postgres {
    programs: PathBuf,
    directory: TempDir,
    /// The user and group to run as, because PostgreSQL refuses to run as root.
    account: Option<(u32, u32)>,
    port: u16,
}

impl Postgres {
    /// Starts a server, and blocks for the second or so until it accepts connections.
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("evenkeel-postgres-").expect("a temporary directory");
        let is_root = fs::metadata(&directory).expect("the directory's owner").uid() == 0;
        let account = is_root.then(|| (postgres_id("-u"), postgres_id("-g")));
        if let Some((user, group)) = account {
            chown(&directory, Some(user), Some(group)).expect("handing the directory to `postgres`");
        }
        let mut server = Self { programs: programs(), directory, account, port: 0 };
        let settings = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        succeed(server.command("initdb").args(settings));

        // Another test may take the port between our finding it free and the server binding it.
        for _ in 0..5 {
            server.port = free_port();
            if server.launch() {
                return server;
            }
        }
        panic!("PostgreSQL did not start:\n{}", server.log());
    }

    /// The URL of the database, as its superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Runs SQL and returns the rows, one on each line with `|` between the columns.
    pub fn sql(&self, statements: &str) -> String {
        let quiet = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"];
        succeed(self.command("psql").args(quiet).args(["--dbname", &self.url(), "--command", statements]))
    }

    /// Stops the server as a crash would, and keeps its data.
    pub fn crash(&self) {
        succeed(&mut self.stop_command());
    }

    /// Starts the server again after [`crash`](Self::crash), at the same URL.
    pub fn restart(&self) {
        assert!(self.launch(), "PostgreSQL did not restart:\n{}", self.log());
    }

    fn launch(&self) -> bool {
        let options = format!("-h 127.0.0.1 -p {} -k '' -c fsync=off -c shared_buffers=16MB", self.port);
        let mut command = self.command("pg_ctl");
        command.args(["start", "--wait", "--timeout=120", "--log=server.log", "--options", &options]);
        command.output().is_ok_and(|output| output.status.success())
    }

    fn stop_command(&self) -> Command {
        let mut command = self.command("pg_ctl");
        command.args(["stop", "--wait", "--mode=immediate"]);
        command
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("server.log")).unwrap_or_default()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.directory).env("PGDATA", self.directory.path().join("data"));
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This fails if the test has already stopped the server.
        let _ = self.stop_command().output();
    }
}

/// Debian keeps the server's programs off the `PATH`, in a directory for each version.
fn programs() -> PathBuf {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    (debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path)))
        .find(|directory| directory.join("initdb").is_file())
        .expect("this test needs PostgreSQL's `initdb`: install the `postgresql` package")
}

fn postgres_id(flag: &str) -> u32 {
    let output = Command::new("id").args([flag, "postgres"]).output().expect("running `id`");
    let id = String::from_utf8_lossy(&output.stdout).trim().parse();
    id.expect("as root, this test needs the user `postgres`: install the `postgresql` package")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_survives_a_crash_and_goes_with_the_server() {
        let server = Postgres::start();
        server.sql("CREATE TABLE kept AS SELECT 1 AS number, 'one' AS name");
        server.crash();
        server.restart();
        assert_eq!(server.sql("SELECT * FROM kept"), "1|one");

        let directory = server.directory.path().to_owned();
        drop(server);
        assert!(!directory.exists());
    }
}
