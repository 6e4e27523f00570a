//! The threads that run a scan's downloads, and the memory that they download into.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::download::Download;
use crate::error::FileError;
use crate::task::{Signal, lock, worker_thread};

/// How much of a download is handed to the lanes at a time.
pub const PIECE_BYTES: usize = 256 << 10;

/// Some bytes of a download. The last piece brings the download back with it.
pub type Piece = Result<(Vec<u8>, Option<Download>), FileError>;

struct Request {
    download: Download,
    pieces: SyncSender<Piece>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    threads: usize,
    idle: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// The requests that are queued or running.
    unfinished: AtomicUsize,
    /// Buffers of `PIECE_BYTES` to use again, as fresh memory costs more than the download's copy.
    spare: Mutex<Vec<Vec<u8>>>,
    arrivals: Signal,
}

/// Starts threads as they are needed. They end once it is dropped, but it does not wait for them:
/// one may be stuck in a request.
pub struct DownloadPool {
    shared: Arc<Shared>,
    max_threads: usize,
}

impl DownloadPool {
    pub fn new(max_threads: usize) -> DownloadPool {
        DownloadPool { shared: Arc::default(), max_threads }
    }

    /// Raised whenever a piece has arrived.
    pub fn arrivals(&self) -> &Signal {
        &self.shared.arrivals
    }

    /// How many more downloads would start at once.
    pub fn free_threads(&self) -> usize {
        self.max_threads.saturating_sub(self.shared.unfinished.load(Relaxed))
    }

    /// Queues a download, which pauses while `ahead` of its pieces wait to be received.
    pub(super) fn start(
        &self,
        download: Download,
        ahead: usize,
    ) -> Result<Receiver<Piece>, FileError> {
        let (pieces, receiver) = sync_channel(ahead);
        let mut queue = lock(&self.shared.queue);
        if queue.idle <= queue.requests.len() && queue.threads < self.max_threads {
            let shared = self.shared.clone();
            match worker_thread().spawn(move || shared.serve()) {
                Ok(_) => queue.threads += 1,
                Err(_) if queue.threads == 0 => return Err(FileError::from_errno(libc::ENOMEM)),
                Err(_) => {}
            }
        }
        self.shared.unfinished.fetch_add(1, Relaxed);
        queue.requests.push_back(Request { download, pieces });
        drop(queue);
        self.shared.changed.notify_one();
        Ok(receiver)
    }

    pub(super) fn recycle(&self, buffer: Vec<u8>) {
        if buffer.capacity() == PIECE_BYTES {
            lock(&self.shared.spare).push(buffer);
        }
    }
}

impl Drop for DownloadPool {
    fn drop(&mut self) {
        lock(&self.shared.queue).is_closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while !queue.is_closed {
            if let Some(request) = queue.requests.pop_front() {
                drop(queue);
                // After a panic the receiver finds its channel closed, and fails.
                let _ = catch_unwind(AssertUnwindSafe(|| self.carry_out(request)));
                self.unfinished.fetch_sub(1, Relaxed);
                self.arrivals.raise();
                queue = lock(&self.queue);
            } else {
                queue.idle += 1;
                queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.idle -= 1;
            }
        }
    }

    fn carry_out(&self, Request { mut download, pieces }: Request) {
        let last = loop {
            match self.next_bytes(&mut download) {
                Ok(bytes) if download.remaining() != Some(0) => {
                    // Nobody is waiting if the object has failed or the scan is cancelled.
                    let Ok(()) = pieces.send(Ok((bytes, None))) else { return };
                    self.arrivals.raise();
                }
                last => break last,
            }
        };
        let _ = pieces.send(last.map(|bytes| (bytes, Some(download))));
    }

    fn next_bytes(&self, download: &mut Download) -> Result<Vec<u8>, FileError> {
        download.fill(&mut [])?;
        let length = download.remaining().unwrap_or(u64::MAX).min(PIECE_BYTES as u64) as usize;
        let spare = (length == PIECE_BYTES).then(|| lock(&self.spare).pop()).flatten();
        let mut buffer = spare.unwrap_or_default();
        buffer.try_reserve_exact(length - buffer.len())?;
        buffer.resize(length, 0);
        let count = download.fill(&mut buffer)?;
        buffer.truncate(count);
        Ok(buffer)
    }
}
