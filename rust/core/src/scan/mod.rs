//! Hashes and counts a batch of files on every core.
//!
//! A scan finds the files' sizes (`stat`), takes what it can from the cache, and reads the rest in
//! one or more passes. In a pass, the threads of `worker` take files from the `schedule`.

mod gate;
mod reading;
mod schedule;
mod survey;
mod worker;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardflow_sha256::Engine;

use crate::cache::{Bookmark, Cache, CacheOptions, Key};
use crate::content::ReadOptions;
use crate::error::FileError;
use crate::hashing::Hashes;
use crate::scanner::Report;
use crate::source::IoMode;
use crate::stamp::Stamp;
use crate::sys;
use crate::task::{Cancel, Task, map_in_parallel};
use survey::Surveyed;
pub use survey::sizes;
use worker::{DECODER_BUDGET, LOCAL_READ, Round};

/// How a batch is to be scanned.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    /// The digests to compute.
    pub hashes: Hashes,
    /// The SHA-256 kernels to use.
    pub engine: Engine,
    /// What to find out about each file besides its digest.
    pub read: ReadOptions,
    /// Whether files are mapped or read.
    pub io: IoMode,
    /// The most threads that hash or decode at once.
    pub threads: usize,
    /// The most threads that wait on storage at once. With None, it depends on the file system.
    pub io_depth: Option<usize>,
    /// The cache to use, if any.
    pub cache: Option<CacheOptions>,
    /// Whether a walk has just found the paths to be regular files, so that they may be opened
    /// without a `stat` first.
    pub listed: bool,
    /// The device and inode of a file to leave unread, whatever its name.
    pub excluded: Option<(u64, u64)>,
}

/// How far a scan has come, in bytes.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// Bytes done and bytes in all. Both are zero until the files' sizes are known.
    pub fn get(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }
}

/// The report on one file, or why it could not be read.
pub type Outcome = Result<Report, FileError>;

/// The results of a scan.
pub struct Scanned {
    /// One outcome for each path, in the same order.
    pub outcomes: Vec<Outcome>,
    /// How many of them came from the cache.
    pub reused: usize,
    /// Why the cache could not be written.
    pub cache_error: Option<io::Error>,
}

/// Starts scanning the files in the background.
pub fn scan(
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Arc<Progress>,
) -> io::Result<Task<Scanned>> {
    Task::spawn(move |cancel| {
        let outcomes = paths.iter().map(|_| Err(FileError::from_errno(libc::ECANCELED))).collect();
        let depth = survey::depth_for(&paths, options.threads, options.io_depth);
        Scan { paths: &paths, options: &options, progress: &progress, cancel, depth, outcomes }
            .run()
    })
}

struct Scan<'a> {
    paths: &'a [PathBuf],
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    /// How many `stat` requests to have in flight.
    depth: usize,
    outcomes: Vec<Outcome>,
}

/// Resume points, by the index of their file's path.
type Bookmarks = HashMap<usize, Bookmark>;

impl<'a> Scan<'a> {
    fn run(mut self) -> Scanned {
        let Some(cache_options) = &self.options.cache else {
            self.read_all(None);
            return Scanned { outcomes: self.outcomes, reused: 0, cache_error: None };
        };
        let mut cache = Cache::open(cache_options, self.options.read);
        let mut reused = Vec::new();
        if cache_options.reuse {
            let mut files = self.survey(&Vec::from_iter(0..self.paths.len()));
            let bookmarks = self.reuse(&mut cache, &mut files, &mut reused);
            cache.trim();
            cache.journal.during(|| self.read(&files, Some(&cache), &bookmarks));
        } else {
            cache.trim();
            cache.journal.during(|| self.read_all(Some(&cache)));
        }
        let report = |&(key, index): &(Key, usize)| {
            (key, self.outcomes[index].as_ref().expect("a reused report"))
        };
        let finished = !self.cancel.is_set();
        let cache_error = finished.then(|| cache.close(reused.iter().map(report)).err()).flatten();
        Scanned { outcomes: self.outcomes, reused: reused.len(), cache_error }
    }

    /// Calls `stat` on the paths at these indices. Returns the files to read, and stores an error
    /// as the outcome of each other path.
    fn survey(&mut self, places: &[usize]) -> Vec<Surveyed> {
        let (mut files, failed) = survey::survey(self.paths, places, self.depth, self.cancel);
        let unwanted = self.options.excluded;
        let excluded = files.extract_if(.., |f| unwanted == Some((f.device, f.stamp.inode)));
        let excluded = excluded.map(|file| (file.index, FileError::Excluded));
        for (index, error) in failed.into_iter().chain(excluded) {
            self.outcomes[index] = Err(error);
        }
        files
    }

    /// Fills in the outcomes of cached files, and moves them from `files` to `reused` as pairs of
    /// key and index. Returns the resume points of partly read files.
    fn reuse(
        &mut self,
        cache: &mut Cache,
        files: &mut Vec<Surveyed>,
        reused: &mut Vec<(Key, usize)>,
    ) -> Bookmarks {
        let keys = map_in_parallel(files, self.depth, self.cancel, |file| {
            let path = &self.paths[file.index];
            if !file.remote {
                return cache.key(path, &file.stamp);
            }
            survey::opened(path).map_or(Key::default(), |now| cache.key(path, &Stamp::of(&now)))
        });
        let known = cache.look_up(&keys, self.options.hashes, self.cancel);
        let bookmarks = known.bookmarks.into_iter().map(|(at, mark)| (files[at].index, mark));
        let bookmarks = bookmarks.collect();

        let mut answers = keys.into_iter().zip(known.reports);
        files.retain(|file| {
            let Some((key, Some(report))) = answers.next() else { return true };
            self.outcomes[file.index] = Ok(report);
            reused.push((key, file.index));
            false
        });
        bookmarks
    }

    /// Reads every file, without looking for cached results.
    fn read_all(&mut self, cache: Option<&Cache>) {
        let none = Bookmarks::new();
        let mut places = Vec::from_iter(0..self.paths.len());
        // A `stat` of a small file costs a fifth as much as reading it, and does not improve the
        // schedule. So if most files look small, all are opened first on that assumption.
        if let Some(usual) = self.usual_small_file() {
            let guesses: Vec<_> = places.iter().map(|&index| Surveyed { index, ..usual }).collect();
            self.progress.total.store(usual.stamp.size * guesses.len() as u64, Relaxed);
            let round = Round { guessed: true, ..self.round(&guesses, cache, &none) };
            places = round.run(&mut self.outcomes).iter().map(|(file, _)| file.index).collect();
            places.sort_unstable();
        }
        let files = self.survey(&places);
        self.read(&files, cache, &none);
    }

    /// Samples a large batch. If nearly all sampled files are small and local, returns the one of
    /// median size.
    fn usual_small_file(&self) -> Option<Surveyed> {
        const SAMPLED: usize = 100;
        let count = self.paths.len();
        if !self.options.listed || count < 20 * SAMPLED {
            return None;
        }
        let places: Vec<_> = (0..SAMPLED).map(|n| n * count / SAMPLED).collect();
        let (mut small, _) = survey::survey(self.paths, &places, self.depth, self.cancel);
        small.retain(|file| file.stamp.size <= LOCAL_READ as u64 && !file.remote);
        small.sort_by_key(|file| file.stamp.size);
        (10 * small.len() >= 9 * SAMPLED).then(|| small[small.len() / 2])
    }

    fn read(&mut self, files: &[Surveyed], cache: Option<&Cache>, bookmarks: &Bookmarks) {
        let unread = |file: &Surveyed| {
            file.stamp.size.saturating_sub(bookmarks.get(&file.index).map_or(0, |mark| mark.offset))
        };
        let done = self.progress.done.load(Relaxed);
        let total = files.iter().map(unread).fold(done, u64::saturating_add);
        self.progress.total.store(total, Relaxed);

        // Files whose decoders would not fit in memory together are read again, a few at a time.
        let deferred = self.round(files, cache, bookmarks).run(&mut self.outcomes);
        if let Some(largest) = deferred.iter().map(|(_, memory)| *memory).max() {
            let files: Vec<Surveyed> = deferred.into_iter().map(|(file, _)| file).collect();
            let open_limit = (DECODER_BUDGET / largest) as usize;
            Round { open_limit, budget: u64::MAX, ..self.round(&files, cache, bookmarks) }
                .run(&mut self.outcomes);
        }
        self.progress.done.store(total, Relaxed);
    }

    fn round<'r>(
        &self,
        files: &'r [Surveyed],
        cache: Option<&'r Cache<'r>>,
        bookmarks: &'r Bookmarks,
    ) -> Round<'r>
    where
        'a: 'r,
    {
        let Scan { paths, options, progress, cancel, .. } = *self;
        let (open_limit, budget) = (sys::open_file_budget(), DECODER_BUDGET);
        Round {
            paths,
            files,
            options,
            progress,
            cancel,
            cache,
            bookmarks,
            open_limit,
            budget,
            guessed: false,
        }
    }
}
