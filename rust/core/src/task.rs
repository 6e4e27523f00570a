//! Runs cancellable work on background threads, so that the caller stays free to notice Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{io, thread};

/// A flag that asks work to stop. Workers check it between small steps.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    fn set(&self) {
        self.0.store(true, Relaxed);
    }

    /// True once nobody wants the result.
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A handle to work in progress. Dropping it cancels the work.
pub struct Task<T> {
    result: Receiver<thread::Result<T>>,
    cancel: Cancel,
}

impl<T: Send + 'static> Task<T> {
    /// Starts `work` on a new thread.
    pub fn spawn(work: impl FnOnce(&Cancel) -> T + Send + 'static) -> io::Result<Task<T>> {
        let (sender, result) = channel();
        let cancel = Cancel::default();
        let flag = cancel.clone();
        worker_thread()
            .spawn(move || sender.send(catch_unwind(AssertUnwindSafe(|| work(&flag)))))?;
        Ok(Task { result, cancel })
    }

    /// Returns the result if it is ready within the timeout. A worker's panic is raised here.
    pub fn wait(&mut self, timeout: Duration) -> Option<T> {
        let result = self.result.recv_timeout(timeout).ok()?;
        Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel.set();
        // Workers normally close their files at once. One that is stuck in a read from a dead
        // server is left to end by itself.
        let _ = self.result.recv_timeout(Duration::from_millis(200));
    }
}

pub(crate) fn worker_thread() -> thread::Builder {
    thread::Builder::new().name("shardflow".into())
}

/// Runs `work` on `count` threads, this one included, or on as many as the system will give.
pub(crate) fn in_parallel<T: Send>(
    count: usize,
    cancel: &Cancel,
    work: impl Fn() -> T + Sync,
) -> Vec<T> {
    // A panic cancels the others, which might otherwise wait for that thread's share for ever.
    let guarded = || catch_unwind(AssertUnwindSafe(&work)).inspect_err(|_| cancel.set());
    thread::scope(|scope| {
        let others: Vec<_> =
            (1..count).map_while(|_| worker_thread().spawn_scoped(scope, guarded).ok()).collect();
        let own = guarded();
        let results = others.into_iter().map(|other| other.join().flatten()).chain([own]);
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// Applies `work` to each item on up to `threads` threads. If it is cancelled, it returns the
/// results for only a prefix of the items.
pub(crate) fn map_in_parallel<I: Sync, T: Send>(
    items: &[I],
    threads: usize,
    cancel: &Cancel,
    work: impl Fn(&I) -> T + Sync,
) -> Vec<T> {
    // Small enough to spread slow requests over the threads, and for a cancel to be noticed soon.
    let chunk_size = (items.len() / (8 * threads)).clamp(1, 32);
    let mut results: Vec<Option<T>> = items.iter().map(|_| None).collect();
    let chunks = Mutex::new(items.chunks(chunk_size).zip(results.chunks_mut(chunk_size)));
    let next = || lock(&chunks).next().filter(|_| !cancel.is_set());
    in_parallel(threads.min(items.len().div_ceil(4)), cancel, || {
        while let Some((items, results)) = next() {
            items.iter().zip(results).for_each(|(item, result)| *result = Some(work(item)));
        }
    });
    results.into_iter().map_while(|result| result).collect()
}

/// Counts events, so that a thread can wait for one that it has not seen.
#[derive(Default)]
pub(crate) struct Signal {
    count: Mutex<u64>,
    raised: Condvar,
}

impl Signal {
    pub fn count(&self) -> u64 {
        *lock(&self.count)
    }

    pub fn raise(&self) {
        *lock(&self.count) += 1;
        self.raised.notify_one();
    }

    pub fn raise_for_all(&self) {
        *lock(&self.count) += 1;
        self.raised.notify_all();
    }

    pub fn wait_past(&self, seen: u64, timeout: Duration) {
        drop(self.raised.wait_timeout_while(lock(&self.count), timeout, |count| *count == seen));
    }
}

/// How long a waiting worker sleeps before it looks at `Cancel` again.
pub(crate) const CANCEL_POLL: Duration = Duration::from_millis(20);

/// Locks a mutex. If its holder panicked the work is cancelled, so its state no longer matters.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
