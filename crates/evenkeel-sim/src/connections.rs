//! A model of a client's pool of HTTP/1.1 connections to one provider, for the faults that hit one connection.

use std::time::Duration;

use http::StatusCode;

/// When a client uses a connection again. None does after an error or after hanging up.
#[derive(Clone, Copy)]
pub struct Reuse {
    longest_idle: Duration,
    after_server_error: bool,
}

impl Reuse {
    pub const SDK: Self = Self { longest_idle: Duration::from_secs(5), after_server_error: true };
    pub const EVENKEEL: Self = Self { longest_idle: Duration::from_secs(4), after_server_error: false };
}

pub struct Connections {
    pub reuse: Reuse,
    /// The next call passes over the idle ones.
    pub wants_new: bool,
    opened: u64,
    /// The most recently used is last.
    idle: Vec<Idle>,
}

struct Idle {
    id: u64,
    since: Duration,
}

#[derive(Clone, Copy)]
pub struct Connection {
    /// Connections are numbered as they open.
    pub id: u64,
    pub was_idle_for: Duration,
}

impl Connections {
    pub fn new() -> Self {
        Self { reuse: Reuse::SDK, wants_new: false, opened: 0, idle: Vec::new() }
    }

    /// The most recently used connection, or a new one.
    pub fn take(&mut self, now: Duration) -> Connection {
        if !std::mem::take(&mut self.wants_new) {
            match self
                .idle
                .pop()
                .map(|idle| Connection { id: idle.id, was_idle_for: now.saturating_sub(idle.since) })
            {
                Some(connection) if connection.was_idle_for <= self.reuse.longest_idle => return connection,
                _ => self.idle.clear(),
            }
        }
        self.opened += 1;
        Connection { id: self.opened, was_idle_for: Duration::ZERO }
    }

    /// Takes back a connection whose reply has been read to its end.
    pub fn put_back(&mut self, id: u64, status: StatusCode, now: Duration) {
        if self.reuse.after_server_error || !status.is_server_error() {
            self.idle.push(Idle { id, since: now });
        }
    }
}
