//! The worker threads of a scan, which take turns from the schedule, and open and close files.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use shardflow_sha256::KernelSpeed;

use super::open_file::{FileEnd, OpenFile};
use super::options::{Progress, ScanOptions};
use super::schedule::{self, Job, Schedule, Turn};
use super::step::Stepper;
use crate::content;
use crate::error::FileError;
use crate::formats::Column;
use crate::task::{CANCEL_POLL, Cancel, Signal, in_parallel, lock};

/// The memory for all decoders' windows together. It holds the largest that zstd or xz can ask for.
pub const DECODER_BUDGET: u64 = 3 << 30;
/// The scheduler's rough estimate for BLAKE3, which fills a core with a single stream.
const BLAKE3_SPEEDS: &[KernelSpeed] = &[KernelSpeed { kernel: "blake3", lanes: 1, nanos: 0.25 }];
/// How long a worker waits for more downloads to have bytes. Each can buffer 20 ms at 64 MB/s, and
/// many that are faster fill the lanes sooner.
const GATHER_PAUSE: Duration = Duration::from_millis(1);
const MAX_GATHER_PAUSES: usize = 20;
/// After this many consecutive failures for lack of a descriptor, the file is reported as failed.
const MAX_OPEN_ATTEMPTS: usize = 100;

/// Where the files of a pass come from: a disk or a store. An index is a place in the pass.
pub trait Supply<'a>: Sync {
    /// The file's place in the whole scan.
    fn index_in_scan(&self, index: usize) -> usize;

    fn open(&self, index: usize, decodes: bool) -> Result<OpenFile<'a>, Box<FileEnd>>;

    /// How many more files may be opened, while `opening` are about to make their first requests.
    fn max_new_files(&self, opening: usize) -> usize;

    /// Whether a file of this size counts as `opening`.
    fn keeps_storage_busy(&self, size: u64) -> bool;

    /// If bytes come in no useful order, this tells when some have. Only ready files get turns.
    fn arrivals(&self) -> Option<&Signal> {
        None
    }

    fn ended(&self, _index: usize) {}
}

type OpenJob<'a> = Job<Box<OpenFile<'a>>>;
type OpenTurn<'a> = Turn<Box<OpenFile<'a>>>;
type OpenSchedule<'s, 'a> = Schedule<'s, Box<OpenFile<'a>>>;

/// The work of one pass, before it starts.
pub struct Pass<'a> {
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    jobs: Vec<OpenJob<'a>>,
    speeds: Vec<KernelSpeed>,
    workers: usize,
    /// How many of the workers may wait on storage at once.
    io_depth: usize,
}

/// The state that the worker threads of one pass share.
struct Workers<'s, 'a, S> {
    supply: &'s S,
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    schedule: Mutex<OpenSchedule<'s, 'a>>,
    changed: Condvar,
    /// The number of workers that are waiting for a turn.
    sleepers: AtomicUsize,
    stepper: Stepper<'a>,
    /// The number of files that workers have taken and not yet begun to read.
    opening: AtomicUsize,
    failed_opens: AtomicUsize,
}

impl<'a> Pass<'a> {
    /// `inputs` are the files' names and sizes.
    pub fn new<'p>(
        options: &'a ScanOptions,
        progress: &'a Progress,
        cancel: &'a Cancel,
        inputs: impl Iterator<Item = (&'p Path, u64)>,
        workers: usize,
        io_depth: usize,
    ) -> Self {
        let job = |(index, (name, remaining))| {
            let decoding = content::decode_cost(name, options.read.depth);
            Job { index, remaining, decoding, state: None }
        };
        let jobs: Vec<OpenJob> = inputs.enumerate().map(job).collect();
        let speeds = if options.hashes.sha256() { options.engine.speeds() } else { BLAKE3_SPEEDS };
        let in_step = jobs.iter().any(|job| job.decoding.is_some_and(|cost| cost.saving > 0.0));
        let speeds = if in_step { schedule::with_decoding_width(speeds) } else { speeds.to_vec() };
        let workers = workers.min(jobs.len()).max(1);
        Pass { options, progress, cancel, jobs, speeds, workers, io_depth }
    }

    /// The most open files that the lanes can use.
    pub fn max_open(&self) -> usize {
        schedule::max_open(&self.speeds, self.workers)
    }

    /// Returns how each file ended, by index. Past `budget` bytes of decoders, files are deferred.
    pub fn run(
        self,
        supply: &impl Supply<'a>,
        open_limit: usize,
        budget: u64,
    ) -> Vec<(usize, FileEnd)> {
        let Pass { options, progress, cancel, jobs, speeds, workers: count, io_depth } = self;
        let workers = Workers {
            supply,
            options,
            progress,
            cancel,
            schedule: Mutex::new(Schedule::new(&speeds, count, open_limit, jobs)),
            changed: Condvar::new(),
            sleepers: AtomicUsize::new(0),
            stepper: Stepper::new(options, cancel, budget, io_depth, count),
            opening: AtomicUsize::new(0),
            failed_opens: AtomicUsize::new(0),
        };
        in_parallel(count, cancel, || workers.work()).into_iter().flatten().collect()
    }
}

impl<'s, 'a, S: Supply<'a>> Workers<'s, 'a, S> {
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
                self.supply.ended(index);
                if let (Some(observer), FileEnd::Read(outcome)) = (&self.options.observer, &end)
                    && !matches!(outcome, Err(FileError::Replaced))
                {
                    observer.ended(self.supply.index_in_scan(index), outcome);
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
        let mut pauses = 0..MAX_GATHER_PAUSES;
        while !self.cancel.is_set() {
            let seen = self.supply.arrivals().map(Signal::count);
            let max_new = self.supply.max_new_files(self.opening.load(Relaxed));
            if seen.is_some() {
                schedule.hold_back(|file| !file.source.is_ready());
                if schedule.would_fill_lanes(max_new) && pauses.next().is_some() {
                    drop(schedule);
                    std::thread::sleep(GATHER_PAUSE);
                    schedule = lock(&self.schedule);
                    continue;
                }
            }
            let turn = schedule.take(max_new);
            self.opening.fetch_add(turn.as_ref().map_or(0, |turn| self.unopened(turn)), Relaxed);
            if self.sleepers.load(Relaxed) > 0 {
                if schedule.is_drained() {
                    self.changed.notify_all();
                    self.supply.arrivals().map(Signal::raise_for_all);
                } else if turn.is_some() && schedule.has_waiting() {
                    self.changed.notify_one();
                    self.supply.arrivals().map(Signal::raise);
                }
            }
            if turn.is_some() || schedule.is_drained() {
                return turn;
            }
            self.sleepers.fetch_add(1, Relaxed);
            schedule = self.sleep(schedule, seen);
            self.sleepers.fetch_sub(1, Relaxed);
        }
        None
    }

    /// Waits for a change. `seen` is the count of arrivals when the schedule was last looked at.
    fn sleep<'g>(
        &'g self,
        schedule: MutexGuard<'g, OpenSchedule<'s, 'a>>,
        seen: Option<u64>,
    ) -> MutexGuard<'g, OpenSchedule<'s, 'a>> {
        let Some((arrivals, seen)) = self.supply.arrivals().zip(seen) else {
            let woken = self.changed.wait_timeout(schedule, CANCEL_POLL);
            return woken.unwrap_or_else(PoisonError::into_inner).0;
        };
        drop(schedule);
        arrivals.wait_past(seen, CANCEL_POLL);
        lock(&self.schedule)
    }

    /// Counts the turn's unopened files that are expected to keep the storage busy.
    fn unopened(&self, turn: &OpenTurn) -> usize {
        let is_new = |job: &&OpenJob| job.state.is_none();
        let new = turn.jobs.iter().filter(is_new);
        new.filter(|job| self.supply.keeps_storage_busy(job.remaining)).count()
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
        self.progress.done.fetch_add(advanced, Relaxed);
    }

    /// Opens the job's file if necessary. If the process is out of descriptors, the job stays
    /// unopened and is tried again later.
    fn open(&self, job: &mut OpenJob<'a>) -> Result<(), Box<FileEnd>> {
        if job.state.is_some() {
            return Ok(());
        }
        let opened = {
            let _permit = self.stepper.storage.acquire();
            self.supply.open(job.index, job.decoding.is_some())
        };
        match opened {
            Ok(mut file) => {
                if self.failed_opens.load(Relaxed) > 0 {
                    self.failed_opens.store(0, Relaxed);
                }
                if let Some(observer) = &self.options.observer {
                    let copy = observer.copy_of(self.supply.index_in_scan(job.index));
                    file.copy = copy.map_err(|error| FileEnd::Read(Err(error)))?;
                }
                job.remaining = file.source.remaining();
                job.state = Some(Box::new(file));
            }
            Err(end)
                if matches!(&*end, FileEnd::Read(Err(error))
                    if matches!(error.errno(), libc::EMFILE | libc::ENFILE))
                    && self.failed_opens.fetch_add(1, Relaxed) < MAX_OPEN_ATTEMPTS =>
            {
                lock(&self.schedule).halve_open_limit();
                std::thread::sleep(CANCEL_POLL);
            }
            Err(end) => return Err(end),
        }
        Ok(())
    }

    fn finish(&self, file: OpenFile) -> FileEnd {
        self.stepper.release(&file);
        // A cancelled decoder leaves a wrong count, which must not reach the cache.
        if self.cancel.is_set() {
            return FileEnd::Read(Err(FileError::from_errno(libc::ECANCELED)));
        }
        let _permit = self.stepper.storage.acquire();
        file.finish(self.options)
    }
}
