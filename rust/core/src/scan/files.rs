//! One pass over some local files: decides how each is read, and opens it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::open_file::{CacheEntry, FileEnd, OpenFile, ResumePoints};
use super::options::{Outcome, Progress, ScanOptions};
use super::sample::{self, Coldness};
use super::stat::FileStat;
use super::worker::{Pass, Supply};
use crate::cache::Cache;
use crate::formats::Tail;
use crate::source::{Access, Cold, IoMode, MIN_LARGE_BYTES, ReadPool, Source};
use crate::sys::{self, FaultGuard};
use crate::task::Cancel;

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
/// How many reads of cold files wait on a local disk at once, unless there are more threads.
const COLD_IO_DEPTH: usize = 16;
/// How many files a turn may add while the disk has time to spare.
const GROWTH_PER_TURN: usize = 2;

/// One pass over some files. A file may be deferred to a later pass.
pub struct FilePass<'a> {
    pub paths: &'a [PathBuf],
    pub files: &'a [FileStat],
    pub options: &'a ScanOptions,
    pub progress: &'a Progress,
    pub cancel: &'a Cancel,
    pub cache: Option<&'a Cache>,
    pub resume_points: &'a ResumePoints,
    pub open_limit: usize,
    /// The decoder memory past which files are deferred.
    pub budget: u64,
    /// Whether the files are only assumed to be small and local. Any that is not is deferred.
    pub assumed_small: bool,
}

/// What the files of one pass are read with.
struct Files<'a> {
    pass: &'a FilePass<'a>,
    guard: Option<Arc<FaultGuard>>,
    window: usize,
    reads: Arc<ReadPool>,
    coldness: Coldness,
}

impl FilePass<'_> {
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

        let inputs = self.files.iter().map(|file| (&*self.paths[file.index], file.stamp.size));
        let workers = options.threads.max(io_depth);
        let pass = Pass::new(options, self.progress, self.cancel, inputs, workers, io_depth);
        let open_limit = self.open_limit.clamp(1, pass.max_open());
        let any_mapped = self.files.iter().any(|file| file.is_mapped(options.io));
        let files = Files {
            pass: self,
            guard: any_mapped.then(|| Arc::new(FaultGuard::install())),
            window: (1 << (WINDOW_BUDGET / open_limit).ilog2()).clamp(MIN_WINDOW, MAX_WINDOW),
            reads: Arc::new(ReadPool::new(cold_depth)),
            coldness,
        };

        let mut deferred = Vec::new();
        for (index, end) in pass.run(&files, open_limit, self.budget) {
            match end {
                FileEnd::Read(outcome) => outcomes[self.files[index].index] = outcome,
                FileEnd::Deferred(memory) => deferred.push((self.files[index], memory)),
            }
        }
        deferred
    }
}

impl<'a> Supply<'a> for Files<'a> {
    fn index_in_scan(&self, index: usize) -> usize {
        self.pass.files[index].index
    }

    fn open(&self, index: usize, decodes: bool) -> Result<OpenFile<'a>, Box<FileEnd>> {
        let FilePass { options, files, paths, cache, resume_points, assumed_small, .. } = self.pass;
        let file = files[index];
        let path = &paths[file.index];
        let mapped = file.is_mapped(options.io);
        let access = Access {
            guard: self.guard.as_ref().filter(|_| mapped).cloned(),
            window: if mapped || file.remote || decodes { self.window } else { LOCAL_READ_BYTES },
            cold: match options.io {
                IoMode::Direct => Cold::Always(self.reads.clone()),
                IoMode::Auto if mapped => Cold::Bypass(self.reads.clone()),
                IoMode::Auto if !file.remote => Cold::Evict,
                _ => Cold::Cache,
            },
        };
        let opened = Source::open(path, access);
        let is_as_assumed = |source: &Source| {
            source.size() <= LOCAL_READ_BYTES as u64
                && source.device() == file.device
                && options.excluded != Some((source.device(), source.stamp().inode))
        };
        if *assumed_small && !opened.as_ref().is_ok_and(is_as_assumed) {
            return Err(FileEnd::Deferred(0).into());
        }
        let source = opened.map_err(|error| FileEnd::Read(Err(error)))?;
        // A file that could change without its stamp changing is not cached.
        let cache = cache.filter(|_| {
            !file.in_memory
                && source.stamp().is_settled(SystemTime::now(), file.remote)
                && source.expose_mapped_writes()
        });
        let entry = cache.map(|cache| CacheEntry::File(cache, cache.key(path, source.stamp())));
        let mut open_file = OpenFile::new(Box::new(source), path, options, entry);
        if let Some(resume_point) = resume_points.get(&file.index) {
            open_file.resume(path, options, resume_point);
        }
        Ok(open_file)
    }

    /// A file is opened only while the disk has time to spare. So a slow one is given a file or two
    /// at a time, in long reads, and a fast one as many as it takes to keep the cores busy.
    fn max_new_files(&self, opening: usize) -> usize {
        match self.reads.is_saturated(opening) {
            true => 0,
            false if self.coldness.large => GROWTH_PER_TURN,
            false => usize::MAX,
        }
    }

    fn keeps_storage_busy(&self, size: u64) -> bool {
        self.coldness.large && size >= MIN_LARGE_BYTES
    }
}
