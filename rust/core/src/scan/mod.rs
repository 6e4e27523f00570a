//! Hashes and counts a batch of files on every core.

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
use worker::{DECODER_BUDGET, Round};

/// How a batch is to be scanned.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    /// The digests to compute.
    pub hashes: Hashes,
    /// The SHA-256 kernels to use.
    pub engine: Engine,
    /// What to learn besides the digest.
    pub read: ReadOptions,
    /// Mapping or reading.
    pub io: IoMode,
    /// The most threads that hash or decode at once.
    pub threads: usize,
    /// The most threads that wait on storage at once. None picks by file system.
    pub io_depth: Option<usize>,
    /// Where to remember the results.
    pub cache: Option<CacheOptions>,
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

/// What became of one path.
pub type Outcome = Result<Report, FileError>;

/// What became of a batch.
pub struct Scanned {
    /// In the order of the paths.
    pub outcomes: Vec<Outcome>,
    /// How many of them came from the cache.
    pub reused: usize,
    /// Why the cache could not be written.
    pub cache_error: Option<io::Error>,
}

/// Starts scanning.
pub fn scan(
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Arc<Progress>,
) -> io::Result<Task<Scanned>> {
    Task::spawn(move |cancel| {
        let outcomes = paths.iter().map(|_| Err(FileError::from_errno(libc::ECANCELED))).collect();
        Scan { paths: &paths, options: &options, progress: &progress, cancel, outcomes }.run()
    })
}

struct Scan<'a> {
    paths: &'a [PathBuf],
    options: &'a ScanOptions,
    progress: &'a Progress,
    cancel: &'a Cancel,
    outcomes: Vec<Outcome>,
}

/// By the place of the path in the batch.
type Bookmarks = HashMap<usize, Bookmark>;

impl Scan<'_> {
    fn run(mut self) -> Scanned {
        let options = self.options;
        let depth = survey::depth_for(self.paths, options.threads, options.io_depth);
        let (mut files, failed) = survey::survey(self.paths, depth, self.cancel);
        let is_excluded =
            |file: &mut Surveyed| options.excluded == Some((file.device, file.stamp.inode));
        let excluded = files.extract_if(.., is_excluded).map(|f| (f.index, FileError::Excluded));
        for (index, error) in failed.into_iter().chain(excluded) {
            self.outcomes[index] = Err(error);
        }
        let Some(cache_options) = &options.cache else {
            self.read(&files, None, &Bookmarks::new());
            return Scanned { outcomes: self.outcomes, reused: 0, cache_error: None };
        };

        let mut cache = Cache::open(cache_options, options.read);
        let (reused, bookmarks) = if cache_options.reuse {
            self.reuse(&mut cache, &mut files, depth)
        } else {
            Default::default()
        };
        cache.trim();
        cache.journal.during(|| self.read(&files, Some(&cache), &bookmarks));
        let report = |&(key, index): &(Key, usize)| {
            (key, self.outcomes[index].as_ref().expect("a reused report"))
        };
        let finished = !self.cancel.is_set();
        let cache_error = finished.then(|| cache.close(reused.iter().map(report)).err()).flatten();
        Scanned { outcomes: self.outcomes, reused: reused.len(), cache_error }
    }

    /// Takes the files that the cache knows out of `files`, and returns their keys and places.
    fn reuse(
        &mut self,
        cache: &mut Cache,
        files: &mut Vec<Surveyed>,
        depth: usize,
    ) -> (Vec<(Key, usize)>, Bookmarks) {
        let keys = map_in_parallel(files, depth, self.cancel, |file| {
            let path = &self.paths[file.index];
            if !file.remote {
                return cache.key(path, &file.stamp);
            }
            survey::opened(path).map_or(Key::default(), |now| cache.key(path, &Stamp::of(&now)))
        });
        let known = cache.look_up(&keys, self.options.hashes, self.cancel);
        let bookmarks = known.bookmarks.into_iter().map(|(at, mark)| (files[at].index, mark));
        let bookmarks = bookmarks.collect();

        let mut reused = Vec::new();
        let mut answers = keys.into_iter().zip(known.reports);
        files.retain(|file| {
            let Some((key, Some(report))) = answers.next() else { return true };
            self.outcomes[file.index] = Ok(report);
            reused.push((key, file.index));
            false
        });
        (reused, bookmarks)
    }

    fn read(&mut self, files: &[Surveyed], cache: Option<&Cache>, bookmarks: &Bookmarks) {
        let Scan { paths, options, progress, cancel, .. } = *self;
        let unread = |file: &Surveyed| {
            file.stamp.size.saturating_sub(bookmarks.get(&file.index).map_or(0, |mark| mark.offset))
        };
        let total = files.iter().map(unread).fold(0, u64::saturating_add);
        progress.total.store(total, Relaxed);

        let mut round = |files: &[Surveyed], open_limit, budget| {
            Round { paths, files, options, progress, cancel, cache, bookmarks, open_limit, budget }
                .run(&mut self.outcomes)
        };
        // Files whose decoders would not fit in memory together are read again, a few at a time.
        let deferred = round(files, sys::open_file_budget(), DECODER_BUDGET);
        if let Some(largest) = deferred.iter().map(|(_, memory)| *memory).max() {
            let files: Vec<Surveyed> = deferred.into_iter().map(|(file, _)| file).collect();
            round(&files, (DECODER_BUDGET / largest) as usize, u64::MAX);
        }
        progress.done.store(total, Relaxed);
    }
}
