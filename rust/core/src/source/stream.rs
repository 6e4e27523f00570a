//! One file's reads from the `ReadPool`, which are requested before their bytes are needed.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::pool::{Descriptors, Pending, READS_AHEAD, ReadPool};
use crate::error::FileError;
use crate::sys::{self, Buffer};

/// Once a part of a file is found not to be cached, this much is read before looking again. Each
/// look at a cold page is a small read of its own.
const COLD_RUN_BYTES: u64 = 128 << 20;
/// A window is mapped only if a page this far ahead is cached too. Otherwise the kernel's own
/// read-ahead would keep each next window warm, and so pull the whole file into the cache.
const LOOK_AHEAD_BYTES: u64 = 32 << 20;

/// Reads the parts of a file that are not cached or, if it is forced, all of them.
pub struct DirectStream {
    pool: Arc<ReadPool>,
    path: Box<Path>,
    file: Arc<File>,
    size: u64,
    is_forced: bool,
    /// Set once the first read is requested.
    descriptors: Option<Arc<Descriptors>>,
    pending: VecDeque<Pending>,
    /// Where the last pending read ends.
    requested: u64,
    cold_until: u64,
}

/// What a stream has for the next bytes of its file.
pub enum Next {
    Arrived(Buffer, usize),
    Waiting,
    /// They are in the page cache, so the caller is to map or read them.
    Cached,
}

impl DirectStream {
    pub fn new(pool: Arc<ReadPool>, path: &Path, file: Arc<File>, size: u64, force: bool) -> Self {
        DirectStream {
            pool,
            path: path.into(),
            file,
            size,
            is_forced: force,
            descriptors: None,
            pending: VecDeque::new(),
            requested: 0,
            cold_until: if force { u64::MAX } else { 0 },
        }
    }

    /// Whether some part of the file was found not to be cached.
    pub fn was_cold(&self) -> bool {
        !self.is_forced && self.descriptors.is_some()
    }

    /// The ticket of the read that the file is waiting for.
    pub fn ticket(&self) -> Option<u64> {
        self.pending.front().map(|pending| pending.ticket)
    }

    /// Returns the bytes at `offset`, where the last ones ended, if they come within the timeout.
    /// The caller would map `window` bytes.
    pub fn next(&mut self, offset: u64, window: u64, timeout: Duration) -> Result<Next, FileError> {
        if self.pending.is_empty() {
            self.requested = offset;
            self.request_more(window)?;
        }
        let Some(front) = self.pending.front() else { return Ok(Next::Cached) };
        let arrived = match timeout.is_zero() {
            true => front.reply.try_recv().ok(),
            false => front.reply.recv_timeout(timeout).ok(),
        };
        let Some(filled) = arrived else { return Ok(Next::Waiting) };
        let (buffer, count) = filled?;
        if self.pending.pop_front().is_some_and(|pending| pending.length != count) {
            return Err(FileError::Changed);
        }
        self.request_more(window)?;
        Ok(Next::Arrived(buffer, count))
    }

    fn request_more(&mut self, window: u64) -> Result<(), FileError> {
        while self.pending.len() < READS_AHEAD && self.requested < self.size {
            if self.requested >= self.cold_until {
                if !self.is_cold(self.requested, window) {
                    break;
                }
                self.cold_until = self.requested + COLD_RUN_BYTES;
            }
            let (descriptors, is_needed) = (self.descriptors()?, self.pending.is_empty());
            let request = self.pool.request(&descriptors, self.requested, self.size, is_needed)?;
            let Some(pending) = request else { break };
            self.requested += pending.length as u64;
            self.pending.push_back(pending);
        }
        Ok(())
    }

    fn is_cold(&self, offset: u64, window: u64) -> bool {
        let ahead = self.size.min(offset + LOOK_AHEAD_BYTES);
        sys::is_cold(&self.file, offset..self.size.min(offset + window))
            || sys::is_cold(&self.file, offset.midpoint(ahead)..ahead)
    }

    fn descriptors(&mut self) -> Result<Arc<Descriptors>, FileError> {
        if let Some(descriptors) = &self.descriptors {
            return Ok(descriptors.clone());
        }
        // The path may lead to another file by now.
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        let ours = identity(&self.file)?;
        let direct = sys::open_direct(&self.path).ok().filter(|f| identity(f).ok() == Some(ours));
        let (cached, leaves_no_trace) = (self.file.clone(), !self.is_forced);
        self.pool.files.fetch_add(1, Relaxed);
        Ok(self
            .descriptors
            .insert(Arc::new(Descriptors { direct, cached, leaves_no_trace }))
            .clone())
    }
}

impl Drop for DirectStream {
    fn drop(&mut self) {
        if self.descriptors.is_some() {
            self.pool.files.fetch_sub(1, Relaxed);
        }
    }
}
