//! Decides which files each worker hashes next. It does no I/O and starts no threads.
//!
//! A SHA-256 kernel hashes several files at once, one in each SIMD lane. A worker takes some files,
//! advances them for a short turn, and hands them back. The files with the most work left always go
//! first, whichever worker had them last, so that all tend to finish together.
//!
//! With sixteen lanes, each file advances at a sixteenth of the total rate. A worker therefore
//! takes fewer files, and a narrower kernel, when the longest would otherwise finish after the
//! rest.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use shardflow_sha256::KernelSpeed;

use crate::codecs::{Cost, MAX_STREAMS};

/// The unfinished part of one file. `state` is None until a worker has opened the file.
pub struct Job<T> {
    pub index: usize,
    pub remaining: u64,
    /// The cost of decompression, which extra lanes do not reduce.
    pub decoding: Option<Cost>,
    pub state: Option<T>,
}

struct Queued<T> {
    /// The nanoseconds that the job needs on a fully used core.
    work: u64,
    job: Job<T>,
}

impl<T> Ord for Queued<T> {
    /// Equal files go in input order, which is often their order on the disk.
    fn cmp(&self, other: &Self) -> Ordering {
        self.work.cmp(&other.work).then(other.job.index.cmp(&self.job.index))
    }
}

impl<T> PartialOrd for Queued<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Queued<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Queued<T> {}

/// The jobs that a worker holds for one turn.
pub struct Turn<T> {
    pub jobs: Vec<Job<T>>,
    /// How many jobs were left in all, these included.
    pub unfinished: usize,
    taken: usize,
    work: u128,
}

/// The queue of unfinished jobs that all workers share.
pub struct Schedule<'a, T> {
    speeds: &'a [KernelSpeed],
    workers: usize,
    busy_workers: usize,
    /// In rising order of work, so that the largest is popped first.
    unopened: Vec<Queued<T>>,
    /// Open jobs that are waiting for their next turn.
    parked: BinaryHeap<Queued<T>>,
    /// Open jobs that get no turn, because their bytes have not come.
    held_back: Vec<Queued<T>>,
    /// The number of jobs that are parked, held back or with a worker.
    open: usize,
    open_limit: usize,
    /// The total work of all unfinished jobs.
    work: u128,
}

/// The most open files that a schedule can use: one for each lane, and as many again waiting.
pub fn max_open(speeds: &[KernelSpeed], workers: usize) -> usize {
    2 * workers * speeds[speeds.len() - 1].lanes
}

/// Adds the width at which files are best decoded in step, which no kernel may have. They are then
/// hashed by a narrower one.
pub fn with_decoding_width(speeds: &[KernelSpeed]) -> Vec<KernelSpeed> {
    let mut widths = speeds.to_vec();
    let index = speeds.partition_point(|speed| speed.lanes <= MAX_STREAMS);
    if let Some(narrower) = speeds[..index].last().filter(|speed| speed.lanes < MAX_STREAMS) {
        let nanos = MAX_STREAMS as f64 / narrower.rate(MAX_STREAMS);
        widths.insert(index, KernelSpeed { lanes: MAX_STREAMS, nanos, ..*narrower });
    }
    widths
}

impl<'a, T> Schedule<'a, T> {
    /// `speeds` are in rising order of lanes and of rate.
    pub fn new(
        speeds: &'a [KernelSpeed],
        workers: usize,
        open_limit: usize,
        jobs: Vec<Job<T>>,
    ) -> Self {
        let mut schedule = Schedule {
            speeds,
            workers,
            busy_workers: 0,
            unopened: Vec::new(),
            parked: BinaryHeap::new(),
            held_back: Vec::new(),
            open: 0,
            open_limit: open_limit.max(1),
            work: 0,
        };
        schedule.unopened = jobs.into_iter().map(|job| schedule.queued(job)).collect();
        schedule.unopened.sort_unstable();
        schedule.work = schedule.unopened.iter().map(|queued| u128::from(queued.work)).sum();
        schedule
    }

    /// True when a worker that got no turn will not be needed again.
    pub fn is_drained(&self) -> bool {
        self.unopened.is_empty() && self.open <= self.busy_workers
    }

    /// True if some job is waiting for a worker.
    pub fn has_waiting(&self) -> bool {
        !(self.unopened.is_empty() && self.parked.is_empty())
    }

    /// Keeps the open jobs that `is_stalled` from having turns, and lets all others have them.
    pub fn hold_back(&mut self, mut is_stalled: impl FnMut(&mut T) -> bool) {
        self.held_back.extend(self.parked.drain());
        let can_run =
            |queued: &mut Queued<T>| !queued.job.state.as_mut().is_some_and(&mut is_stalled);
        self.parked.extend(self.held_back.extract_if(.., can_run));
    }

    /// Whether a short wait is likely to fill lanes that the jobs at hand would leave empty.
    pub fn would_fill_lanes(&self, max_new: usize) -> bool {
        let (lanes, free_workers) = (self.fastest().lanes, self.workers - self.busy_workers);
        let may_open = max_new > 0 && !self.unopened.is_empty();
        let is_short = (1..lanes * free_workers).contains(&self.parked.len());
        is_short && !may_open && lanes > 1 && self.held_back.len() >= lanes
    }

    /// Returns the next turn, or None if other workers hold every job that may be open. At most
    /// `max_new` of its jobs are unopened, except that one may always be if no other is open.
    pub fn take(&mut self, max_new: usize) -> Option<Turn<T>> {
        let max_open = self.open.saturating_add(max_new).clamp(1, self.open_limit);
        let openable = self.unopened.len().min(max_open.saturating_sub(self.open));
        let free_workers = self.workers - self.busy_workers;
        let share = (self.parked.len() + openable).div_ceil(free_workers);

        let limit = share.min(self.fastest().lanes);
        let mut chosen: Vec<Queued<T>> =
            (0..limit).map_while(|_| self.pop_most_urgent(max_open)).collect();
        if chosen.is_empty() {
            return None;
        }
        let width = self.best_width(&chosen[..max_width(&chosen)]);
        for spare in chosen.drain(width..).rev() {
            self.open -= 1;
            self.push(spare);
        }
        self.busy_workers += 1;
        let work = chosen.iter().map(|queued| u128::from(queued.work)).sum();
        Some(Turn {
            jobs: chosen.into_iter().map(|queued| queued.job).collect(),
            unfinished: self.open + self.unopened.len(),
            taken: width,
            work,
        })
    }

    /// Ends a turn. The worker has removed the jobs that it finished, and updated the others.
    pub fn give_back(&mut self, turn: Turn<T>) {
        self.busy_workers -= 1;
        self.open -= turn.taken;
        self.work -= turn.work;
        for job in turn.jobs {
            let queued = self.queued(job);
            self.work += u128::from(queued.work);
            self.push(queued);
        }
    }

    /// Halves the number of files held open, for when the process runs out of descriptors.
    pub fn halve_open_limit(&mut self) {
        self.open_limit = (self.open_limit / 2).max(1);
    }

    fn fastest(&self) -> KernelSpeed {
        self.speeds[self.speeds.len() - 1]
    }

    /// The nanoseconds to hash a byte when the widest kernel is full.
    fn best_nanos(&self) -> f64 {
        1.0 / self.fastest().rate(usize::MAX)
    }

    fn queued(&self, job: Job<T>) -> Queued<T> {
        let nanos = self.best_nanos() + job.decoding.unwrap_or_default().nanos;
        Queued { work: (job.remaining as f64 * nanos) as u64, job }
    }

    fn push(&mut self, queued: Queued<T>) {
        if queued.job.state.is_some() {
            self.open += 1;
            self.parked.push(queued);
        } else {
            // It was near the top a moment ago, so this search and the insertion are short.
            let position =
                self.unopened.iter().rposition(|other| *other < queued).map_or(0, |i| i + 1);
            self.unopened.insert(position, queued);
        }
    }

    /// Takes the next job. While many files are unopened, the open ones are finished first, which
    /// keeps reads long and sequential. Near the end all files take turns, so that no file is left
    /// to run alone.
    fn pop_most_urgent(&mut self, max_open: usize) -> Option<Queued<T>> {
        let may_open = self.open < max_open;
        let prefer_unopened = match (self.parked.peek(), self.unopened.last()) {
            (None, _) => true,
            (Some(parked), Some(unopened)) => unopened > parked && self.is_near_the_end(unopened),
            (Some(_), None) => false,
        };
        if !(prefer_unopened && may_open) {
            return self.parked.pop();
        }
        self.unopened.pop().inspect(|_| self.open += 1)
    }

    /// Whether few enough files remain for all to take turns. An open decoder holds memory, so the
    /// limit is twice the number of lanes that such files would fill.
    fn is_near_the_end(&self, next: &Queued<T>) -> bool {
        let left = self.open + self.unopened.len();
        let lanes = || self.best_estimate(std::iter::repeat(next)).width;
        let may_wait = next.job.decoding.is_none()
            || self.work <= MAX_UNRESUMABLE_NANOS * self.workers as u128;
        left <= self.open_limit && may_wait && left <= 2 * self.workers * lanes()
    }

    /// Chooses how many of the first jobs to run together so that the scan finishes soonest.
    fn best_width(&self, jobs: &[Queued<T>]) -> usize {
        let each = (self.open + self.unopened.len()).div_ceil(self.workers);
        let usual = self.best_estimate(jobs.iter().take(each));
        let all_end =
            |own: f64, others: f64| self.work as f64 / (own + others * (self.workers - 1) as f64);
        let lengths = jobs.iter().map(|queued| queued.job.remaining as f64);
        let shortest = lengths.clone().fold(f64::MAX, f64::min);

        let (mut best_end, mut best) =
            (f64::MAX, Estimate { width: 1, nanos: 0.0, utilisation: 0.0 });
        for estimate in self.speeds.iter().map(|speed| self.estimate(speed, jobs.iter())) {
            let longest = lengths.clone().take(estimate.width).fold(0.0, f64::max);
            let mut end =
                all_end(estimate.utilisation, usual.utilisation).max(longest * estimate.nanos);
            // If the jobs left for other workers are as long, they will need as narrow a kernel.
            if shortest * usual.nanos > end {
                end = end.max(all_end(estimate.utilisation, estimate.utilisation));
            }
            if end < best_end && estimate.utilisation > best.utilisation * MIN_SPEEDUP {
                (best_end, best) = (end, estimate);
            }
        }
        best.width
    }

    /// The estimate for the kernel that uses the core best on these jobs.
    fn best_estimate<'j>(&self, jobs: impl Iterator<Item = &'j Queued<T>> + Clone) -> Estimate
    where
        T: 'j,
    {
        let estimates = self.speeds.iter().map(|speed| self.estimate(speed, jobs.clone()));
        estimates
            .reduce(|a, b| if b.utilisation > a.utilisation { b } else { a })
            .expect("a kernel")
    }

    fn estimate<'j>(
        &self,
        speed: &KernelSpeed,
        jobs: impl Iterator<Item = &'j Queued<T>>,
    ) -> Estimate
    where
        T: 'j,
    {
        let (mut width, mut decoding, mut contention, mut saving) = (0, 0.0, 0.0, 0.0);
        for cost in jobs.take(speed.lanes).map(|queued| queued.job.decoding.unwrap_or_default()) {
            width += 1;
            decoding += cost.nanos;
            contention += cost.nanos * cost.contention;
            saving += cost.nanos * cost.saving;
        }
        let saved = saving * (width.min(MAX_STREAMS) - 1) as f64;
        let nanos = speed.nanos + decoding + contention * (width - 1) as f64 - saved;
        Estimate {
            width,
            nanos,
            utilisation: (width as f64 * self.best_nanos() + decoding) / nanos,
        }
    }
}

/// A compressed file cannot be resumed in the middle, so an interruption loses all work on it. A
/// worker therefore runs such files together only up to this many nanoseconds of work.
const MAX_UNRESUMABLE_NANOS: u128 = 4_000_000_000;

/// How many of the first jobs may run together within `MAX_UNRESUMABLE_NANOS`.
fn max_width<T>(jobs: &[Queued<T>]) -> usize {
    let mut work = 0;
    let fits = |queued: &&Queued<T>| {
        work += queued.job.decoding.map_or(0, |_| u128::from(queued.work));
        work <= MAX_UNRESUMABLE_NANOS
    };
    jobs.iter().take_while(fits).count().max(1)
}

/// A wider kernel must be this much faster. A smaller gain is within the error of calibration.
const MIN_SPEEDUP: f64 = 1.02;

/// An estimate of how some jobs would run on one kernel.
struct Estimate {
    /// The number of lanes filled.
    width: usize,
    /// The nanoseconds in which every job advances by one byte.
    nanos: f64,
    /// The throughput, as a fraction of the core's best.
    utilisation: f64,
}

#[cfg(test)]
mod tests;
