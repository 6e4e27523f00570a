//! The worker threads of a scan, which take turns from the schedule, and open and close files.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use shardflow_sha256::KernelSpeed;

use super::open_file::{FileEnd, OpenFile, Outcome, ResumePoints};
use super::options::{Progress, ScanOptions};
use super::sample::{self, Coldness};
use super::schedule::{self, Job, Schedule, Turn};
use super::stat::FileStat;
use super::step::Stepper;
use crate::cache::Cache;
use crate::content;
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
    stepper: Stepper<'a>,
    guard: Option<Arc<FaultGuard>>,
    window: usize,
    reads: Arc<ReadPool>,
    coldness: Coldness,
    /// The number of files that workers have taken and not yet begun to read.
    opening: AtomicUsize,
    failed_opens: AtomicUsize,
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
        let any_mapped = self.files.iter().any(|file| file.is_mapped(options.io));
        let workers = Workers {
            pass: self,
            schedule: Mutex::new(Schedule::new(speeds, worker_count, open_limit, jobs)),
            changed: Condvar::new(),
            sleepers: AtomicUsize::new(0),
            stepper: Stepper::new(options, self.cancel, self.budget, io_depth, worker_count),
            guard: any_mapped.then(|| Arc::new(FaultGuard::install())),
            window: (1 << (WINDOW_BUDGET / open_limit).ilog2()).clamp(MIN_WINDOW, MAX_WINDOW),
            reads: Arc::new(ReadPool::new(cold_depth)),
            coldness,
            opening: AtomicUsize::new(0),
            failed_opens: AtomicUsize::new(0),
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
        let (unfinished, jobs) = (turn.unfinished, &mut turn.jobs);
        jobs.retain_mut(|job| match self.open(job) {
            Ok(()) => true,
            Err(end) => {
                ended(job.index, *end);
                false
            }
        });

        let decodes = jobs.iter().any(|job| job.decoding.is_some());
        let mut lanes: Vec<&mut OpenFile> =
            jobs.iter_mut().filter_map(|job| job.state.as_deref_mut()).collect();
        if opening > 0 {
            lanes.iter_mut().for_each(|file| _ = self.stepper.load(file, Duration::ZERO));
            self.opening.fetch_sub(opening, Relaxed);
        }
        self.stepper.advance(&mut lanes, decodes, unfinished);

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
        let mapped = file.is_mapped(options.io);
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
            let _permit = self.stepper.storage.acquire();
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

    fn finish(&self, file: OpenFile) -> FileEnd {
        self.stepper.release(&file);
        // A cancelled decoder leaves a wrong count, which must not reach the cache.
        if self.pass.cancel.is_set() {
            return FileEnd::Read(Err(FileError::from_errno(libc::ECANCELED)));
        }
        let _permit = self.stepper.storage.acquire();
        file.finish(self.pass.options)
    }
}
