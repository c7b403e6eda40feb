//! Writes a log from its own thread. If the disk or the pipe is slow, lines are dropped and no call is delayed.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const LONGEST_FLUSH: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct LineQueue {
    state: Mutex<Unwritten>,
    most_bytes: usize,
    has_lines: Condvar,
    is_written: Condvar,
}

#[derive(Debug, Default)]
struct Unwritten {
    lines: Vec<u8>,
    /// Since the thread last took the lines, and ever.
    dropped: (u64, u64),
    is_writing: bool,
}

impl LineQueue {
    /// `write` is given whole lines, and how many were dropped because `most_bytes` were already waiting. After each
    /// call the thread rests for `pause`, so that a busy log is written in few large pieces.
    pub fn start(
        most_bytes: usize,
        pause: Duration,
        mut write: impl FnMut(&[u8], u64) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self { most_bytes, ..Self::default() });
        let (shared, mut lines) = (queue.clone(), Vec::new());
        std::thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                let dropped = shared.next(&mut lines);
                write(&lines, dropped);
                shared.state.lock().is_writing = false;
                shared.is_written.notify_all();
                std::thread::park_timeout(pause);
            }
        })?;
        Ok(queue)
    }

    /// Adds the one whole line that `write` appends.
    pub fn push(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.state.lock();
        if state.lines.len() >= self.most_bytes {
            state.dropped = (state.dropped.0 + 1, state.dropped.1 + 1);
        } else {
            write(&mut state.lines);
            self.has_lines.notify_one();
        }
    }

    /// How many lines have ever found the queue full.
    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped.1
    }

    /// Waits for the lines to be written, but not for long.
    pub fn flush(&self) {
        let is_busy = |state: &mut Unwritten| state.is_writing || !state.lines.is_empty();
        self.is_written.wait_while_for(&mut self.state.lock(), is_busy, LONGEST_FLUSH);
    }

    fn next(&self, lines: &mut Vec<u8>) -> u64 {
        let mut state = self.state.lock();
        self.has_lines.wait_while(&mut state, |state| state.lines.is_empty());
        state.is_writing = true;
        lines.clear();
        std::mem::swap(lines, &mut state.lines);
        std::mem::take(&mut state.dropped.0)
    }
}

/// Each write is one whole line.
impl Write for &LineQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(|lines| lines.extend_from_slice(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where a log goes. A line that a full disk has cut is finished when there is room, so that every line is whole.
pub struct LineOutput<W> {
    output: W,
    rest_of_line: Vec<u8>,
}

/// The lines that a write has lost, and why.
pub struct LostLines {
    pub count: u64,
    pub cause: io::Error,
}

impl<W: Write> LineOutput<W> {
    pub fn new(output: W) -> Self {
        Self { output, rest_of_line: Vec::new() }
    }

    /// Writes whole lines.
    pub fn write(&mut self, lines: &[u8]) -> Result<(), LostLines> {
        let (earlier, mut rest) = (std::mem::take(&mut self.rest_of_line), lines);
        let mut rest_of_earlier = &earlier[..];
        let written = self.send(&mut rest_of_earlier).and_then(|()| self.send(&mut rest));
        written.map_err(|cause| {
            let is_cut = lines[..lines.len() - rest.len()].last().is_some_and(|&byte| byte != b'\n');
            let mut lost = rest.split_inclusive(|&byte| byte == b'\n');
            self.rest_of_line =
                if is_cut { lost.next().unwrap_or_default() } else { rest_of_earlier }.to_vec();
            LostLines { count: lost.count() as u64, cause }
        })
    }

    /// As `write_all`, but leaves in `bytes` what has not been written.
    fn send(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.output.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *bytes = &bytes[count..],
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_line_that_a_full_disk_cuts_is_finished_when_there_is_room() {
        let (mut first, mut second, mut third) = ([0; 6], [0; 1], [0; 7]);
        let mut log = LineOutput::new(&mut first[..]);
        assert_eq!(log.write(b"one\nthree\nlost\n").err().unwrap().count, 1);
        log.output = &mut second;
        assert_eq!(log.write(b"lost\nlost\n").err().unwrap().count, 2);
        log.output = &mut third;
        assert!(log.write(b"new\n").is_ok());
        assert_eq!([&first[..], &second, &third].concat(), b"one\nthree\nnew\n");
    }

    #[test]
    fn a_pipe_that_is_not_read_costs_whole_lines_and_bounded_memory() {
        let (reader, mut writer) = io::pipe().unwrap();
        let queue =
            LineQueue::start(1_000_000, Duration::ZERO, move |lines, _| drop(writer.write_all(lines)))
                .unwrap();
        for _ in 0..5000 {
            (&*queue).write_all(format!("{}\n", "x".repeat(999)).as_bytes()).unwrap();
        }
        assert!(queue.state.lock().lines.len() <= 1_000_000 && queue.dropped() > 2000);
        assert!(BufReader::new(reader).lines().take(1000).all(|line| line.unwrap().len() == 999));
    }
}
