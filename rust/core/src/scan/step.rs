//! Advances some open files together: loads their next bytes, hashes them, and counts them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::open_file::{FileEnd, OpenFile};
use super::options::ScanOptions;
use super::semaphore::Semaphore;
use crate::codecs::DecoderSize;
use crate::content::Analyser;
use crate::source::Input;
use crate::task::{CANCEL_POLL, Cancel};

/// The bytes hashed across all lanes before they are counted, while still in the CPU's cache.
const STEP_BYTES: usize = 256 << 10;
/// How far each file advances before the worker returns to the schedule. Short turns keep the files
/// in step, but each takes the schedule's lock.
const TURN_BYTES: usize = 2 << 20;
/// How far compressed files advance while another in their turn has less at hand.
const MIN_DECODER_STEP: usize = 128 << 10;
/// When several threads hash one file, its window has this many bytes for each, up to the maximum.
const SHARED_WINDOW_PER_THREAD: usize = 8 << 20;
const MAX_SHARED_WINDOW: usize = 64 << 20;

/// The limits and the threads that all the workers of a pass share as they advance files.
pub struct Stepper<'a> {
    options: &'a ScanOptions,
    cancel: &'a Cancel,
    /// Limits the workers that hash or decode at once.
    cpu: Semaphore,
    /// Limits the workers that wait for I/O at once.
    pub storage: Semaphore,
    /// The memory that decoders have reserved, and the most that they may.
    decoder_memory: AtomicU64,
    budget: u64,
    /// The threads that share one file's BLAKE3, once there are fewer files than threads.
    pool: OnceLock<Option<ThreadPool>>,
}

impl<'a> Stepper<'a> {
    pub fn new(
        options: &'a ScanOptions,
        cancel: &'a Cancel,
        budget: u64,
        io_depth: usize,
        workers: usize,
    ) -> Self {
        Stepper {
            options,
            cancel,
            cpu: Semaphore::new(options.threads, workers),
            storage: Semaphore::new(io_depth, workers),
            decoder_memory: AtomicU64::new(0),
            budget,
            pool: OnceLock::new(),
        }
    }

    /// Advances the files for one turn, or until one of them ends. `unfinished` counts all the
    /// scan's files that have not.
    pub fn advance(&self, lanes: &mut [&mut OpenFile], decodes: bool, unfinished: usize) {
        let ScanOptions { hashes, threads, .. } = *self.options;
        // With fewer files than threads, a long one is shared among the cores that would be idle.
        if let [file] = lanes
            && unfinished < threads
            && file.source.remaining() > TURN_BYTES as u64
        {
            let start = || ThreadPoolBuilder::new().num_threads(threads).build().ok();
            if decodes {
                file.analyser.decode_in_parallel(threads.div_ceil(unfinished));
            } else if hashes.blake3()
                && let Some(pool) = self.pool.get_or_init(start)
            {
                return self.shared_step(file, pool, unfinished);
            }
        }
        // After a pause, a decoder's history has left the CPU's cache, so decoders take long steps.
        let step = if decodes { TURN_BYTES } else { STEP_BYTES / lanes.len().next_power_of_two() };
        for _ in 0..TURN_BYTES / step {
            let has_moved = self.step(lanes, step, decodes);
            // A lane that has run dry costs as much as a full one, so it is given to another file.
            let frees_lane = |file: &mut &mut OpenFile| file.has_ended() || !file.source.is_ready();
            if !has_moved || self.cancel.is_set() || lanes.iter_mut().any(frees_lane) {
                break;
            }
        }
    }

    /// Returns what a file that has ended had reserved for its decoder.
    pub fn release(&self, file: &OpenFile) {
        if file.reserved > 0 {
            self.decoder_memory.fetch_sub(file.reserved, Relaxed);
        }
    }

    /// Returns whether the file has bytes at hand, or has ended.
    pub fn load(&self, file: &mut OpenFile, timeout: Duration) -> bool {
        !file.source.available().is_empty() || {
            let _permit = self.storage.acquire();
            file.load(timeout)
        }
    }

    /// Hashes up to `step` bytes of each file that has some, then counts the same bytes. If none
    /// has any, it first waits for one. Returns false if that wait was in vain.
    fn step(&self, lanes: &mut [&mut OpenFile], step: usize, decodes: bool) -> bool {
        let ready = lanes.iter_mut().map(|file| self.load(file, Duration::ZERO)).filter(|is| *is);
        if ready.count() == 0 {
            let tickets = lanes.iter_mut().map(|file| (file.source.ticket(), file));
            let soonest = tickets.min_by_key(|(ticket, _)| *ticket);
            if !soonest.is_some_and(|(_, file)| self.load(file, CANCEL_POLL)) {
                return false;
            }
        }
        // Files are decoded in step only while they all have input, so none is to run far ahead.
        let shortest = lanes.iter().map(|file| file.source.available().len()).min();
        let step = shortest.filter(|_| decodes).map_or(step, |n| n.clamp(MIN_DECODER_STEP, step));
        let _permit = self.cpu.acquire();
        self.options.engine.update(
            lanes
                .iter_mut()
                .filter_map(|lane| Some((lane.hashers.sha256.as_mut()?, lane.source.peek(step)))),
        );
        let mut decoded = Vec::new();
        if decodes {
            let pieces = lanes.iter_mut().map(|lane| (&mut lane.analyser, lane.source.peek(step)));
            decoded = Analyser::update_in_step(pieces.collect(), &|| !self.cancel.is_set());
        }
        for (index, lane) in lanes.iter_mut().enumerate() {
            let OpenFile { source, hashers, analyser, reserved, early_end, seek, .. } = &mut **lane;
            let piece = source.peek(step);
            if let Some(tree) = &mut hashers.blake3 {
                tree.update(piece);
            }
            seek.iter_mut().for_each(|(pages, _)| pages.update(piece));
            let (done, rest) = (decoded.get(index).copied().unwrap_or(0), piece.len());
            source.consume(done);
            self.count(source.peek(rest - done), &**source, analyser, reserved, early_end);
            source.consume(rest - done);
        }
        true
    }

    /// Processes a whole window. BLAKE3 runs on many threads, and SHA-256 and counting follow it in
    /// order.
    fn shared_step(&self, file: &mut OpenFile, pool: &ThreadPool, unfinished: usize) {
        let threads = pool.current_num_threads() / unfinished;
        file.source.share((SHARED_WINDOW_PER_THREAD * threads).min(MAX_SHARED_WINDOW));
        self.load(file, CANCEL_POLL);
        let OpenFile { source, hashers, analyser, reserved, early_end, seek, .. } = file;
        let window = source.available();
        let tree = hashers.blake3.as_mut().expect("a pool is only for BLAKE3");
        pool.install(|| {
            tree.update_in_parallel(window, |piece| {
                self.options.engine.update(hashers.sha256.as_mut().map(|s| (s, piece)));
                seek.iter_mut().for_each(|(pages, _)| pages.update(piece));
                self.count(piece, &**source, analyser, reserved, early_end);
            });
        });
        let count = window.len();
        source.consume(count);
    }

    /// Counts a piece of a file, and defers the file if its decoder exceeds the memory budget.
    fn count(
        &self,
        piece: &[u8],
        source: &dyn Input,
        analyser: &mut Analyser,
        reserved: &mut u64,
        early_end: &mut Option<FileEnd>,
    ) {
        let mut on_output = |decoder: DecoderSize| {
            if !self.reserve(reserved, decoder.expected(source.size())) {
                *early_end = Some(FileEnd::Deferred(decoder.window));
            }
            early_end.is_none() && !self.cancel.is_set()
        };
        analyser.update(piece, &mut on_output);
        if piece.len() as u64 == source.remaining() {
            analyser.flush(&mut on_output);
        }
    }

    /// Raises a file's reservation to `needed`. Returns false if that exceeds the decoder budget.
    fn reserve(&self, reserved: &mut u64, needed: u64) -> bool {
        /// Decoder windows up to this size are ordinary, and are not counted against the budget.
        const UNCOUNTED_BYTES: u64 = 16 << 20;
        if needed <= UNCOUNTED_BYTES.max(*reserved) {
            return true;
        }
        let extra = needed - std::mem::replace(reserved, needed);
        self.decoder_memory.fetch_add(extra, Relaxed) + extra <= self.budget
    }
}
