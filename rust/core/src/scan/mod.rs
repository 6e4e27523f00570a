//! Hashes and counts a batch of files on every core.
//!
//! A scan finds the files' sizes (`stat`), takes what it can from the cache, and reads the rest in
//! one or more passes. In a pass, the threads of `worker` take files from the `schedule`. `files`
//! opens those on a disk, and `objects` those in a store.

mod files;
mod objects;
mod open_file;
mod options;
mod sample;
mod schedule;
mod semaphore;
mod stat;
mod step;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::{Cache, Key};
use crate::error::FileError;
use crate::stamp::Stamp;
use crate::sys;
use crate::task::{Cancel, Task, map_in_parallel};
use files::{FilePass, LOCAL_READ_BYTES};
pub use objects::{Object, scan_objects};
use open_file::ResumePoints;
pub use options::{Observer, Outcome, Progress, ScanOptions, Scanned, Sink};
use stat::FileStat;
pub use stat::sizes;
use worker::DECODER_BUDGET;

/// Starts scanning the files in the background.
pub fn scan(
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Arc<Progress>,
) -> io::Result<Task<Scanned>> {
    Task::spawn(move |cancel| {
        let outcomes = paths.iter().map(|_| Err(FileError::from_errno(libc::ECANCELED))).collect();
        let io_depth = stat::io_depth_for(&paths, options.threads, options.io_depth);
        Scan { paths: &paths, options: &options, progress: &progress, cancel, io_depth, outcomes }
            .run()
    })
}

/// The state of one call to `scan`.
struct Scan<'a> {
    paths: &'a [PathBuf],
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    /// How many `stat` requests to have in flight.
    io_depth: usize,
    outcomes: Vec<Outcome>,
}

impl<'a> Scan<'a> {
    fn run(mut self) -> Scanned {
        let Some(cache_options) = &self.options.cache else {
            self.read_all(None);
            return Scanned { outcomes: self.outcomes, reused: 0, cache_error: None };
        };
        let mut cache = Cache::open(cache_options, &self.options.read);
        let mut reused = Vec::new();
        if cache_options.reuse {
            let mut files = self.stat_files(&Vec::from_iter(0..self.paths.len()));
            let resume_points = self.reuse(&mut cache, &mut files, &mut reused);
            cache.trim();
            cache.journal.flush_during(|| self.read(&files, Some(&cache), &resume_points));
        } else {
            cache.trim();
            cache.journal.flush_during(|| self.read_all(Some(&cache)));
        }
        Scanned::closing(cache, self.outcomes, &reused, self.cancel)
    }

    /// Calls `stat` on the paths at these indices. Returns the files to read, and stores an error
    /// as the outcome of each other path.
    fn stat_files(&mut self, indices: &[usize]) -> Vec<FileStat> {
        let (mut files, failed) = stat::stat_files(self.paths, indices, self.io_depth, self.cancel);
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
        files: &mut Vec<FileStat>,
        reused: &mut Vec<(Key, usize)>,
    ) -> ResumePoints {
        let keys = map_in_parallel(files, self.io_depth, self.cancel, |file| {
            let path = &self.paths[file.index];
            if !file.remote {
                return cache.key(path, &file.stamp);
            }
            stat::fresh_metadata(path)
                .map_or(Key::default(), |now| cache.key(path, &Stamp::of(&now)))
        });
        let hits = cache.look_up(&keys, self.options.hashes, self.cancel);
        let resume_points =
            hits.resume_points.into_iter().map(|(at, point)| (files[at].index, point));
        let resume_points = resume_points.collect();

        let mut answers = keys.into_iter().zip(hits.reports);
        files.retain(|file| {
            let Some((key, Some(report))) = answers.next() else { return true };
            self.outcomes[file.index] = Ok(report);
            reused.push((key, file.index));
            false
        });
        resume_points
    }

    /// Reads every file, without looking for cached results.
    fn read_all(&mut self, cache: Option<&Cache>) {
        let none = ResumePoints::new();
        let mut indices = Vec::from_iter(0..self.paths.len());
        // A `stat` of a small file costs a fifth as much as reading it, and does not improve the
        // schedule. So if most files look small, all are opened first on that assumption.
        if let Some(typical) = self.typical_small_file() {
            let guesses: Vec<_> =
                indices.iter().map(|&index| FileStat { index, ..typical }).collect();
            self.progress.total.store(typical.stamp.size * guesses.len() as u64, Relaxed);
            let pass = FilePass { assumed_small: true, ..self.pass(&guesses, cache, &none) };
            indices = pass.run(&mut self.outcomes).iter().map(|(file, _)| file.index).collect();
            indices.sort_unstable();
        }
        let files = self.stat_files(&indices);
        self.read(&files, cache, &none);
    }

    /// Samples a large batch. If nearly all sampled files are small and local, returns the one of
    /// median size.
    fn typical_small_file(&self) -> Option<FileStat> {
        /// The sample is at most a twentieth of the batch, so it adds little to the work.
        const SAMPLE_FILES: usize = 100;
        let count = self.paths.len();
        if !self.options.listed || count < 20 * SAMPLE_FILES {
            return None;
        }
        let indices: Vec<_> = (0..SAMPLE_FILES).map(|n| n * count / SAMPLE_FILES).collect();
        let (mut small, _) = stat::stat_files(self.paths, &indices, self.io_depth, self.cancel);
        small.retain(|file| file.stamp.size <= LOCAL_READ_BYTES as u64 && !file.remote);
        small.sort_by_key(|file| file.stamp.size);
        (10 * small.len() >= 9 * SAMPLE_FILES).then(|| small[small.len() / 2])
    }

    fn read(&mut self, files: &[FileStat], cache: Option<&Cache>, resume_points: &ResumePoints) {
        let unread = |file: &FileStat| {
            file.stamp
                .size
                .saturating_sub(resume_points.get(&file.index).map_or(0, |point| point.offset))
        };
        let done = self.progress.done.load(Relaxed);
        let total = files.iter().map(unread).fold(done, u64::saturating_add);
        self.progress.total.store(total, Relaxed);

        // Files whose decoders would not fit in memory together are read again, a few at a time.
        let deferred = self.pass(files, cache, resume_points).run(&mut self.outcomes);
        if let Some(largest) = deferred.iter().map(|(_, memory)| *memory).max() {
            let files: Vec<FileStat> = deferred.into_iter().map(|(file, _)| file).collect();
            let open_limit = (DECODER_BUDGET / largest) as usize;
            FilePass { open_limit, budget: u64::MAX, ..self.pass(&files, cache, resume_points) }
                .run(&mut self.outcomes);
        }
        self.progress.done.store(total, Relaxed);
    }

    fn pass<'r>(
        &self,
        files: &'r [FileStat],
        cache: Option<&'r Cache>,
        resume_points: &'r ResumePoints,
    ) -> FilePass<'r>
    where
        'a: 'r,
    {
        let Scan { paths, options, progress, cancel, .. } = *self;
        // An observer may have a copy of each file, which is open twice.
        let descriptors_each = if options.observer.is_some() { 3 } else { 1 };
        let (open_limit, budget) = (sys::open_file_budget() / descriptors_each, DECODER_BUDGET);
        FilePass {
            paths,
            files,
            options,
            progress,
            cancel,
            cache,
            resume_points,
            open_limit,
            budget,
            assumed_small: false,
        }
    }
}
