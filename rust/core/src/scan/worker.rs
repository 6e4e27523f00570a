//! The threads that take turns from the schedule and move the bytes.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use shardflow_sha256::Stream;

use super::gate::Gate;
use super::schedule::{self, Job, Schedule, Turn};
use super::survey::Surveyed;
use super::{Outcome, Progress, ScanOptions};
use crate::content::{self, Content, Ends};
use crate::error::FileError;
use crate::formats::Column;
use crate::scanner::Report;
use crate::source::{Access, Source};
use crate::sys::FaultGuard;
use crate::task::{CANCEL_POLL, Cancel, in_parallel, lock};

/// The memory for all decoders' windows together. It holds the largest that zstd or xz can ask for.
pub const DECODER_BUDGET: u64 = 3 << 30;
/// The memory for all open files' windows together, until each is down to the smallest window.
const WINDOW_BUDGET: usize = 128 << 20;
const LARGEST_WINDOW: usize = 2 << 20;
const SMALLEST_WINDOW: usize = 256 << 10;
/// A local read is copied, so it is kept small enough to be hashed from the CPU's cache.
const LOCAL_READ: usize = 64 << 10;
/// The bytes hashed, over all lanes, before they are counted: few enough to be in cache still.
const STEP: usize = 256 << 10;
/// The bytes of each file in one turn.
const TURN: usize = 2 << 20;
/// How often opening may fail in a row for want of a descriptor before that is the file's error.
const OPEN_ATTEMPTS: usize = 100;

/// One pass over some files.
pub struct Round<'a> {
    pub paths: &'a [PathBuf],
    pub files: &'a [Surveyed],
    pub options: &'a ScanOptions,
    pub progress: &'a Progress,
    pub cancel: &'a Cancel,
    pub open_limit: usize,
    /// The decoder memory past which files are deferred.
    pub budget: u64,
}

/// An open file, part read.
struct Reading {
    source: Source,
    hash: Stream,
    content: Content,
    /// Its part of the decoder budget.
    charged: u64,
    /// Set if it stops before its last byte.
    cut: Option<End>,
}

impl Reading {
    fn is_over(&self) -> bool {
        self.cut.is_some() || self.source.remaining() == 0
    }
}

/// Why a file leaves the schedule.
enum End {
    Read(Outcome),
    /// Its decoder, which may need this many bytes, did not fit beside the others.
    Deferred(u64),
}

type OpenJob = Job<Box<Reading>>;

struct Crew<'a> {
    round: &'a Round<'a>,
    schedule: Mutex<Schedule<'a, Box<Reading>>>,
    changed: Condvar,
    sleepers: AtomicUsize,
    cpu: Gate,
    storage: Gate,
    guard: Option<Arc<FaultGuard>>,
    window: usize,
    decoder_memory: AtomicU64,
    failed_opens: AtomicUsize,
}

impl Round<'_> {
    /// Fills in `outcomes`, and returns the deferred files with the memory that each may need.
    pub fn run(&self, outcomes: &mut [Option<Outcome>]) -> Vec<(Surveyed, u64)> {
        let options = self.options;
        let io_depth = options.io_depth(self.files.iter().any(|file| file.remote));
        let workers = options.threads.max(io_depth).min(self.files.len()).max(1);
        let gears = options.engine.gears();
        let open_limit = self.open_limit.clamp(1, schedule::most_open(gears, workers));

        let jobs = self.files.iter().enumerate().map(|(index, file)| Job {
            index,
            remaining: file.size,
            decoding: content::decode_cost(&self.paths[file.index], options.read),
            state: None,
        });
        let any_mapped = self.files.iter().any(|file| options.io.maps(file.size, file.remote));
        let crew = Crew {
            round: self,
            schedule: Mutex::new(Schedule::new(gears, workers, open_limit, jobs.collect())),
            changed: Condvar::new(),
            sleepers: AtomicUsize::new(0),
            cpu: Gate::new(options.threads, workers),
            storage: Gate::new(io_depth, workers),
            guard: any_mapped.then(|| Arc::new(FaultGuard::install())),
            window: (1 << (WINDOW_BUDGET / open_limit).ilog2())
                .clamp(SMALLEST_WINDOW, LARGEST_WINDOW),
            decoder_memory: AtomicU64::new(0),
            failed_opens: AtomicUsize::new(0),
        };

        let mut deferred = Vec::new();
        for (index, end) in in_parallel(workers, self.cancel, || crew.work()).into_iter().flatten()
        {
            match end {
                End::Read(outcome) => outcomes[self.files[index].index] = Some(outcome),
                End::Deferred(memory) => deferred.push((self.files[index], memory)),
            }
        }
        deferred
    }
}

impl Crew<'_> {
    fn work(&self) -> Vec<(usize, End)> {
        let mut ended = Vec::new();
        // A million shards usually have one schema, which is then held once a worker.
        let mut schemas: HashSet<Arc<[Column]>> = HashSet::new();
        let mut previous = None;
        while let Some(mut turn) = self.next_turn(previous) {
            self.run_turn(&mut turn.jobs, &mut |index, mut end| {
                if let End::Read(Ok(report)) = &mut end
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

    fn next_turn(&self, previous: Option<Turn<Box<Reading>>>) -> Option<Turn<Box<Reading>>> {
        let mut schedule = lock(&self.schedule);
        if let Some(turn) = previous {
            schedule.give_back(turn);
        }
        while !self.round.cancel.is_set() {
            let turn = schedule.take();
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

    /// Advances the jobs together until the turn is over or one of them ends and frees a lane.
    fn run_turn(&self, jobs: &mut Vec<OpenJob>, ended: &mut impl FnMut(usize, End)) {
        jobs.retain_mut(|job| match self.open(job) {
            Ok(()) => true,
            Err(error) => {
                ended(job.index, End::Read(Err(error)));
                false
            }
        });

        // A decoder that resumes finds its history gone from the cache, so it takes long steps.
        let decoding = jobs.iter().any(|job| job.decoding.is_some());
        let mut lanes: Vec<&mut Reading> =
            jobs.iter_mut().filter_map(|job| job.state.as_deref_mut()).collect();
        let step = if decoding { TURN } else { STEP / lanes.len().next_power_of_two() };
        for _ in 0..TURN / step {
            self.step(&mut lanes, step);
            if self.round.cancel.is_set() || lanes.iter().any(|reading| reading.is_over()) {
                break;
            }
        }

        let mut advanced = 0;
        jobs.retain_mut(|job| {
            let Some(reading) = &job.state else { return true };
            advanced += job.remaining.saturating_sub(reading.source.remaining());
            job.remaining = reading.source.remaining();
            if let Some(reading) = job.state.take_if(|reading| reading.is_over()) {
                ended(job.index, self.finish(*reading));
            }
            job.state.is_some()
        });
        self.round.progress.done.fetch_add(advanced, Relaxed);
    }

    /// Leaves the job unopened, to be tried again, while the process has no descriptor to spare.
    fn open(&self, job: &mut OpenJob) -> Result<(), FileError> {
        if job.state.is_some() {
            return Ok(());
        }
        let Round { options, files, paths, .. } = self.round;
        let file = files[job.index];
        let path = &paths[file.index];
        let mapped = options.io.maps(file.size, file.remote);
        let hashed_from_cache = !(mapped || file.remote || job.decoding.is_some());
        let access = Access {
            guard: self.guard.as_ref().filter(|_| mapped).cloned(),
            window: if hashed_from_cache { LOCAL_READ } else { self.window },
        };
        let opened = {
            let _pass = self.storage.enter();
            Source::open(path, access)
        };
        match opened {
            Ok(source) => {
                if self.failed_opens.load(Relaxed) > 0 {
                    self.failed_opens.store(0, Relaxed);
                }
                let content = Content::new(path, options.read, Ends::Seekable);
                let hash = Stream::default();
                job.state =
                    Some(Box::new(Reading { source, hash, content, charged: 0, cut: None }));
            }
            Err(error)
                if matches!(error.errno(), libc::EMFILE | libc::ENFILE)
                    && self.failed_opens.fetch_add(1, Relaxed) < OPEN_ATTEMPTS =>
            {
                lock(&self.schedule).halve_open_limit();
                std::thread::sleep(CANCEL_POLL);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Hashes up to `step` bytes of each file, then counts the same bytes.
    fn step(&self, lanes: &mut [&mut Reading], step: usize) {
        for reading in lanes.iter_mut().filter(|reading| reading.source.available().is_empty()) {
            let _pass = self.storage.enter();
            reading.cut = reading.source.load().err().map(|error| End::Read(Err(error)));
        }
        let _pass = self.cpu.enter();
        let pieces = lanes.iter_mut().map(|lane| (&mut lane.hash, lane.source.peek(step)));
        self.round.options.engine.update(pieces);
        for Reading { source, content, charged, cut, .. } in
            lanes.iter_mut().map(|lane| &mut **lane)
        {
            let piece = source.peek(step);
            content.update(piece, &mut |decoder| {
                if !self.charge(charged, decoder.expected(source.size())) {
                    *cut = Some(End::Deferred(decoder.window));
                }
                cut.is_none() && !self.round.cancel.is_set()
            });
            source.consume(piece.len());
        }
    }

    /// Raises a file's part of the decoder budget to `needed`. False if that overdraws it.
    fn charge(&self, charged: &mut u64, needed: u64) -> bool {
        /// Windows this small are ordinary, and never a reason to start a file again.
        const FREE: u64 = 16 << 20;
        if needed <= FREE.max(*charged) {
            return true;
        }
        let extra = needed - std::mem::replace(charged, needed);
        self.decoder_memory.fetch_add(extra, Relaxed) + extra <= self.round.budget
    }

    fn finish(&self, reading: Reading) -> End {
        let Reading { source, hash, content, charged, cut } = reading;
        if charged > 0 {
            self.decoder_memory.fetch_sub(charged, Relaxed);
        }
        cut.unwrap_or_else(|| {
            let _pass = self.storage.enter();
            let (size, sha256) = (source.size(), self.round.options.engine.finish(&hash));
            let summary = content.finish(Some(&source));
            End::Read(source.close().and(summary).map(|summary| Report { size, sha256, summary }))
        })
    }
}
