//! One object as the input of a scan. Its bytes come from the `DownloadPool`, in order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::download::Download;
use super::pool::{DownloadPool, PIECE_BYTES, Piece};
use super::store::{ObjectInfo, Store};
use crate::error::{Failure, FileError};
use crate::formats::Tail;
use crate::source::Input;
use crate::task::lock;

/// The size of each request, where several fetch one object. S3's guide advises 8 to 16 MiB.
pub const RANGE_BYTES: u64 = 8 << 20;
/// The size of each, where they come in turn. The Hub refuses to send 50 GB in one reply.
const LONG_RANGE_BYTES: u64 = 1 << 30;
/// How many pieces of a long reply may wait to be hashed.
const PIECES_AHEAD: usize = 4;

/// An object that is being scanned.
pub struct ObjectSource {
    store: Arc<dyn Store>,
    pool: Arc<DownloadPool>,
    object: ObjectInfo,
    /// Stands in for a size that is not yet known.
    estimate: u64,
    /// How many ranges to fetch at once. With None, the object comes in one reply.
    ranges: Option<usize>,
    /// The mutex only lets threads share the window.
    downloads: Mutex<Downloads>,
    /// Where the last range that was requested ends. None before the first request.
    requested: Option<u64>,
    window: Vec<u8>,
    /// The window before, which is kept because a footer may begin in it.
    previous: Vec<u8>,
    consumed: usize,
    /// Where the window ends in the object.
    loaded: u64,
    has_read_far: AtomicBool,
}

#[derive(Default)]
struct Downloads {
    running: VecDeque<Receiver<Piece>>,
    arrived: Option<Piece>,
    /// The download that brought the object's last byte.
    last: Option<Download>,
}

impl ObjectSource {
    /// `ranges` needs an object whose size and strong version are known.
    pub fn new(
        store: Arc<dyn Store>,
        pool: Arc<DownloadPool>,
        object: ObjectInfo,
        estimate: u64,
        ranges: Option<usize>,
    ) -> ObjectSource {
        ObjectSource {
            store,
            pool,
            object,
            estimate,
            ranges,
            downloads: Mutex::default(),
            requested: None,
            window: Vec::new(),
            previous: Vec::new(),
            consumed: 0,
            loaded: 0,
            has_read_far: AtomicBool::new(false),
        }
    }

    fn downloads(&mut self) -> &mut Downloads {
        self.downloads.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn download(&self, start: u64, stop: Option<u64>) -> Download {
        Download::new(self.store.clone(), self.object.clone(), start, stop)
    }

    fn request_more(&mut self) -> Result<(), FileError> {
        while self.requested.is_none_or(|end| end < self.size())
            && self.downloads().running.len() < self.ranges.unwrap_or(1)
        {
            let start = self.requested.unwrap_or(self.loaded);
            let (stop, ahead) = match self.ranges {
                Some(1) if self.size() > LONG_RANGE_BYTES => {
                    (Some(start + LONG_RANGE_BYTES), PIECES_AHEAD)
                }
                None | Some(1) => (None, PIECES_AHEAD),
                Some(_) => (Some(start + RANGE_BYTES), RANGE_BYTES as usize / PIECE_BYTES),
            };
            let pieces = self.pool.start(self.download(start, stop), ahead)?;
            self.downloads().running.push_back(pieces);
            self.requested = Some(stop.unwrap_or(u64::MAX));
        }
        Ok(())
    }

    /// Copies bytes out of the last two windows, if they are all there.
    fn held(&self, offset: u64, count: usize) -> Option<Vec<u8>> {
        let first = self.loaded - (self.previous.len() + self.window.len()) as u64;
        let held =
            self.previous.iter().chain(&self.window).skip(offset.checked_sub(first)? as usize);
        Some(held.take(count).copied().collect()).filter(|bytes: &Vec<u8>| bytes.len() == count)
    }

    /// Downloads bytes again, after the whole object has been read.
    fn fetch(&self, offset: u64, count: usize) -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(count)?;
        bytes.resize(count, 0);
        match &lock(&self.downloads).last {
            // Only the hash of all the bytes can show that a second reply is of the same version.
            Some(first) if self.object.strong_version().is_none() => {
                let mut second = first.again();
                skip_to(&mut second, offset)?;
                second.fill(&mut bytes)?;
                skip_to(&mut second, self.loaded)?;
                first.require_same(&second)?;
            }
            _ => _ = self.download(offset, Some(offset + count as u64)).fill(&mut bytes)?,
        }
        Ok(bytes)
    }
}

fn skip_to(download: &mut Download, offset: u64) -> Result<(), FileError> {
    let mut unused = vec![0; PIECE_BYTES];
    while download.position() < offset && download.remaining() != Some(0) {
        let count = (offset - download.position()).min(PIECE_BYTES as u64) as usize;
        download.fill(&mut unused[..count])?;
    }
    Ok(())
}

impl Input for ObjectSource {
    fn remaining(&self) -> u64 {
        self.size() - self.loaded + self.available().len() as u64
    }

    fn available(&self) -> &[u8] {
        &self.window[self.consumed..]
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    fn is_ready(&mut self) -> bool {
        if !self.available().is_empty() || self.remaining() == 0 {
            return true;
        }
        let failure = self.request_more().err();
        let Downloads { running, arrived, .. } = self.downloads();
        if arrived.is_none() {
            *arrived = failure.map(Err).or_else(|| match running.front()?.try_recv() {
                Ok(piece) => Some(piece),
                Err(TryRecvError::Empty) => None,
                Err(TryRecvError::Disconnected) => Some(Err(FileError::from_errno(libc::EPROTO))),
            });
        }
        arrived.is_some()
    }

    /// It never waits, because the schedule hands out only objects that are ready.
    fn load(&mut self, _: Duration) -> Result<bool, FileError> {
        let is_ready = self.is_ready();
        let Some(piece) = self.downloads().arrived.take() else { return Ok(is_ready) };
        let (bytes, ended) = piece.map_err(|error| match error {
            // It was replaced after the listing, or only its bytes could tell. Either can pass.
            FileError::Changed if self.loaded == 0 || self.object.strong_version().is_none() => {
                FileError::Replaced
            }
            error => error,
        })?;
        self.loaded += bytes.len() as u64;
        let used = std::mem::replace(&mut self.window, bytes);
        self.pool.recycle(std::mem::replace(&mut self.previous, used));
        self.consumed = 0;
        if let Some(download) = ended {
            self.object = download.object().clone();
            self.downloads().running.pop_front();
            self.downloads().last = Some(download);
            self.request_more()?;
        }
        Ok(true)
    }

    fn first(&self, count: usize) -> Option<Vec<u8>> {
        self.fetch(0, count).ok()
    }

    fn skip_to(&mut self, offset: u64) {
        self.loaded = offset;
    }

    fn version(&self) -> Option<&str> {
        self.object.strong_version()
    }

    fn close(&mut self) -> Result<(), FileError> {
        self.pool.recycle(std::mem::take(&mut self.previous));
        self.pool.recycle(std::mem::take(&mut self.window));
        Ok(())
    }
}

impl Tail for ObjectSource {
    fn size(&self) -> u64 {
        self.object.size.unwrap_or(self.estimate.max(self.loaded + 1))
    }

    fn last(&self, count: usize) -> Result<Vec<u8>, Failure> {
        let offset = self.size() - count as u64;
        Ok(self.held(offset, count).map_or_else(|| self.fetch(offset, count), Ok)?)
    }

    /// One request is worth its wait. A check that needs more is left to a decoder.
    fn read_at(&self, offset: u64, count: usize) -> Result<Option<Vec<u8>>, Failure> {
        match self.held(offset, count) {
            None if !self.has_read_far.swap(true, Relaxed) => Ok(Some(self.fetch(offset, count)?)),
            held => Ok(held),
        }
    }
}
