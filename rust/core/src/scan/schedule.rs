//! Decides which files share a core's lanes next. It does no I/O and knows no threads.
//!
//! A worker takes some files, advances them for a short turn, and hands them back. The files with
//! the most work left always go first, whichever worker had them last, so all tend to end together.
//! A lane of sixteen moves at a sixteenth of the total rate, so the worker takes fewer files, and a
//! narrower kernel, when the longest would otherwise end after the rest.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use shardflow_sha256::Gear;

use crate::codecs::Cost;

/// What is left of one file. `state` is None until a worker has opened it.
pub struct Job<T> {
    pub index: usize,
    pub remaining: u64,
    /// Work besides hashing, which extra lanes do not speed up.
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

pub struct Schedule<'a, T> {
    gears: &'a [Gear],
    workers: usize,
    busy_workers: usize,
    /// In rising order of work, so that the largest is popped first.
    unopened: Vec<Queued<T>>,
    parked: BinaryHeap<Queued<T>>,
    /// Jobs that are parked or in a worker's hands.
    open: usize,
    open_limit: usize,
    /// The work of every unfinished job.
    work: u128,
}

/// The most files that a schedule has use for at once: the lanes, and as many again to take turns.
pub fn most_open(gears: &[Gear], workers: usize) -> usize {
    2 * workers * gears[gears.len() - 1].lanes
}

impl<'a, T> Schedule<'a, T> {
    /// `gears` are in rising order of lanes and of rate.
    pub fn new(gears: &'a [Gear], workers: usize, open_limit: usize, jobs: Vec<Job<T>>) -> Self {
        let mut schedule = Schedule {
            gears,
            workers,
            busy_workers: 0,
            unopened: Vec::new(),
            parked: BinaryHeap::new(),
            open: 0,
            open_limit: open_limit.clamp(1, most_open(gears, workers)),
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

    /// The next turn, or None if every job that may be open is in other hands.
    pub fn take(&mut self) -> Option<Turn<T>> {
        let openable = self.unopened.len().min(self.open_limit.saturating_sub(self.open));
        let free_workers = self.workers - self.busy_workers;
        let share = (self.parked.len() + openable).div_ceil(free_workers);

        let most = share.min(self.top_gear().lanes);
        let mut chosen: Vec<Queued<T>> = (0..most).map_while(|_| self.pop_most_urgent()).collect();
        if chosen.is_empty() {
            return None;
        }
        let width = self.best_width(&chosen[..most_at_stake(&chosen)]);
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

    /// For when the process runs out of descriptors: from now on, hold fewer files open.
    pub fn halve_open_limit(&mut self) {
        self.open_limit = (self.open_limit / 2).max(1);
    }

    fn top_gear(&self) -> Gear {
        self.gears[self.gears.len() - 1]
    }

    fn best_nanos(&self) -> f64 {
        1.0 / self.top_gear().rate(usize::MAX)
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
            let place =
                self.unopened.iter().rposition(|other| *other < queued).map_or(0, |i| i + 1);
            self.unopened.insert(place, queued);
        }
    }

    /// While many files are unopened, open ones are finished first, which keeps reads long and
    /// ascending. Near the end all take turns, so that no lane is left with a file to itself.
    fn pop_most_urgent(&mut self) -> Option<Queued<T>> {
        let may_open = self.open < self.open_limit;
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

    /// An open decoder holds memory, so no more files take turns than twice the lanes they fill.
    fn is_near_the_end(&self, next: &Queued<T>) -> bool {
        let left = self.open + self.unopened.len();
        let lanes = || self.best_pace(std::iter::repeat(next)).width;
        let may_wait = next.job.decoding.is_none() || self.work <= AT_STAKE * self.workers as u128;
        left <= self.open_limit && may_wait && left <= 2 * self.workers * lanes()
    }

    /// How many of these jobs, from the first, to run together for the scan to end soonest.
    fn best_width(&self, jobs: &[Queued<T>]) -> usize {
        let each = (self.open + self.unopened.len()).div_ceil(self.workers);
        let usual = self.best_pace(jobs.iter().take(each));
        let all_end =
            |own: f64, others: f64| self.work as f64 / (own + others * (self.workers - 1) as f64);
        let lengths = jobs.iter().map(|queued| queued.job.remaining as f64);
        let shortest = lengths.clone().fold(f64::MAX, f64::min);

        let (mut best_end, mut best) = (f64::MAX, Pace { width: 1, nanos: 0.0, usage: 0.0 });
        for pace in self.gears.iter().map(|gear| self.pace(gear, jobs.iter())) {
            let longest = lengths.clone().take(pace.width).fold(0.0, f64::max);
            let mut end = all_end(pace.usage, usual.usage).max(longest * pace.nanos);
            // If the files left to the others are as urgent, they must go as narrow.
            if shortest * usual.nanos > end {
                end = end.max(all_end(pace.usage, pace.usage));
            }
            if end < best_end && pace.usage > best.usage * WORTHWHILE {
                (best_end, best) = (end, pace);
            }
        }
        best.width
    }

    fn best_pace<'j>(&self, jobs: impl Iterator<Item = &'j Queued<T>> + Clone) -> Pace
    where
        T: 'j,
    {
        let paces = self.gears.iter().map(|gear| self.pace(gear, jobs.clone()));
        paces.reduce(|a, b| if b.usage > a.usage { b } else { a }).expect("a gear")
    }

    fn pace<'j>(&self, gear: &Gear, jobs: impl Iterator<Item = &'j Queued<T>>) -> Pace
    where
        T: 'j,
    {
        let (mut width, mut decoding, mut crowding) = (0, 0.0, 0.0);
        for cost in jobs.take(gear.lanes).map(|queued| queued.job.decoding.unwrap_or_default()) {
            width += 1;
            decoding += cost.nanos;
            crowding += cost.nanos * cost.crowding;
        }
        let nanos = gear.nanos + decoding + crowding * (width - 1) as f64;
        Pace { width, nanos, usage: (width as f64 * self.best_nanos() + decoding) / nanos }
    }
}

/// A compressed file cannot be resumed in the middle, so a core holds back no more than these
/// nanoseconds of work on such files for the sake of its lanes.
const AT_STAKE: u128 = 4_000_000_000;

/// How many of these jobs, from the first, may run together.
fn most_at_stake<T>(jobs: &[Queued<T>]) -> usize {
    let mut work = 0;
    let fits = |queued: &&Queued<T>| {
        work += queued.job.decoding.map_or(0, |_| u128::from(queued.work));
        work <= AT_STAKE
    };
    jobs.iter().take_while(fits).count().max(1)
}

/// A gain smaller than this is within the error of the measured rates.
const WORTHWHILE: f64 = 1.02;

/// How some jobs would run in one gear.
struct Pace {
    width: usize,
    /// The time in which each gains a byte.
    nanos: f64,
    /// The part of the core's best rate that this is.
    usage: f64,
}

#[cfg(test)]
mod tests;
