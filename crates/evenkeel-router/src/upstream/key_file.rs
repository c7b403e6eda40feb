//! A key in a file that may be replaced at any time. A thread of its own reads it, so that a stalled disk or mount
//! holds up nothing else.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::key::Forms;

const LONGEST_KEY: u64 = 64 << 10;
/// After this long, calls go on with the last key until the read ends.
const PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_AT_START: Duration = Duration::from_secs(5);

pub(crate) struct KeyFile {
    pub(crate) path: PathBuf,
    /// The thread ends when this is dropped.
    asks: SyncSender<()>,
    /// The last good key, which also covers the moment in which the file is being replaced.
    last: watch::Receiver<Forms>,
    reading: Arc<Mutex<Option<Reading>>>,
}

#[derive(Clone, Copy)]
struct Reading {
    due: Instant,
    is_reported: bool,
}

impl KeyFile {
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let ((asks, asked), (open, opened)) = (sync_channel(1), sync_channel(1));
        let reading = Arc::new(Mutex::new(None));
        let (file, done) = (path.to_owned(), reading.clone());
        let serve = move || {
            let first = read(&file).map(watch::Sender::new);
            let _ = open.send(first.as_ref().map(watch::Sender::subscribe).map_err(String::clone));
            let Ok(last) = first else { return };
            for () in asked {
                let fresh = read(&file);
                let mut reading = done.lock();
                last.send_modify(|last| fresh.into_iter().for_each(|fresh| *last = fresh));
                *reading = None;
            }
        };
        let thread = std::thread::Builder::new().name("key file".into()).spawn(serve);
        thread.map_err(|cause| format!("cannot be read: {cause}"))?;
        let stalled = |_| format!("could not be read within {} s", PATIENCE_AT_START.as_secs());
        let last = opened.recv_timeout(PATIENCE_AT_START).map_err(stalled)??;
        Ok(Self { path: path.to_owned(), asks, last, reading })
    }

    /// Reads the file again. Calls that come during a read share it.
    pub(crate) async fn refresh(&self) {
        let mut last = self.last.clone();
        let due = {
            let mut reading = self.reading.lock();
            last.mark_unchanged();
            let start = || {
                let _ = self.asks.try_send(());
                Reading { due: Instant::now() + PATIENCE, is_reported: false }
            };
            reading.get_or_insert_with(start).due
        };
        if timeout_at(due, last.changed()).await.is_err()
            && let Some(Reading { is_reported: is_reported @ false, .. }) = &mut *self.reading.lock()
        {
            *is_reported = true;
            tracing::warn!("reading the key file {:?} has stalled, so its last key is used", self.path);
        }
    }

    pub(crate) fn last(&self) -> watch::Ref<'_, Forms> {
        self.last.borrow()
    }
}

fn read(path: &Path) -> Result<Forms, String> {
    let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(LONGEST_KEY + 1)));
    match text.map_err(|cause| format!("cannot be read: {cause}"))? {
        text if text.len() as u64 > LONGEST_KEY => {
            Err(format!("is over {LONGEST_KEY} bytes, which is too long for a key"))
        }
        text => Forms::stored(&text),
    }
}
