//! The threads that read past the page cache, and the memory that they read into.
//!
//! They make ordinary blocking reads, because containers often forbid io_uring, and a read of a
//! megabyte makes the cost of a thread's wake-up negligible.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use crate::sys::{self, Buffer, Slab};
use crate::task::{lock, worker_thread};

/// The memory for all the reads of a scan, with any number of threads.
const BUDGET: usize = 128 << 20;
/// A disk that seeks takes ten times as long to read this much as to get there.
const MAX_READ_BYTES: usize = 16 << 20;
/// A file has this many reads requested, besides the one that is being hashed.
pub const READS_AHEAD: usize = 2;
/// The most files that can each have all their reads within the budget.
pub const MAX_FILES: usize = BUDGET / Slab::UNIT / (READS_AHEAD + 1);
/// With this many bytes requested and not yet read, the device has all the work that it can use.
const ENOUGH_BYTES: u64 = 24 << 20;

/// One file, opened both ways.
pub struct Descriptors {
    /// None if the file system refuses direct reads.
    pub direct: Option<File>,
    pub cached: Arc<File>,
    /// Whether what has to be read through the page cache is to be dropped from it again.
    pub leaves_no_trace: bool,
}

/// A buffer, and how many of its bytes were read.
pub type Filled = io::Result<(Buffer, usize)>;

struct Request {
    file: Arc<Descriptors>,
    offset: u64,
    /// The bytes that the file should have there. The buffer may be longer.
    length: usize,
    buffer: Buffer,
    reply: SyncSender<Filled>,
}

/// A read that has been requested.
pub struct Pending {
    pub length: usize,
    /// Reads start in the order of their tickets.
    pub ticket: u64,
    pub reply: Receiver<Filled>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    threads: Vec<JoinHandle<()>>,
    idle: usize,
    tickets: u64,
    /// If memory is short there is none, and no thread either. Each caller then reads for itself.
    slab: Option<Arc<Slab>>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    unread_bytes: AtomicU64,
}

/// Starts threads and takes memory only once a read is requested, and ends them when dropped.
pub struct ReadPool {
    shared: Arc<Shared>,
    max_threads: usize,
    /// The number of files that share the budget.
    pub(super) files: AtomicUsize,
}

impl ReadPool {
    pub fn new(max_threads: usize) -> ReadPool {
        ReadPool { shared: Arc::default(), max_threads, files: AtomicUsize::new(0) }
    }

    /// Whether opening another file would only divide the device's time more finely. `opening`
    /// files are about to make their first requests.
    pub fn is_saturated(&self, opening: usize) -> bool {
        let expected = opening as u64 * ENOUGH_BYTES / 4;
        self.shared.unread_bytes.load(Relaxed) + expected >= ENOUGH_BYTES
            || self.files.load(Relaxed) >= MAX_FILES
    }

    /// Requests the next bytes of a file of this size. The fewer the files, the longer the read.
    /// Returns None if the budget is used up, unless the read `is_needed` for the file to go on.
    pub(super) fn request(
        &self,
        file: &Arc<Descriptors>,
        offset: u64,
        size: u64,
        is_needed: bool,
    ) -> io::Result<Option<Pending>> {
        let share = BUDGET / (READS_AHEAD + 1) / self.files.load(Relaxed).max(1);
        let rest = (size - offset).min(MAX_READ_BYTES as u64) as usize;
        // A read ends at a multiple of its size, where a scan can be resumed.
        let aligned = 1 << (offset | MAX_READ_BYTES as u64).trailing_zeros();
        let wanted = (1 << share.ilog2()).min(rest.next_power_of_two()).min(aligned);

        let mut queue = lock(&self.shared.queue);
        if queue.tickets == 0 && sys::has_spare_memory() {
            queue.slab = Slab::new(BUDGET).ok();
        }
        let buffer = match queue.slab.as_ref().and_then(|slab| slab.lend(wanted.max(Slab::UNIT))) {
            Some(buffer) => buffer,
            None if is_needed => Buffer::new()?,
            None => return Ok(None),
        };
        let (length, (sender, reply)) = (buffer.len().min(rest), sync_channel(1));
        let request = Request { file: file.clone(), offset, length, buffer, reply: sender };
        self.shared.unread_bytes.fetch_add(length as u64, Relaxed);
        queue.tickets += 1;
        let pending = Pending { length, ticket: queue.tickets, reply };

        let max_threads = if queue.slab.is_some() { self.max_threads } else { 0 };
        if queue.idle <= queue.requests.len() && queue.threads.len() < max_threads {
            let shared = self.shared.clone();
            queue.threads.extend(worker_thread().spawn(move || shared.serve()).ok());
        }
        if queue.threads.is_empty() {
            drop(queue);
            self.shared.carry_out(request);
        } else {
            queue.requests.push_back(request);
            drop(queue);
            self.shared.changed.notify_one();
        }
        Ok(Some(pending))
    }
}

impl Drop for ReadPool {
    fn drop(&mut self) {
        let threads = {
            let mut queue = lock(&self.shared.queue);
            queue.is_closed = true;
            std::mem::take(&mut queue.threads)
        };
        self.shared.changed.notify_all();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while !queue.is_closed {
            if let Some(request) = queue.requests.pop_front() {
                drop(queue);
                self.carry_out(request);
                queue = lock(&self.queue);
            } else {
                queue.idle += 1;
                queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.idle -= 1;
            }
        }
    }

    fn carry_out(&self, Request { file, offset, length, mut buffer, reply }: Request) {
        let count = file.read(&mut buffer, offset, length);
        self.unread_bytes.fetch_sub(length as u64, Relaxed);
        drop(file);
        // Nobody is waiting if the file has failed or the scan is cancelled.
        let _ = reply.send(count.map(|count| (buffer, count)));
    }
}

impl Descriptors {
    /// Reads at least `length` bytes, unless the file ends first.
    fn read(&self, buffer: &mut [u8], offset: u64, length: usize) -> io::Result<usize> {
        let (mut count, mut direct) = (0, self.direct.as_ref());
        loop {
            let file = direct.unwrap_or(&self.cached);
            match file.read_at(&mut buffer[count..], offset + count as u64) {
                Ok(0) => break,
                Ok(more) => count += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                // The file system may refuse this alignment, or direct reads of this file. A real
                // fault will come again.
                Err(_) if direct.take().is_some() => continue,
                Err(error) => return Err(error),
            }
            if count >= length {
                break;
            }
        }
        if direct.is_none() && self.leaves_no_trace {
            sys::drop_cached(&self.cached, offset, buffer.len() as u64);
        }
        Ok(count)
    }
}
