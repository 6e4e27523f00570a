//! Hashes and counts a batch of files on every core.

mod gate;
mod schedule;
mod survey;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardflow_sha256::Engine;

use crate::content::ReadOptions;
use crate::error::FileError;
use crate::scanner::Report;
use crate::source::IoMode;
use crate::sys;
use crate::task::{Cancel, Task};
use survey::Surveyed;
use worker::{DECODER_BUDGET, Round};

/// How a batch is to be scanned.
#[derive(Clone, Debug)]
pub struct ScanOptions {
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
}

impl ScanOptions {
    fn io_depth(&self, remote: bool) -> usize {
        self.io_depth.unwrap_or(sys::default_io_depth(self.threads, remote))
    }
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

/// Starts scanning. The outcomes are in the order of `paths`.
pub fn scan(
    paths: Vec<PathBuf>,
    options: ScanOptions,
    progress: Arc<Progress>,
) -> io::Result<Task<Vec<Outcome>>> {
    Task::spawn(move |cancel| run(&paths, &options, &progress, cancel))
}

fn run(
    paths: &[PathBuf],
    options: &ScanOptions,
    progress: &Progress,
    cancel: &Cancel,
) -> Vec<Outcome> {
    let first_is_remote = paths.first().is_some_and(|path| sys::is_remote(path));
    let (files, failed) = survey::survey(paths, options.io_depth(first_is_remote), cancel);
    let total = files.iter().fold(0, |total, file| file.size.saturating_add(total));
    progress.total.store(total, Relaxed);

    let mut outcomes: Vec<Option<Outcome>> = paths.iter().map(|_| None).collect();
    for (index, error) in failed {
        outcomes[index] = Some(Err(error));
    }
    let mut round = |files: &[Surveyed], open_limit, budget| {
        Round { paths, files, options, progress, cancel, open_limit, budget }.run(&mut outcomes)
    };
    // Files whose decoders would not fit in memory together are read again, a few at a time.
    let deferred = round(&files, sys::open_file_budget(), DECODER_BUDGET);
    if let Some(largest) = deferred.iter().map(|(_, memory)| *memory).max() {
        let files: Vec<Surveyed> = deferred.into_iter().map(|(file, _)| file).collect();
        round(&files, (DECODER_BUDGET / largest) as usize, u64::MAX);
    }

    progress.done.store(total, Relaxed);
    let cancelled = || Err(FileError::from_errno(libc::ECANCELED));
    outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(cancelled)).collect()
}
