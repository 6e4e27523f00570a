//! The worker threads of a scan, which take turns from the schedule and read, hash and count.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};
use shardflow_sha256::KernelSpeed;

use super::open_file::{FileEnd, OpenFile, Outcome, ResumePoints};
use super::options::{Progress, ScanOptions};
use super::sample::{self, Coldness};
use super::schedule::{self, Job, Schedule, Turn};
use super::semaphore::Semaphore;
use super::stat::FileStat;
use crate::cache::Cache;
use crate::codecs::DecoderSize;
use crate::content::{self, Analyser};
use crate::error::FileError;
use crate::formats::Column;
use crate::source::{Access, Cold, IoMode, MIN_LARGE_BYTES, ReadPool, Source};
use crate::sys::{self, FaultGuard};
use crate::task::{CANCEL_POLL, Cancel, in_parallel, lock};

/// The memory for all decoders' windows together. It holds the largest that zstd or xz can ask for.
pub const DECODER_BUDGET: u64 = 3 << 30;
/// The memory for the read windows of all open files. It is exceeded only if every window is
/// already at the minimum.
const WINDOW_BUDGET: usize = 128 << 20;
/// Windows are large where few files are open, because each unmapping interrupts the other cores.
/// With smaller windows, that cost BLAKE3 about 8%.
const MAX_WINDOW: usize = 8 << 20;
/// The smallest window, which overrides the budget so that system calls stay few.
const MIN_WINDOW: usize = 256 << 10;
/// The size of a plain read from a local disk. It is small so that the copy is still in the CPU's
/// cache when it is hashed.
pub const LOCAL_READ_BYTES: usize = 64 << 10;
/// The bytes hashed across all lanes before they are counted, while still in the CPU's cache.
const STEP_BYTES: usize = 256 << 10;
/// How far each file advances before the worker returns to the schedule. Short turns keep the files
/// in step, but each takes the schedule's lock.
const TURN_BYTES: usize = 2 << 20;
/// When several threads hash one file, its window has this many bytes for each, up to the maximum.
const SHARED_WINDOW_PER_THREAD: usize = 8 << 20;
const MAX_SHARED_WINDOW: usize = 64 << 20;
/// The scheduler's rough estimate for BLAKE3, which fills a core with a single stream.
const BLAKE3_SPEEDS: &[KernelSpeed] = &[KernelSpeed { kernel: "blake3", lanes: 1, nanos: 0.25 }];
/// How many reads of cold files wait on a local disk at once, unless there are more threads.
const COLD_IO_DEPTH: usize = 16;
/// How many files a turn may add while the disk has time to spare.
const GROWTH_PER_TURN: usize = 2;
/// After this many consecutive failures for lack of a descriptor, the file is reported as failed.
const MAX_OPEN_ATTEMPTS: usize = 100;

/// One pass over some files. A file may be deferred to a later pass.
pub struct ScanPass<'a> {
    pub paths: &'a [PathBuf],
    pub files: &'a [FileStat],
    pub options: &'a ScanOptions,
    pub progress: &'a Progress,
    pub cancel: &'a Cancel,
    pub cache: Option<&'a Cache<'a>>,
    pub resume_points: &'a ResumePoints,
    pub open_limit: usize,
    /// The decoder memory past which files are deferred.
    pub budget: u64,
    /// Whether the files are only assumed to be small and local. Any that is not is deferred.
    pub assumed_small: bool,
}

type OpenJob<'a> = Job<Box<OpenFile<'a>>>;
type OpenTurn<'a> = Turn<Box<OpenFile<'a>>>;

/// The state that the worker threads of one pass share.
struct Workers<'a> {
    pass: &'a ScanPass<'a>,
    schedule: Mutex<Schedule<'a, Box<OpenFile<'a>>>>,
    changed: Condvar,
    /// The number of workers that are waiting on `changed`.
    sleepers: AtomicUsize,
    /// Limits the workers that hash or decode at once.
    cpu: Semaphore,
    /// Limits the workers that wait for I/O at once.
    storage: Semaphore,
    guard: Option<Arc<FaultGuard>>,
    window: usize,
    reads: Arc<ReadPool>,
    coldness: Coldness,
    /// The number of files that workers have taken and not yet begun to read.
    opening: AtomicUsize,
    decoder_memory: AtomicU64,
    failed_opens: AtomicUsize,
    /// The threads that share one file's BLAKE3, once there are fewer files than threads.
    pool: OnceLock<Option<ThreadPool>>,
}

impl ScanPass<'_> {
    /// Fills in `outcomes`, and returns the deferred files with the memory that each may need.
    pub fn run(&self, outcomes: &mut [Outcome]) -> Vec<(FileStat, u64)> {
        let options = self.options;
        let remote = self.files.iter().any(|file| file.remote);
        let coldness = match options.io {
            IoMode::Auto => sample::coldness(self.paths, self.files),
            IoMode::Direct => Coldness { small: false, large: true },
            IoMode::Mmap | IoMode::Read => Coldness::default(),
        };
        let usual_depth = sys::default_io_depth(options.threads, remote);
        let cold_depth = options.io_depth.unwrap_or(usual_depth.max(COLD_IO_DEPTH));
        // Opening a cold file waits for the disk too, so small ones need many workers.
        let io_depth =
            if coldness.small { cold_depth } else { options.io_depth.unwrap_or(usual_depth) };
        let worker_count = options.threads.max(io_depth).min(self.files.len()).max(1);

        let job = |(index, file): (usize, &FileStat)| Job {
            index,
            remaining: file.stamp.size,
            decoding: content::decode_cost(&self.paths[file.index], options.read.depth),
            state: None,
        };
        let jobs: Vec<OpenJob> = self.files.iter().enumerate().map(job).collect();
        let speeds = if options.hashes.sha256() { options.engine.speeds() } else { BLAKE3_SPEEDS };
        let in_step = jobs.iter().any(|job| job.decoding.is_some_and(|cost| cost.saving > 0.0));
        let speeds = &if in_step { schedule::with_decoding_width(speeds) } else { speeds.to_vec() };
        let open_limit = self.open_limit.clamp(1, schedule::max_open(speeds, worker_count));
        let any_mapped =
            self.files.iter().any(|file| options.io.maps(file.stamp.size, file.remote));
        let workers = Workers {
            pass: self,
            schedule: Mutex::new(Schedule::new(speeds, worker_count, open_limit, jobs)),
            changed: Condvar::new(),
            sleepers: AtomicUsize::new(0),
            cpu: Semaphore::new(options.threads, worker_count),
            storage: Semaphore::new(io_depth, worker_count),
            guard: any_mapped.then(|| Arc::new(FaultGuard::install())),
            window: (1 << (WINDOW_BUDGET / open_limit).ilog2()).clamp(MIN_WINDOW, MAX_WINDOW),
            reads: Arc::new(ReadPool::new(cold_depth)),
            coldness,
            opening: AtomicUsize::new(0),
            decoder_memory: AtomicU64::new(0),
            failed_opens: AtomicUsize::new(0),
            pool: OnceLock::new(),
        };

        let mut deferred = Vec::new();
        for (index, end) in
            in_parallel(worker_count, self.cancel, || workers.work()).into_iter().flatten()
        {
            match end {
                FileEnd::Read(outcome) => outcomes[self.files[index].index] = outcome,
                FileEnd::Deferred(memory) => deferred.push((self.files[index], memory)),
            }
        }
        deferred
    }
}

impl<'a> Workers<'a> {
    /// The loop of one worker. Returns the files that it ended, by index into the pass's files.
    fn work(&self) -> Vec<(usize, FileEnd)> {
        let mut ended = Vec::new();
        // A million shards usually share one schema, so each worker keeps a single copy of it.
        let mut schemas: HashSet<Arc<[Column]>> = HashSet::new();
        let mut previous = None;
        while let Some(mut turn) = self.next_turn(previous) {
            self.run_turn(&mut turn, &mut |index, mut end| {
                if let FileEnd::Read(Ok(report)) = &mut end
                    && let Some(columns) = &mut report.summary.columns
                {
                    match schemas.get(columns) {
                        Some(known) => *columns = known.clone(),
                        None => _ = schemas.insert(columns.clone()),
                    }
                }
                ended.push((index, end));
            });
            previous = Some(turn);
        }
        ended
    }

    /// Returns the previous turn to the schedule, and waits for another. None ends the worker.
    fn next_turn(&self, previous: Option<OpenTurn<'a>>) -> Option<OpenTurn<'a>> {
        let mut schedule = lock(&self.schedule);
        if let Some(turn) = previous {
            schedule.give_back(turn);
        }
        while !self.pass.cancel.is_set() {
            let turn = schedule.take(self.max_new_files());
            self.opening.fetch_add(turn.as_ref().map_or(0, |turn| self.unopened(turn)), Relaxed);
            if self.sleepers.load(Relaxed) > 0 {
                if schedule.is_drained() {
                    self.changed.notify_all();
                } else if turn.is_some() && schedule.has_waiting() {
                    self.changed.notify_one();
                }
            }
            if turn.is_some() || schedule.is_drained() {
                return turn;
            }
            self.sleepers.fetch_add(1, Relaxed);
            let woken = self.changed.wait_timeout(schedule, CANCEL_POLL);
            schedule = woken.unwrap_or_else(PoisonError::into_inner).0;
            self.sleepers.fetch_sub(1, Relaxed);
        }
        None
    }

    /// A file is opened only while the disk has time to spare. So a slow one is given a file or two
    /// at a time, in long reads, and a fast one as many as it takes to keep the cores busy.
    fn max_new_files(&self) -> usize {
        match self.reads.is_saturated(self.opening.load(Relaxed)) {
            true => 0,
            false if self.coldness.large => GROWTH_PER_TURN,
            false => usize::MAX,
        }
    }

    /// Counts the turn's unopened files that are expected to keep the disk busy.
    fn unopened(&self, turn: &OpenTurn) -> usize {
        let is_new = |job: &&OpenJob| job.state.is_none() && job.remaining >= MIN_LARGE_BYTES;
        if self.coldness.large { turn.jobs.iter().filter(is_new).count() } else { 0 }
    }

    /// Advances the jobs together until the turn is over or one of them ends and frees a lane.
    fn run_turn(&self, turn: &mut OpenTurn<'a>, ended: &mut impl FnMut(usize, FileEnd)) {
        let opening = self.unopened(turn);
        let (pool, unfinished, jobs) = (self.pool_for(turn), turn.unfinished, &mut turn.jobs);
        jobs.retain_mut(|job| match self.open(job) {
            Ok(()) => true,
            Err(end) => {
                ended(job.index, *end);
                false
            }
        });

        // After a pause, a decoder's history has left the CPU's cache, so decoders take long steps.
        let decoding = jobs.iter().any(|job| job.decoding.is_some());
        let mut lanes: Vec<&mut OpenFile> =
            jobs.iter_mut().filter_map(|job| job.state.as_deref_mut()).collect();
        let step = if decoding { TURN_BYTES } else { STEP_BYTES / lanes.len().next_power_of_two() };
        let threads = self.pass.options.threads;
        if let [file] = &mut lanes[..]
            && decoding
            && unfinished < threads
            && file.source.remaining() > TURN_BYTES as u64
        {
            file.analyser.decode_in_parallel(threads.div_ceil(unfinished));
        }
        if opening > 0 {
            lanes.iter_mut().for_each(|file| _ = self.load(file, Duration::ZERO));
            self.opening.fetch_sub(opening, Relaxed);
        }
        for _ in 0..TURN_BYTES / step {
            if let (Some(pool), [file]) = (pool, &mut lanes[..]) {
                self.shared_step(file, pool, unfinished);
                break;
            }
            if !self.step(&mut lanes, step) {
                break;
            }
            if self.pass.cancel.is_set() || lanes.iter().any(|file| file.has_ended()) {
                break;
            }
        }

        let mut advanced = 0;
        jobs.retain_mut(|job| {
            let Some(file) = &job.state else { return true };
            advanced += job.remaining.saturating_sub(file.source.remaining());
            job.remaining = file.source.remaining();
            if let Some(file) = job.state.take_if(|file| file.has_ended()) {
                ended(job.index, self.finish(*file));
            }
            job.state.is_some()
        });
        self.pass.progress.done.fetch_add(advanced, Relaxed);
    }

    /// Opens the job's file if necessary. If the process is out of descriptors, the job stays
    /// unopened and is tried again later.
    fn open(&self, job: &mut OpenJob<'a>) -> Result<(), Box<FileEnd>> {
        if job.state.is_some() {
            return Ok(());
        }
        let ScanPass { options, files, paths, cache, resume_points, assumed_small, .. } = self.pass;
        let file = files[job.index];
        let path = &paths[file.index];
        let mapped = options.io.maps(file.stamp.size, file.remote);
        let uses_small_reads = !(mapped || file.remote || job.decoding.is_some());
        let access = Access {
            guard: self.guard.as_ref().filter(|_| mapped).cloned(),
            window: if uses_small_reads { LOCAL_READ_BYTES } else { self.window },
            cold: match options.io {
                IoMode::Direct => Cold::Always(self.reads.clone()),
                IoMode::Auto if mapped => Cold::Bypass(self.reads.clone()),
                IoMode::Auto if !file.remote => Cold::Evict,
                _ => Cold::Cache,
            },
        };
        let opened = {
            let _permit = self.storage.acquire();
            OpenFile::open(path, access, options, cache.filter(|_| !file.in_memory), file.remote)
        };
        let is_as_assumed = |source: &Source| {
            source.size() <= LOCAL_READ_BYTES as u64
                && source.device() == file.device
                && options.excluded != Some((source.device(), source.stamp().inode))
        };
        if *assumed_small
            && !opened.as_ref().is_ok_and(|open_file| is_as_assumed(&open_file.source))
        {
            return Err(FileEnd::Deferred(0).into());
        }
        match opened {
            Ok(mut open_file) => {
                if self.failed_opens.load(Relaxed) > 0 {
                    self.failed_opens.store(0, Relaxed);
                }
                if let Some(resume_point) = resume_points.get(&file.index) {
                    open_file.resume(path, options, resume_point);
                }
                job.remaining = open_file.source.remaining();
                job.state = Some(Box::new(open_file));
            }
            Err(error)
                if matches!(error.errno(), libc::EMFILE | libc::ENFILE)
                    && self.failed_opens.fetch_add(1, Relaxed) < MAX_OPEN_ATTEMPTS =>
            {
                lock(&self.schedule).halve_open_limit();
                std::thread::sleep(CANCEL_POLL);
            }
            Err(error) => return Err(FileEnd::Read(Err(error)).into()),
        }
        Ok(())
    }

    fn load(&self, file: &mut OpenFile, timeout: Duration) -> bool {
        !file.source.available().is_empty() || {
            let _permit = self.storage.acquire();
            file.load(timeout)
        }
    }

    /// Hashes up to `step` bytes of each file that has some, then counts the same bytes. If none
    /// has any, it waits for one instead. Returns false if that wait was in vain.
    fn step(&self, lanes: &mut [&mut OpenFile], step: usize) -> bool {
        let ready = lanes.iter_mut().map(|file| self.load(file, Duration::ZERO)).filter(|is| *is);
        if ready.count() == 0 {
            let tickets = lanes.iter_mut().map(|file| (file.source.ticket(), file));
            let soonest = tickets.min_by_key(|(ticket, _)| *ticket);
            return soonest.is_some_and(|(_, file)| self.load(file, CANCEL_POLL));
        }
        let _permit = self.cpu.acquire();
        self.pass.options.engine.update(
            lanes
                .iter_mut()
                .filter_map(|lane| Some((lane.hashers.sha256.as_mut()?, lane.source.peek(step)))),
        );
        let mut decoded = Vec::new();
        if step == TURN_BYTES {
            let pieces = lanes.iter_mut().map(|lane| (&mut lane.analyser, lane.source.peek(step)));
            decoded = Analyser::update_in_step(pieces.collect(), &|| !self.pass.cancel.is_set());
        }
        for (index, lane) in lanes.iter_mut().enumerate() {
            let OpenFile { source, hashers, analyser, reserved, early_end, .. } = &mut **lane;
            let piece = source.peek(step);
            if let Some(tree) = &mut hashers.blake3 {
                tree.update(piece);
            }
            let (done, rest) = (decoded.get(index).copied().unwrap_or(0), piece.len());
            source.consume(done);
            self.count(source.peek(rest - done), source, analyser, reserved, early_end);
            source.consume(rest - done);
        }
        true
    }

    /// Returns a thread pool if the turn is one long file, BLAKE3 is wanted, and cores would
    /// otherwise be idle.
    fn pool_for(&self, turn: &OpenTurn) -> Option<&ThreadPool> {
        let ScanOptions { hashes, threads, .. } = *self.pass.options;
        let is_long = matches!(&turn.jobs[..], [job] if job.remaining > TURN_BYTES as u64 && job.decoding.is_none());
        let start = || ThreadPoolBuilder::new().num_threads(threads).build().ok();
        (hashes.blake3() && is_long && turn.unfinished < threads)
            .then(|| self.pool.get_or_init(start).as_ref())?
    }

    /// Processes a whole window. BLAKE3 runs on many threads, and SHA-256 and counting follow it in
    /// order.
    fn shared_step(&self, file: &mut OpenFile, pool: &ThreadPool, unfinished: usize) {
        let threads = pool.current_num_threads() / unfinished;
        file.source.share((SHARED_WINDOW_PER_THREAD * threads).min(MAX_SHARED_WINDOW));
        self.load(file, CANCEL_POLL);
        let OpenFile { source, hashers, analyser, reserved, early_end, .. } = file;
        let window = source.available();
        let tree = hashers.blake3.as_mut().expect("a pool is only for BLAKE3");
        pool.install(|| {
            tree.update_in_parallel(window, |piece| {
                self.pass.options.engine.update(hashers.sha256.as_mut().map(|s| (s, piece)));
                self.count(piece, source, analyser, reserved, early_end);
            });
        });
        source.consume(window.len());
    }

    /// Counts a piece of a file, and defers the file if its decoder exceeds the memory budget.
    fn count(
        &self,
        piece: &[u8],
        source: &Source,
        analyser: &mut Analyser,
        reserved: &mut u64,
        early_end: &mut Option<FileEnd>,
    ) {
        let mut on_output = |decoder: DecoderSize| {
            if !self.reserve(reserved, decoder.expected(source.size())) {
                *early_end = Some(FileEnd::Deferred(decoder.window));
            }
            early_end.is_none() && !self.pass.cancel.is_set()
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
        self.decoder_memory.fetch_add(extra, Relaxed) + extra <= self.pass.budget
    }

    fn finish(&self, file: OpenFile) -> FileEnd {
        if file.reserved > 0 {
            self.decoder_memory.fetch_sub(file.reserved, Relaxed);
        }
        // A cancelled decoder leaves a wrong count, which must not reach the cache.
        if self.pass.cancel.is_set() {
            return FileEnd::Read(Err(FileError::from_errno(libc::ECANCELED)));
        }
        let _permit = self.storage.acquire();
        file.finish(self.pass.options)
    }
}
