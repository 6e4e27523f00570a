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

use super::entries::{Block, Key, ReportBatch, ResumePoint};
use super::folder::ScanPaths;
use super::log;
use crate::scanner::Report;
use crate::task::lock;

/// Bounds the memory needed to read a block, and the results lost when a block is damaged.
const ENTRIES_PER_BLOCK: usize = 8192;

/// What has been recorded since the last flush.
#[derive(Default)]
struct Pending {
    batches: Vec<ReportBatch>,
    resume_points: HashMap<Key, ResumePoint>,
    resume_points_changed: bool,
}

/// The writer of one scan's cache files. All workers share it.
pub struct Journal {
    paths: ScanPaths,
    scope: Block,
    pending: Mutex<Pending>,
    /// The log is created on first use. After an error, nothing more is written.
    log: Mutex<io::Result<Option<File>>>,
}

impl Journal {
    /// The time between flushes, and so roughly the work that a killed scan loses.
    pub const INTERVAL: Duration = Duration::from_secs(1);

    pub(super) fn new(paths: ScanPaths, scope: &Path) -> Journal {
        let scope = Block::Scope(scope.as_os_str().as_bytes().to_vec());
        Journal { paths, scope, pending: Mutex::default(), log: Mutex::new(Ok(None)) }
    }

    /// Records the result of a finished file, and drops its resume point.
    pub fn record(&self, key: Key, report: &Report) {
        let Pending { batches, resume_points, .. } = &mut *lock(&self.pending);
        if batches.last().is_none_or(|batch| batch.len() == ENTRIES_PER_BLOCK) {
            batches.push(ReportBatch::default());
        }
        batches.last_mut().expect("a batch").push(key, report);
        if !resume_points.is_empty() {
            resume_points.remove(&key);
        }
    }

    pub fn record_resume_point(&self, resume_point: ResumePoint) {
        let mut pending = lock(&self.pending);
        pending.resume_points.insert(resume_point.key, resume_point);
        pending.resume_points_changed = true;
    }

    /// Runs `work` while another thread flushes what it records.
    pub fn flush_during<T>(&self, work: impl FnOnce() -> T) -> T {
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
        let _ = fs::remove_file(&self.paths.resume_points);
        mem::replace(&mut *lock(&self.log), Ok(None)).map(drop)
    }

    /// Writes what is pending, without `fsync`. Killing the process loses nothing that was written,
    /// and a power cut only means that files are read again.
    pub fn flush(&self) {
        let (batches, resume_points) = {
            let Pending { batches, resume_points, resume_points_changed } =
                &mut *lock(&self.pending);
            let changed = mem::take(resume_points_changed);
            (mem::take(batches), changed.then(|| resume_points.values().cloned().collect()))
        };
        let mut log = lock(&self.log);
        if let Ok(file) = &mut *log
            && let Err(error) = self.write(file, batches, resume_points)
        {
            *log = Err(error);
        }
    }

    fn write(
        &self,
        log: &mut Option<File>,
        batches: Vec<ReportBatch>,
        resume_points: Option<Vec<ResumePoint>>,
    ) -> io::Result<()> {
        for batch in batches {
            let file = match log {
                Some(file) => file,
                None => log.insert(self.create(&self.paths.log)?),
            };
            log::append(file, &Block::Finished(batch))?;
        }
        if let Some(resume_points) = resume_points {
            log::append(
                &mut self.create(&self.paths.temporary)?,
                &Block::Unfinished(resume_points),
            )?;
            fs::rename(&self.paths.temporary, &self.paths.resume_points)?;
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
