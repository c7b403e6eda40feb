//! Writes the log from its own thread. If nobody reads the pipe, log lines are dropped and no call is blocked.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The most that waits to be written. Lines past it are dropped and counted.
const MOST_BYTES: usize = 1 << 20;
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Queue {
    state: Mutex<State>,
    has_lines: Condvar,
    is_written: Condvar,
}

#[derive(Debug, Default)]
struct State {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

impl Queue {
    pub fn start(mut output: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let shared = queue.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                let (lines, dropped) = shared.next();
                // A line to each write, so that another writer to the same pipe cannot split one.
                let _ =
                    lines.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| output.write_all(line));
                if dropped > 0 {
                    tracing::warn!(
                        dropped,
                        "lines of the log were dropped, since standard error was not read in time"
                    );
                }
            }
        })?;
        Ok(queue)
    }

    /// Waits for the lines to be written, but not for long.
    pub fn flush(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.is_written.wait_while_for(&mut self.state.lock(), is_busy, LONGEST_FLUSH);
    }

    fn next(&self) -> (Vec<u8>, u64) {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.is_written.notify_all();
        self.has_lines.wait_while(&mut state, |state| state.lines.is_empty());
        state.is_writing = true;
        (std::mem::take(&mut state.lines), std::mem::take(&mut state.dropped))
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > MOST_BYTES {
            state.dropped += 1;
        } else {
            state.lines.extend_from_slice(line);
            self.has_lines.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_pipe_that_is_not_read_costs_whole_lines_and_bounded_memory() {
        let (reader, writer) = io::pipe().unwrap();
        let (queue, line) = (Queue::start(writer).unwrap(), format!("{}\n", "x".repeat(999)));
        for _ in 0..5000 {
            (&*queue).write_all(line.as_bytes()).unwrap();
        }
        assert!(queue.state.lock().lines.len() <= MOST_BYTES);
        assert!(BufReader::new(reader).lines().take(1000).all(|line| line.unwrap().len() == 999));
    }
}
