//! Collects one scan's results in memory, and appends them to its log every second.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{io, mem, thread};

use super::entries::{Batch, Block, Bookmark};
use super::folder::Names;
use super::{Key, log};
use crate::scanner::Report;
use crate::task::lock;

/// Bounds the memory needed to read a block, and the results lost when a block is damaged.
const ENTRIES_A_BLOCK: usize = 8192;

/// What has been recorded since the last flush.
#[derive(Default)]
struct Pending {
    batches: Vec<Batch>,
    bookmarks: HashMap<Key, Bookmark>,
    bookmarks_changed: bool,
}

/// The writer of one scan's cache files. All workers share it.
pub struct Journal {
    names: Names,
    scope: Block,
    pending: Mutex<Pending>,
    /// The log is created on first use. After an error, nothing more is written.
    log: Mutex<io::Result<Option<File>>>,
}

impl Journal {
    /// The time between flushes, and so roughly the work that a killed scan loses.
    pub const INTERVAL: Duration = Duration::from_secs(1);

    pub(super) fn new(names: Names, scope: &Path) -> Journal {
        let scope = Block::Scope(scope.as_os_str().as_bytes().to_vec());
        Journal { names, scope, pending: Mutex::default(), log: Mutex::new(Ok(None)) }
    }

    /// Records the result of a finished file, and drops its resume point.
    pub fn record(&self, key: Key, report: &Report) {
        let Pending { batches, bookmarks, .. } = &mut *lock(&self.pending);
        if batches.last().is_none_or(|batch| batch.len() == ENTRIES_A_BLOCK) {
            batches.push(Batch::default());
        }
        batches.last_mut().expect("a batch").push(key, report);
        if !bookmarks.is_empty() {
            bookmarks.remove(&key);
        }
    }

    pub fn bookmark(&self, bookmark: Bookmark) {
        let mut pending = lock(&self.pending);
        pending.bookmarks.insert(bookmark.key, bookmark);
        pending.bookmarks_changed = true;
    }

    /// Runs `work` while another thread flushes what it records.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (working, ended) = channel::<()>();
        let result = thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(Self::INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.flush();
                }
            });
            let _working = working;
            work()
        });
        self.flush();
        result
    }

    /// Ends a scan that finished all of its files. Returns the first write error, if any.
    pub(super) fn close(&self) -> io::Result<()> {
        self.flush();
        let _ = fs::remove_file(&self.names.bookmarks);
        mem::replace(&mut *lock(&self.log), Ok(None)).map(drop)
    }

    /// Writes what is pending, without `fsync`. Killing the process loses nothing that was written,
    /// and a power cut only means that files are read again.
    fn flush(&self) {
        let (batches, bookmarks) = {
            let Pending { batches, bookmarks, bookmarks_changed } = &mut *lock(&self.pending);
            let changed = mem::take(bookmarks_changed);
            (mem::take(batches), changed.then(|| bookmarks.values().cloned().collect()))
        };
        let mut log = lock(&self.log);
        if let Ok(file) = &mut *log
            && let Err(error) = self.write(file, batches, bookmarks)
        {
            *log = Err(error);
        }
    }

    fn write(
        &self,
        log: &mut Option<File>,
        batches: Vec<Batch>,
        bookmarks: Option<Vec<Bookmark>>,
    ) -> io::Result<()> {
        for batch in batches {
            let file = match log {
                Some(file) => file,
                None => log.insert(self.create(&self.names.log)?),
            };
            log::append(file, &Block::Finished(batch))?;
        }
        if let Some(bookmarks) = bookmarks {
            log::append(&mut self.create(&self.names.draft)?, &Block::Unfinished(bookmarks))?;
            fs::rename(&self.names.draft, &self.names.bookmarks)?;
        }
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        log::append(&mut file, &self.scope)?;
        Ok(file)
    }
}
